"""The parts that every dock is laid out from."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from napari import Viewer
from qtpy.QtCore import QEvent, Qt, QTimer, Signal
from qtpy.QtGui import QImage
from qtpy.QtWidgets import (
    QComboBox,
    QDockWidget,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QProgressBar,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from napari_mshan.errors import InputError
from napari_mshan.gui.binding import state_of
from napari_mshan.models.hardware import offered_devices

WARNING = "color: #d9822b;"


class Text(QLabel):
    """Wrapped plain text, which hides when empty. Users' text is never taken for markup."""

    def __init__(self, text: str = "", style: str = "") -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(True)
        self.setMinimumWidth(40)  # a long path must not widen the dock
        self.setStyleSheet(style)
        self.setText(text)
        if not text:
            self.hide()

    def say(self, *lines: str) -> None:
        self.setText("\n".join(filter(None, lines)))
        self.setVisible(bool(self.text()))

    def attempt(self, action: Callable[..., object], *arguments: object) -> None:
        """Do something, and show why if it is refused."""
        self.say()
        try:
            action(*arguments)
        except InputError as error:
            self.say(str(error))


class Bar(QProgressBar):
    def __init__(self) -> None:
        super().__init__()
        self.hide()

    def set_busy(self, busy: bool) -> None:
        self.setVisible(False)  # or a change of range repaints the whole window at once
        self.setRange(0, 0)
        self.setVisible(busy)

    def advance(self, stage: str, done: int, total: int) -> None:
        self.setRange(0, total)
        self.setValue(done)
        self.setFormat(f"{stage}: %p%")


def button(text: str, action: Callable[[], object] | None = None, tip: str = "") -> QPushButton:
    pushed = QPushButton(text)
    pushed.setToolTip(tip)
    if action:
        pushed.clicked.connect(lambda: action())
    return pushed


def later(owner: QWidget, action: Callable[[], object]) -> None:
    """After the events that are waiting, unless the owner has gone by then."""
    timer = QTimer(owner, singleShot=True, timeout=action)
    timer.timeout.connect(timer.deleteLater)
    timer.start()


def line_edit(hint: str = "") -> QLineEdit:
    """It never gets the focus by chance, which would turn the screen's keys into text."""
    edit = QLineEdit(placeholderText=hint)
    edit.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
    return edit


def to_image(picture: np.ndarray) -> QImage:
    """From (y, x, 3 or 4) uint8."""
    rows = np.ascontiguousarray(picture)
    kind = QImage.Format.Format_RGB888 if rows.shape[2] == 3 else QImage.Format.Format_RGBA8888
    return QImage(rows.data, rows.shape[1], len(rows), rows.strides[0], kind).copy()


def scrolling(content: QWidget) -> QScrollArea:
    area = QScrollArea(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
    area.setWidget(content)
    return area


def device_box() -> QComboBox:
    box = QComboBox()
    box.addItems(offered_devices())
    return box


def row(*parts: QWidget | str) -> QWidget:
    holder = QWidget()
    layout = QHBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for part in parts:
        if isinstance(part, QComboBox):  # or its longest entry would widen the dock
            part.setMinimumWidth(78)
            part.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        layout.addWidget(
            QLabel(part) if isinstance(part, str) else part, stretch=not isinstance(part, str)
        )
    return holder


class Panel(QWidget):
    """A column of controls."""

    def lay_out(self, *parts: QWidget, growing: QWidget | None = None) -> None:
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for part in parts:
            layout.addWidget(part, stretch=100 * (part is growing))


def column(*parts: QWidget, growing: QWidget | None = None) -> QWidget:
    holder = Panel()
    holder.lay_out(*parts, growing=growing)
    return holder


class Dock(QScrollArea):
    """A scrolling column of controls that knows when napari has closed it."""

    closed = Signal()
    docked = Signal(QDockWidget)
    """Once napari has put it in the window."""

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.state = state_of(viewer)
        self._closing: list[Callable[[], object]] = []
        for end in (self.closed, self.destroyed):
            end.connect(partial(_run_all, self._closing))
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setMinimumWidth(392)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

    def lay_out(self, *parts: QWidget, growing: QWidget | None = None) -> None:
        content = column(*parts, growing=growing)
        content.layout().setContentsMargins(6, 4, 6, 4)
        if not growing:
            content.layout().addStretch()
        self.setWidget(content)

    def follow(self, signal: Signal, slot: Callable[..., None]) -> None:
        """Connect to something that outlives the dock, until the dock closes."""
        signal.connect(slot)
        self.on_close(partial(signal.disconnect, slot))

    def on_close(self, action: Callable[[], object]) -> None:
        """Once, when the dock is closed or else goes with its window."""
        self._closing.append(action)

    def event(self, event: QEvent) -> bool:
        # Closing a dock sends no close event: napari only takes the widget out of it.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.closed.emit()
        elif event.type() == QEvent.Type.ParentChange:
            later(self, self._settle)
        return super().event(event)

    def _settle(self) -> None:
        if isinstance(holder := self.parent(), QDockWidget) and holder.parent():
            holder.setWindowTitle(holder.objectName().partition(" (")[0])  # to fit its tab
            self.docked.emit(holder)


def _run_all(actions: list[Callable[[], object]], *_: object) -> None:
    while actions:
        with suppress(RuntimeError, TypeError):  # Qt has already undone what it deleted
            actions.pop()()
