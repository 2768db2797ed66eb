"""The numbered hotspots with their sizes, the threshold that draws them, and the verdicts."""

import numpy as np
from qtpy.QtCore import QSignalBlocker, QSize, Qt
from qtpy.QtGui import QBrush, QColor, QIcon, QPixmap
from qtpy.QtWidgets import QListView, QListWidget, QSlider

from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.widgets import Panel, Text, button, row, to_image
from napari_mshan.viewer.hotspot_selection import HotspotSelection

CELL = QSize(176, 56)
SIDE = CELL.height() - 4
MARKS = {None: "", True: "✓ ", False: "✗ "}


class HotspotPanel(Panel):
    def __init__(self, selection: HotspotSelection) -> None:
        super().__init__()
        self.selection, self.runner = selection, TaskRunner(self)
        self.title, self.summary = Text(), Text()
        self.title.setWordWrap(False)
        self.list = QListWidget(gridSize=CELL, iconSize=QSize(SIDE, SIDE))
        self.list.setFlow(QListView.Flow.LeftToRight)
        self.list.setWrapping(True)
        self.list.setResizeMode(QListView.ResizeMode.Adjust)
        self.list.setMinimumHeight(CELL.height() + 8)
        self.list.setStyleSheet("QListView::item { padding: 0; }")
        self.list.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.list.itemClicked.connect(lambda item: selection.visit(self.list.row(item)))
        self.threshold = QSlider(Qt.Orientation.Horizontal, minimum=5, maximum=99, tracking=False)
        self.threshold.setToolTip("The probability from which tissue is outlined")
        self.threshold.valueChanged.connect(selection.set_threshold)
        self.accept = button("Accept", lambda: selection.judge(True), "It is a lesion (A)")
        self.reject = button("Reject", lambda: selection.judge(False), "It does not count (R)")
        controls = row(self.threshold, self.accept, self.reject)
        controls.layout().setStretch(0, 3)
        self.lay_out(self.summary, self.title, self.list, controls, growing=self.list)

    def refresh(self) -> None:
        selection, lesions = self.selection, self.selection.lesions
        self.setVisible(lesions is not None)
        total, listed = len(lesions.spots) if lesions else 0, len(selection.spots)
        self.title.say(
            f"{total or 'No'} hotspot{'s' * (total != 1)} above {selection.threshold}%"
            + f"; the first {listed} are shown" * (total > listed)
        )
        with QSignalBlocker(self.threshold):
            self.threshold.setValue(selection.threshold)
        self.list.clear()
        self.list.addItems([""] * listed)
        self.show_verdicts()
        self.select(-1)
        self.runner.cancel()
        if listed:
            self.runner.start(selection.thumbnails(2 * SIDE), self._illustrate)

    def show_verdicts(self) -> None:
        if not (lesions := self.selection.lesions):
            return
        self.summary.say(lesions.summary)
        for index in range(self.list.count()):
            item, verdict = self.list.item(index), lesions.accepted[index]
            item.setText(MARKS[verdict] + "\n".join(lesions.describe(index)[:3]))
            item.setSizeHint(CELL)
            font = item.font()
            font.setStrikeOut(verdict is False)
            item.setFont(font)
            item.setForeground(QColor("grey") if verdict is False else QBrush())

    def select(self, index: int) -> None:
        self.list.setCurrentRow(index)
        for control in (self.accept, self.reject):
            control.setEnabled(index >= 0)

    def _illustrate(self, pictures: list[np.ndarray]) -> None:
        keep, smooth = (
            Qt.AspectRatioMode.KeepAspectRatio,
            Qt.TransformationMode.SmoothTransformation,
        )
        for place, picture in enumerate(pictures):
            pixmap = QPixmap.fromImage(to_image(picture).scaled(SIDE, SIDE, keep, smooth))
            icon = QIcon(pixmap)
            icon.addPixmap(pixmap, QIcon.Mode.Selected)  # or selection would tint the tissue
            self.list.item(place).setIcon(icon)
