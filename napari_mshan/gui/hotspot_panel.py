"""The hotspots in order, with thumbnails and the threshold that draws them."""

import numpy as np
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon, QImage, QPixmap
from qtpy.QtWidgets import QListView, QListWidget, QSlider

from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.tour import NEXT_KEY, PREVIOUS_KEY, HotspotTour
from napari_mshan.gui.widgets import Panel, Text, row

SIDE = 56


class HotspotPanel(Panel):
    def __init__(self, tour: HotspotTour) -> None:
        super().__init__()
        self.tour, self.title, self.list = tour, Text(), QListWidget()
        self.runner = TaskRunner(self)
        self.list.setViewMode(QListView.ViewMode.IconMode)
        self.list.setWrapping(False)
        self.list.setMovement(QListView.Movement.Static)
        self.list.setIconSize(QSize(SIDE, SIDE))
        self.list.setFixedHeight(SIDE + 42)
        self.list.currentRowChanged.connect(tour.visit)
        self.list.itemClicked.connect(lambda item: tour.visit(self.list.row(item)))
        self.threshold = QSlider(
            Qt.Orientation.Horizontal, minimum=5, maximum=99, value=tour.percent
        )
        self.threshold.setTracking(False)
        self.threshold.valueChanged.connect(tour.set_threshold)
        self.lay_out(self.title, self.list, row("Outline from", self.threshold))

    def refresh(self) -> None:
        tour = self.tour
        self.setVisible(tour.active)
        count = f"{tour.total or 'No'} hotspot{'s' * (tour.total != 1)} above {tour.percent}%."
        shown = f" The first {len(tour.spots)} are shown." * (tour.total > len(tour.spots))
        self.title.say(count + shown + f" Keys: {PREVIOUS_KEY} and {NEXT_KEY}" * bool(tour.spots))
        self.list.clear()
        self.list.setVisible(bool(tour.spots))
        self.list.addItems(tour.names())
        self.runner.cancel()
        if tour.spots:
            self.runner.start(tour.thumbnails(2 * SIDE), self._illustrate)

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
