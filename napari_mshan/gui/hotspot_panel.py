"""The hotspots in order, with thumbnails and the threshold that draws them."""

import numpy as np
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon, QImage, QPixmap
from qtpy.QtWidgets import QListView, QListWidget, QSlider

from napari_mshan.gui.binding import NEXT_KEY, PREVIOUS_KEY
from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.widgets import Panel, Text, row
from napari_mshan.viewer.hotspot_selection import HotspotSelection

SIDE = 56


class HotspotPanel(Panel):
    def __init__(self, selection: HotspotSelection) -> None:
        super().__init__()
        self.selection, self.title, self.list = selection, Text(), QListWidget()
        self.runner = TaskRunner(self)
        self.list.setViewMode(QListView.ViewMode.IconMode)
        self.list.setWrapping(False)
        self.list.setMovement(QListView.Movement.Static)
        self.list.setIconSize(QSize(SIDE, SIDE))
        self.list.setFixedHeight(SIDE + 42)
        self.list.currentRowChanged.connect(selection.visit)
        self.list.itemClicked.connect(lambda item: selection.visit(self.list.row(item)))
        self.threshold = QSlider(
            Qt.Orientation.Horizontal, minimum=5, maximum=99, value=selection.percent
        )
        self.threshold.setTracking(False)
        self.threshold.valueChanged.connect(selection.set_threshold)
        self.lay_out(self.title, self.list, row("Outline from", self.threshold))

    def refresh(self) -> None:
        selection = self.selection
        self.setVisible(selection.active)
        total = selection.total
        count = f"{total or 'No'} hotspot{'s' * (total != 1)} above {selection.percent}%."
        shown = f" The first {len(selection.spots)} are shown." * (
            selection.total > len(selection.spots)
        )
        self.title.say(
            count + shown + f" Keys: {PREVIOUS_KEY} and {NEXT_KEY}" * bool(selection.spots)
        )
        self.list.clear()
        self.list.setVisible(bool(selection.spots))
        self.list.addItems(selection.names())
        self.runner.cancel()
        if selection.spots:
            self.runner.start(selection.thumbnails(2 * SIDE), self._illustrate)

    def select(self, index: int) -> None:
        self.list.setCurrentRow(index)

    def _illustrate(self, pictures: list[np.ndarray]) -> None:
        for place, picture in enumerate(pictures):
            self.list.item(place).setIcon(_icon(picture))


def _icon(rgb: np.ndarray) -> QIcon:
    small = np.ascontiguousarray(rgb)
    image = QImage(
        small.data, small.shape[1], small.shape[0], small.strides[0], QImage.Format.Format_RGB888
    )
    return QIcon(
        QPixmap.fromImage(
            image.scaled(
                SIDE,
                SIDE,
                Qt.AspectRatioMode.KeepAspectRatio,
                Qt.TransformationMode.SmoothTransformation,
            ).copy()
        )
    )
