"""The hotspots in order, with thumbnails and the threshold that draws them."""

import numpy as np
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon, QImage, QPixmap
from qtpy.QtWidgets import QListView, QListWidget, QListWidgetItem, QSlider

from napari_mshan.gui.tour import NEXT_KEY, PREVIOUS_KEY, HotspotTour
from napari_mshan.gui.widgets import Panel, Text, row

SIDE = 56


class HotspotPanel(Panel):
    def __init__(self, tour: HotspotTour) -> None:
        super().__init__()
        self.tour, self.title, self.list = tour, Text(), QListWidget()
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
        for name, picture in tour.pictures():
            self.list.addItem(QListWidgetItem(QIcon() if picture is None else _icon(picture), name))


def _icon(rgb: np.ndarray) -> QIcon:
    step = max(1, max(rgb.shape[:2]) // (2 * SIDE))
    small = np.ascontiguousarray(rgb[::step, ::step])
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
