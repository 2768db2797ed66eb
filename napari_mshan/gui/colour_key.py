"""What the overlays' colours mean, in words, beside the slide and not on it."""

from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QLinearGradient, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_mshan.gui.widgets import Dock
from napari_mshan.viewer import layers

WORDS = {
    layers.EVIDENCE: ("weak", "Evidence", "strong"),
    layers.ATTENTION: ("low", "Attention", "high"),
    layers.DISAGREEMENT: ("other model", "", "this model"),
    layers.UNASSESSED: ("", "Not assessed", ""),
}
WIDTHS = (190, 90)
"""Of an overlay's key, and of that for unassessed tissue."""


class ColourKey(QWidget):
    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self.state = dock.state
        self.roles: list[str] = []
        self.setMinimumHeight(self.fontMetrics().height() + 9)
        dock.follow(self.state.result_changed, self._refresh)
        dock.follow(self.state.layer_manager.visibility_changed, self._refresh)
        self._refresh()

    def paintEvent(self, event: QPaintEvent) -> None:
        painter, left, align = QPainter(self), 0, Qt.AlignmentFlag
        for role in self.roles:
            colours = layers.STYLES[role][0]
            shown = {layers.EVIDENCE: colours[-3:], layers.UNASSESSED: colours[-1:]}
            width, colours = WIDTHS[role == layers.UNASSESSED], shown.get(role, colours)
            gradient = QLinearGradient(left, 0, left + width, 0)
            for place, colour in enumerate(colours):
                gradient.setColorAt(place / max(1, len(colours) - 1), QColor.fromRgbF(*colour))
            top = (self.height() - self.minimumHeight()) / 2
            painter.fillRect(QRectF(left, top + 1, width, 7), gradient)
            sides = (align.AlignLeft, align.AlignHCenter, align.AlignRight)
            for word, side in zip(WORDS[role], sides, strict=True):
                painter.drawText(QRectF(left, top + 8, width, self.height()), side, word)
            left += width + 10

    def _refresh(self) -> None:
        shown = (layer for layer in self.state.layer_manager.layers(*WORDS) if layer.visible)
        self.roles = [layer.metadata["role"] for layer in shown]
        self.setFixedWidth(sum(WIDTHS[role == layers.UNASSESSED] + 10 for role in self.roles))
        self.update()
