"""The plugin's layers in a napari viewer, and the camera on them.

Layers are kept by role. When a slide or result goes, its layers are emptied and hidden, and the
next one fills them in place, which is faster than adding layers and keeps their opacity.
"""

import gc
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image, Layer
from psygnal import Signal

from napari_mshan.io.slide import Slide
from napari_mshan.spectra.display import Display
from napari_mshan.teaching.strokes import hex_colour_of
from napari_mshan.viewer import layers
from napari_mshan.viewer.layers import LayerData

if TYPE_CHECKING:
    from napari.components import ViewerModel

MARGIN = 0.1
REUSED = (
    layers.COLOUR,
    layers.BANDS,
    layers.NAMES,
    layers.OUTLINES,
    layers.UNASSESSED,
    *layers.OVERLAYS,
)
REFRESHED = ("name", "metadata", "features", "edge_width", "contrast_limits")
"""The layer options that differ between slides."""


class LayerManager:
    discarded = Signal()
    """Layers were removed, and their memory waits for the garbage collector."""
    visibility_changed = Signal()

    def __init__(self, viewer: ViewerModel) -> None:
        self.viewer = viewer
        self.pixel_size: float | None = None
        self._toggled = [layers.EVIDENCE, layers.UNASSESSED, layers.OUTLINES]

    def layers(self, *roles: str) -> list[Layer]:
        """Those with any of the roles, or all of ours."""
        ours = (
            candidate
            for candidate in self.viewer.layers
            if isinstance(candidate.metadata.get("display"), Display)
        )
        return [layer for layer in ours if not roles or layer.metadata["role"] in roles]

    def show_slide(self, slide_layers: list[LayerData]) -> Iterator[None]:
        """Draw a slide in steps, the colour picture first."""
        first, *others = slide_layers
        slide = first[1]["metadata"]["display"].slide
        self._rescale(slide.pixel_size)
        yield
        colour = self.add(first)
        self.viewer.reset_view(margin=MARGIN)
        yield  # text is slow to draw at first, so each kind gets a step of its own
        self.caption(slide)
        yield
        bar = {"visible": bool(slide.pixel_size), "font_size": 8}
        self.viewer.canvas.overlays.scale_bar.update(bar)
        for values, options, kind in others:
            yield
            layer = self.add((values, options | {"visible": False}, kind))
            if options["visible"]:
                yield
                layer.visible = True
        self.viewer.layers.selection.active = colour

    def add(self, data: LayerData) -> Layer:
        """Fill the role's unused layer, or else add one."""
        values, options, kind = data
        options = options | layers.scaled(self.pixel_size, len(options["scale"]))
        unused = self._unused(options["metadata"]["role"])
        # napari cannot turn a layer into a pyramid or back.
        if not unused or unused[0].multiscale != options.get("multiscale", False):
            self.remove(unused)
            layer = self.viewer.add_layer(Layer.create(values, options, kind))
            layer.events.visible.connect(self._on_visible)
            return layer
        layer, stack = unused[0], self.viewer.layers
        _fill(layer, values)
        if "contrast_limits" in options:
            layer.contrast_limits_range = options["contrast_limits"]
        for name in (name for name in REFRESHED if name in options):
            setattr(layer, name, options[name])
        if any(stack.index(other) > stack.index(layer) for other in self.layers()):
            stack.move(stack.index(layer), max(map(stack.index, self.layers())) + 1)
        layer.visible = options.get("visible", True)
        return layer

    def add_picture(self, data: LayerData) -> None:
        """Beneath the names and the overlays."""
        stack, layer = self.viewer.layers, self.add(data)
        for names in self.layers(layers.NAMES):
            stack.move(stack.index(layer), stack.index(names))

    def draw_on(self, display: Display, role: str) -> Layer:
        """Make a drawing layer the active one, ready for the mouse."""
        if not (existing := self.layers(role)):
            existing = [self.add(layers.drawing_layer(display, role))]
            existing[0].events.data.connect(self._next_colour)
        layer = existing[0]
        self._next_colour()
        self.viewer.layers.selection.active = layer
        layer.mode = "add" if role == layers.POINTS else "add_polygon_lasso"
        return layer

    def show_only(self, role: str | None, among: Sequence[str]) -> None:
        for layer in self.layers(*among):
            layer.visible = layer.metadata["role"] == role

    def toggle_overlays(self) -> None:
        """Hide what lies over the tissue, or show again what was hidden."""
        drawn = self.layers(*layers.OVERLAYS, layers.UNASSESSED, layers.OUTLINES)
        if shown := [layer.metadata["role"] for layer in drawn if layer.visible]:
            self._toggled = shown
        for layer in drawn:
            layer.visible = not shown and layer.metadata["role"] in self._toggled

    def release(self, unwanted: Sequence[Layer]) -> None:
        """Take layers from view. Those that will be filled again keep nothing that they showed."""
        self.remove([layer for layer in unwanted if layer.metadata["role"] not in REUSED])
        for layer in unwanted:
            if layer.metadata["role"] in REUSED:
                layer.metadata = {"role": layer.metadata["role"], "unused": True}
                _fill(layer, _emptied(layer))
                layer.visible = False

    def remove_unused(self, *roles: str) -> None:
        self.remove(self._unused(*roles))

    def keep_only(self, display: Display | None) -> None:
        self.release([layer for layer in self.layers() if layer.metadata["display"] is not display])
        if display:
            self.remove_unused(layers.COLOUR, layers.BANDS, layers.NAMES)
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
        self.discarded.emit()

    def set_scale(self, pixel_size: float | None) -> None:
        self._rescale(pixel_size)
        self.viewer.canvas.overlays.scale_bar.visible = bool(pixel_size)
        self.viewer.reset_view(margin=MARGIN)

    def _next_colour(self, event: Any = None) -> None:
        """Each new point or region has a colour of its own, which its spectrum shares."""
        if event is None or event.action == "added":
            drawn = self.layers(layers.POINTS, layers.SHAPES)
            colour = hex_colour_of(1 + sum(len(layer.data) for layer in drawn))
            for layer in drawn:
                part = "face" if layer.metadata["role"] == layers.POINTS else "edge"
                with layer.block_update_properties():  # or the selected ones would change too
                    setattr(layer, f"current_{part}_color", colour)

    def _on_visible(self) -> None:
        self.visibility_changed.emit()

    def _unused(self, *roles: str) -> list[Layer]:
        return [
            layer
            for layer in self.viewer.layers
            if layer.metadata.get("unused") and layer.metadata.get("role") in (roles or REUSED)
        ]

    def _rescale(self, pixel_size: float | None) -> None:
        self.pixel_size = pixel_size
        for layer in (*self.layers(), *self._unused()):
            wanted = layers.scaled(pixel_size, layer.ndim)
            if tuple(layer.scale) != wanted["scale"] or (str(layer.units[-1]) == "pixel") == bool(
                pixel_size
            ):
                layer.scale, layer.units = wanted["scale"], wanted["units"]

    def to_mosaic(self, world: Sequence[float] | np.ndarray) -> np.ndarray:
        """World positions, (..., axis), as (y, x) in the mosaic's pixels."""
        return np.asarray(world)[..., -2:] / (self.pixel_size or 1)

    def fly_to(
        self, corner: Sequence[float] | np.ndarray, size: Sequence[float] | np.ndarray
    ) -> None:
        """Fill the canvas with a rectangle, given in the mosaic's pixels."""
        scale, camera = self.pixel_size or 1.0, self.viewer.scene.camera
        spans = zip(corner, size, strict=True)
        camera.center = tuple((start + side / 2 - 0.5) * scale for start, side in spans)
        camera.zoom = 0.9 * float(np.min(np.divide(self.viewer.canvas.size, size))) / scale

    @property
    def view(self) -> tuple[np.ndarray, np.ndarray]:
        """The corner and the size of what the canvas shows, in the mosaic's pixels."""
        camera = self.viewer.scene.camera
        size = self.to_mosaic(np.divide(self.viewer.canvas.size, camera.zoom))
        return self.to_mosaic(camera.center) + 0.5 - size / 2, size

    def centre_on(self, place: np.ndarray) -> None:
        self.viewer.scene.camera.center = tuple((place - 0.5) * (self.pixel_size or 1))

    def caption(self, slide: Slide | None, demonstration: bool = False) -> None:
        text = slide.name + " (simulated)" * slide.simulated if slide else ""
        text += ", demonstration model" * demonstration
        self.viewer.canvas.overlays.text.update(
            {"text": text, "visible": bool(slide), "font_size": 8, "position": "bottom_left"}
        )

    def label_slider(self, bands: Layer, label: str) -> None:
        bands.axis_labels = (label, "y", "x")
        self.viewer.dims.set_axis_label(self.viewer.dims.ndim - 3, label)


def _fill(layer: Layer, data: object) -> None:
    """napari keeps the old slice and extent of a layer that is hidden when its data changes."""
    layer.visible = True
    layer.data = data


def _emptied(layer: Layer) -> np.ndarray | list[np.ndarray]:
    """Data that shows nothing, of the kind that the layer holds."""
    if not isinstance(layer, Image):
        return layer.data[:0]
    bands, channels = layer.data.shape[: layer.ndim - 2], layer.data.shape[layer.ndim :]
    levels = [np.zeros((*bands, side, side, *channels), layer.dtype) for side in (2, 1)]
    return levels if layer.multiscale else levels[0]
