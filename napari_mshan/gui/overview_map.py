"""The whole slide in small: where the view is, and what has been looked at closely."""

import numpy as np
from qtpy.QtCore import QPointF, QRectF, QSizeF, Qt, QTimer
from qtpy.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen
from qtpy.QtWidgets import QWidget

from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.widgets import Dock, to_image
from napari_mshan.spectra.lazy_image import shrunk
from napari_mshan.viewer import layers
from napari_mshan.viewer.coverage import Coverage

SIDE, DWELL_MS, UNSEEN_ALPHA = 256, 300, 130


class OverviewMap(QWidget):
    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self.state, self.coverage, self.runner = dock.state, Coverage(), TaskRunner(self)
        self._picture: QImage | None = None
        self._dwell = QTimer(self, interval=DWELL_MS, singleShot=True, timeout=self._note_view)
        self.setToolTip("What you have not yet seen close up is dimmed. Click to go there.")
        camera = self.state.viewer.scene.camera.events
        for moved in (
            camera.center,
            camera.zoom,
            self.state.hotspots.changed,
            self.state.hotspots.judged,
        ):
            dock.follow(moved, self._on_move)
        dock.follow(self.state.slide_changed, self._on_slide)
        dock.closed.connect(self.runner.cancel)
        dock.closed.connect(self._dwell.stop)
        self._on_slide()

    def paintEvent(self, event: QPaintEvent) -> None:
        if not (self._picture and (slide := self.state.slide)):
            return
        painter, (whole, scale) = QPainter(self), self._frame()
        painter.setRenderHints(
            QPainter.RenderHint.SmoothPixmapTransform | QPainter.RenderHint.Antialiasing
        )
        painter.drawImage(whole, self._picture)
        unseen = ~self.coverage.seen(slide)[..., None] * np.uint8([0, 0, 0, UNSEEN_ALPHA])
        painter.drawImage(whole, to_image(unseen))
        painter.translate(whole.topLeft())
        painter.setPen(QPen(QColor("#ff3b30"), 4, cap=Qt.PenCapStyle.RoundCap))
        if lesions := self.state.hotspots.lesions:
            for spot in list(lesions.counted.values())[:SIDE]:
                painter.drawPoint(QPointF(*spot.centre[::-1]) * scale)
        (top, left), (height, width) = np.multiply(self.state.layer_manager.view, scale).tolist()
        painter.setPen(QPen(QColor("#00b7ff"), 1.5))
        inside = QRectF(1, 1, whole.width() - 2, whole.height() - 2)
        painter.drawRect(QRectF(left, top, max(width, 2), max(height, 2)) & inside)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if self.state.slide:
            whole, scale = self._frame()
            place = (event.position() - whole.topLeft()) / scale
            self.state.layer_manager.centre_on(np.array([place.y(), place.x()]))

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    def _frame(self) -> tuple[QRectF, float]:
        """Where the slide is drawn, and at what scale."""
        assert self.state.slide
        height, width = self.state.slide.shape
        scale = min(self.width() / width, self.height() / height)
        whole = QRectF(QPointF(), QSizeF(width, height) * scale)
        whole.moveCenter(QRectF(self.rect()).center())
        return whole, scale

    def _on_slide(self) -> None:
        self._picture = None
        self.runner.cancel()
        if colour := self.state.layer_manager.layers(layers.COLOUR):
            image = colour[0].metadata["image"]
            self.runner.start(lambda _: shrunk(image, SIDE), self._show)
        self._on_move()

    def _show(self, picture: np.ndarray) -> None:
        self._picture = to_image(picture)
        self.update()

    def _on_move(self) -> None:
        self._dwell.start()
        self.update()

    def _note_view(self) -> None:
        if slide := self.state.slide:
            height = self.state.viewer.canvas.size[0]
            self.coverage.look(slide, *self.state.layer_manager.view, height)
            self.update()
