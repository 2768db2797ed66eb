"""The parts that every dock is laid out from."""

import sys
from collections.abc import Callable

from napari import Viewer
from qtpy.QtCore import QEvent, Qt, Signal
from qtpy.QtWidgets import (
    QComboBox,
    QFrame,
    QHBoxLayout,
    QLabel,
    QProgressBar,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from napari_mshan.gui.binding import state_of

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


def device_box() -> QComboBox:
    """Listed without asking torch, which viewing must not load."""
    box = QComboBox()
    box.addItems(["auto", "mps" if sys.platform == "darwin" else "cuda", "cpu"])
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

    def lay_out(self, *parts: QWidget) -> None:
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for part in parts:
            layout.addWidget(part)


def column(*parts: QWidget) -> QWidget:
    holder = Panel()
    holder.lay_out(*parts)
    return holder


class Dock(QScrollArea):
    """A scrolling column of controls that knows when napari has closed it."""

    closed = Signal()

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.state = state_of(viewer)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setMinimumWidth(392)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

    def lay_out(self, *parts: QWidget) -> None:
        content = column(*parts)
        content.layout().setContentsMargins(6, 4, 6, 4)
        content.layout().addStretch()
        self.setWidget(content)

    def follow(self, signal: Signal, slot: Callable[..., None]) -> None:
        """Connect to something that outlives the dock, until the dock closes."""
        signal.connect(slot)
        self.closed.connect(lambda: signal.disconnect(slot), Qt.ConnectionType.SingleShotConnection)

    def event(self, event: QEvent) -> bool:
        # Closing a dock sends no close event: napari only takes the widget out of it.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.closed.emit()
        return super().event(event)
