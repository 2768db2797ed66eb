"""The review screen's keys. They work wherever the focus is, except while typing."""

from collections.abc import Callable, Mapping

from qtpy.QtCore import QObject, Qt
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import (
    QAbstractSpinBox,
    QApplication,
    QComboBox,
    QDialog,
    QFormLayout,
    QLabel,
    QLineEdit,
    QPlainTextEdit,
    QTextEdit,
    QWidget,
)

HELP = {
    "Page Down, Page Up": "Next and previous slide",
    ".  and  ,": "Next and previous hotspot",
    "A, R": "Accept or reject the hotspot; again, to take that back",
    "O": "Overlays on and off",
    "W": "The whole slide",
    "1 to 9": "Choose a finding",
    "0": "Defer",
    "Enter": "Sign, and open the next slide that waits",
    "Ctrl+Enter": "The same, even while typing",
    "M, D": "Measure a length; draw a region",
    "U": "Undo the last of those",
    "C, P, /": "Type the comment, the patient or a search",
    "Esc": "Stop typing or drawing",
    "?": "This list",
}
STEPPING = ("PgDown", "PgUp", ".", ",")
SIGNING = ("Return", "Enter", "Ctrl+Return", "Ctrl+Enter")
"""These need the form in view."""
WHILE_TYPING = ("Ctrl+Return", "Ctrl+Enter", "Esc", "F1")
TYPED_IN = (QLineEdit, QPlainTextEdit, QTextEdit, QAbstractSpinBox)


class Keys(QObject):
    def __init__(self, dock: QWidget, actions: Mapping[str, Callable[[], object]]) -> None:
        super().__init__(dock)
        self._actions, self._in_view, self._painting = actions, True, False
        self._shortcuts: dict[str, QShortcut] = {}

    def install(self, window: QWidget) -> None:
        for key, action in self._actions.items():
            shortcut = self._shortcuts[key] = QShortcut(QKeySequence(key), window)
            shortcut.setAutoRepeat(key in STEPPING)
            shortcut.activated.connect(action)
        QApplication.instance().focusChanged.connect(self._enable)
        self._enable()

    def remove(self) -> None:
        while self._shortcuts:
            shortcut = self._shortcuts.popitem()[1]
            shortcut.setEnabled(False)
            shortcut.deleteLater()

    def set_context(self, *, in_view: bool, painting: bool) -> None:
        """While another dock's layer is being drawn on, napari keeps its own keys."""
        self._in_view, self._painting = in_view, painting
        self._enable()

    def _enable(self) -> None:
        typing = is_typing()
        for key, shortcut in self._shortcuts.items():
            allowed = self._in_view or key in STEPPING or not (self._painting or key in SIGNING)
            shortcut.setEnabled(allowed and (key in WHILE_TYPING or not typing))


def is_typing() -> bool:
    focus = QApplication.focusWidget()
    return isinstance(focus, TYPED_IN) or (isinstance(focus, QComboBox) and focus.isEditable())


def list_keys(parent: QWidget) -> None:
    dialog = QDialog(parent, windowTitle="Keys")
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    form = QFormLayout(dialog, horizontalSpacing=24)
    for keys, meaning in HELP.items():
        form.addRow(QLabel(f"<b>{keys}</b>"), QLabel(meaning))
    for key in ("?", "F1", "Return"):
        QShortcut(QKeySequence(key), dialog).activated.connect(dialog.close)
    dialog.open()
