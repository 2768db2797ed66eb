"""The plugin's layers in a viewer, and the camera on them."""

from __future__ import annotations

import gc
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Layer
from qtpy.QtCore import QObject, QTimer

from napari_mshan.gui import layers
from napari_mshan.gui.layers import LayerData
from napari_mshan.io.slide import Slide
from napari_mshan.spectra.display import Display

if TYPE_CHECKING:
    from napari import Viewer

MARGIN = 0.12


class LayerManager(QObject):
    def __init__(self, viewer: Viewer, parent: QObject) -> None:
        super().__init__(parent)
        self.viewer = viewer
        self.pixel_size: float | None = None
        self._collector = QTimer(self, singleShot=True, interval=1500, timeout=lambda: gc.collect())

    def layers(self, *roles: str) -> list[Layer]:
        """Those with any of the roles, or all of ours."""
        ours = (
            own for own in self.viewer.layers if isinstance(own.metadata.get("display"), Display)
        )
        return [layer for layer in ours if not roles or layer.metadata["role"] in roles]

    def enter(self, found: list[LayerData]) -> Iterator[None]:
        """Add a slide's layers in steps, the colour picture first."""
        for data in found:
            layer = Layer.create(*data)
            yield
            # The names are drawn a step after they are added, since adding them adopts the slide.
            shown, layer.visible = layer.visible, layer.visible and data is found[0]
            self.viewer.add_layer(layer)
            if shown != layer.visible:
                yield
                layer.visible = shown
            if data is found[0]:
                self.viewer.reset_view(margin=MARGIN)
                yield  # text is slow to draw at first, so each kind gets a step of its own
                self.caption(layer.metadata["display"].slide)
                yield
                self.viewer.canvas.overlays.scale_bar.visible = True
            yield

    def add(self, data: LayerData) -> Layer:
        values, options, kind = data
        options = options | layers.scaled(self.pixel_size, len(options["scale"]))
        return self.viewer.add_layer(Layer.create(values, options, kind))

    def add_picture(self, data: LayerData) -> None:
        """Beneath the names and the overlays."""
        stack, layer = self.viewer.layers, self.add(data)
        for names in self.layers(layers.NAMES):
            stack.move(stack.index(layer), stack.index(names))

    def draw_on(self, display: Display, role: str) -> Layer:
        """Make a drawing layer the active one, ready for the mouse."""
        layer = next(iter(self.layers(role)), None) or self.add(layers.drawing_layer(display, role))
        self.viewer.layers.selection.active = layer
        layer.mode = "add" if role == layers.POINTS else "add_polygon_lasso"
        return layer

    def show_only(self, role: str | None, among: Sequence[str]) -> None:
        for layer in self.layers(*among):
            layer.visible = layer.metadata["role"] == role

    def keep_only(self, display: Display | None) -> None:
        self.remove([layer for layer in self.layers() if layer.metadata["display"] is not display])
        for layer in self.layers():  # napari numbered the names while the last slide had them
            layer.name = re.sub(r" \[\d+\]$", "", layer.name)
        for colour in self.layers(layers.COLOUR):
            self.viewer.layers.selection.active = colour

    def remove(self, unwanted: Sequence[Layer]) -> None:
        """napari collects garbage after each layer, which takes long once torch is loaded."""
        if not unwanted:
            return
        gc.freeze()
        try:
            for layer in unwanted:
                self.viewer.layers.remove(layer)
        finally:
            gc.unfreeze()
        if not self._collector.isActive():
            self._collector.start()

    def set_scale(self, pixel_size: float | None) -> None:
        self.pixel_size = pixel_size
        for layer in self.layers():
            wanted = layers.scaled(pixel_size, layer.ndim)
            if tuple(layer.scale) != wanted["scale"] or (str(layer.units[-1]) == "pixel") == bool(
                pixel_size
            ):
                layer.scale, layer.units = wanted["scale"], wanted["units"]
        self.viewer.canvas.overlays.scale_bar.visible = bool(pixel_size)
        self.viewer.reset_view(margin=MARGIN)

    def to_mosaic(self, world: Sequence[float] | np.ndarray) -> np.ndarray:
        """World positions, (..., axis), as (y, x) in the mosaic's pixels."""
        return np.asarray(world)[..., -2:] / (self.pixel_size or 1)

    def fly_to(
        self, corner: Sequence[float] | np.ndarray, size: Sequence[float] | np.ndarray
    ) -> None:
        """Fill the canvas with a rectangle, given in the mosaic's pixels."""
        scale, camera = self.pixel_size or 1.0, self.viewer.scene.camera
        camera.center = tuple((np.add(corner, np.divide(size, 2)) - 0.5) * scale)
        camera.zoom = 0.9 * float(np.min(np.divide(self.viewer.canvas.size, size))) / scale

    def caption(self, slide: Slide | None, demonstration: bool = False) -> None:
        text = slide.name + " (simulated)" * slide.simulated if slide else ""
        text += ", demonstration model" * demonstration
        self.viewer.canvas.overlays.text.update(
            {"text": text, "visible": bool(slide), "font_size": 11, "position": "top_left"}
        )

    def label_slider(self, bands: Layer, label: str) -> None:
        bands.axis_labels = (label, "y", "x")
        self.viewer.dims.set_axis_label(self.viewer.dims.ndim - 3, label)
