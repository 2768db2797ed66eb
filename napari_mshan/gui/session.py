"""One viewer's current slide and result, which all docks share."""

from __future__ import annotations

import gc
import re
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pint
from napari.layers import Layer
from qtpy.QtCore import QObject, QTimer, Signal

from napari_mshan.gui import layers
from napari_mshan.gui.layers import LayerData
from napari_mshan.gui.tasks import Runner
from napari_mshan.io.slide import Slide, StrPath, open_slide
from napari_mshan.progress import Progress
from napari_mshan.spectra.display import Display

if TYPE_CHECKING:
    from napari import Viewer

    from napari_mshan.diagnosis.result import Result

MARGIN = 0.12
_SESSIONS: weakref.WeakKeyDictionary[Viewer, Session] = weakref.WeakKeyDictionary()


def session_of(viewer: Viewer) -> Session:
    viewer = getattr(viewer, "__wrapped__", viewer)  # napari hands docks a proxy
    if viewer not in _SESSIONS:
        _SESSIONS[viewer] = Session(viewer)
    return _SESSIONS[viewer]


class Session(QObject):
    """The slide whose layers came last is current, however they were opened."""

    slide_changed = Signal()
    result_changed = Signal()
    band_changed = Signal()
    model_offered = Signal(str)

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.viewer = weakref.proxy(viewer)
        self.display: Display | None = None
        self.slide: Slide | None = None
        self.result: Result | None = None
        self.offered: list[str] = []
        self.opener = Runner(self)
        self._band = 0
        self._collector = QTimer(self, singleShot=True, interval=3000, timeout=lambda: gc.collect())
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        viewer.dims.events.current_step.connect(self._on_step)
        if earlier := [
            layer for layer in viewer.layers if layer.metadata.get("role") == layers.NAMES
        ]:
            self._adopt(earlier[-1].metadata["display"])

    def open(
        self, source: StrPath | Slide, then: Callable[[], None] | None = None, **options: Any
    ) -> None:
        """Read a slide in the background, then show it."""

        def read(_: Progress) -> list[LayerData]:
            pint.get_application_registry()("µm")  # napari's units take long to load at first
            return layers.slide_layers(
                source if isinstance(source, Slide) else open_slide(source, **options)
            )

        def show(found: list[LayerData]) -> Iterator[None]:
            self._adopt(None)
            for data in found:
                yield
                self.viewer.add_layer(Layer.create(*data))
                if data is found[0]:
                    self.viewer.reset_view(margin=MARGIN)
                    # Each of these is slow the first time that it shows.
                    for name in ("text", "scale_bar"):
                        yield
                        getattr(self.viewer.canvas.overlays, name).visible = True
            if then:
                then()

        self.opener.start(read, show)

    def add(self, data: LayerData) -> Layer:
        """Add a layer at the current scale."""
        layer = Layer.create(*data)
        self._rescale(layer)
        return self.viewer.add_layer(layer)

    def layer(self, role: str) -> Layer | None:
        return next((own for own in self._own_layers() if own.metadata["role"] == role), None)

    def set_result(self, result: Result | None, overlays: list[LayerData] | None = None) -> None:
        for _ in self.showing(result, overlays):
            pass

    def showing(
        self, result: Result | None, overlays: list[LayerData] | None = None
    ) -> Iterator[None]:
        """`set_result` in steps, between which the window can draw."""
        self._remove([layer for layer in self._own_layers() if layer.metadata.get("overlay")])
        self.result = result
        for data in overlays or []:
            data[1]["metadata"]["overlay"] = True
            layer = self.add(data)
            yield
            layer.colorbar.visible = True
            yield
        self._caption()
        self.result_changed.emit()

    def set_pixel_size(self, micrometres: float | None) -> None:
        """The size bears on the call, so the result goes."""
        if self.slide and micrometres != self.slide.pixel_size:
            self.slide = replace(self.slide, pixel_size=micrometres)
            self.set_result(None)
            self._fit_view()
            self.slide_changed.emit()

    def offer_model(self, source: str) -> None:
        self.offered.append(source)
        self.model_offered.emit(source)

    @property
    def explained(self) -> bool:
        """Whether the result's overlays are in the viewer."""
        return any(layer.metadata.get("overlay") for layer in self._own_layers())

    @property
    def band(self) -> int:
        return self._band

    def show_band(self, band: int) -> None:
        if layer := self.layer(layers.BANDS):
            self.viewer.dims.set_point(self.viewer.dims.ndim - 3, band)
            layer.visible = True

    def show_colour(self) -> None:
        for layer in self._own_layers():
            if layer.metadata["role"] in (layers.COLOUR, layers.BANDS, layers.PINNED):
                layer.visible = layer.metadata["role"] == layers.COLOUR

    def pin_band(self) -> None:
        """Keep the slider's band as a layer, beneath the names and overlays."""
        if self.display:
            self.add_picture(layers.pinned_layer(self.display, self._band))

    def add_picture(self, data: LayerData) -> None:
        stack, names = self.viewer.layers, self.layer(layers.NAMES)
        layer = self.add(data)
        if names:
            stack.move(stack.index(layer), stack.index(names))

    def fly_to(self, top_left: tuple[float, float], size: tuple[float, float]) -> None:
        """Fill the canvas with a rectangle, given in the mosaic's pixels."""
        scale = (self.slide and self.slide.pixel_size) or 1.0
        camera, canvas = self.viewer.scene.camera, self.viewer.canvas.size
        camera.center = tuple(
            (start + side / 2 - 0.5) * scale for start, side in zip(top_left, size, strict=True)
        )
        camera.zoom = 0.9 * min(
            room / (side * scale) for room, side in zip(canvas, size, strict=True)
        )

    def _own_layers(self) -> list[Layer]:
        return [
            layer
            for layer in self.viewer.layers
            if isinstance(layer.metadata.get("display"), Display)
        ]

    def _on_inserted(self, event: Any) -> None:
        tag = event.value.metadata
        # The names come last of a slide's layers.
        if tag.get("role") == layers.NAMES and tag.get("display") not in (None, self.display):
            self._adopt(tag["display"])

    def _on_removed(self) -> None:
        if self.display and not (self.layer(layers.COLOUR) or self.layer(layers.BANDS)):
            self.display = self.slide = self.result = None
            self._caption()
            self.slide_changed.emit()
            self.result_changed.emit()

    def _adopt(self, display: Display | None) -> None:
        self.display = self.slide = None
        self._remove([own for own in self._own_layers() if own.metadata["display"] is not display])
        for layer in self._own_layers():  # napari numbered the names while the last slide had them
            layer.name = re.sub(r" \[\d+\]$", "", layer.name)
        if display and self.layer(layers.BANDS):
            self._band = display.default_rgb[1]
            self.viewer.dims.set_point(self.viewer.dims.ndim - 3, self._band)
        self.display, self.slide = display, display.slide if display else None
        self.set_result(None)
        if display:
            self._label_band(display)
            self._fit_view()
        self.slide_changed.emit()

    def _remove(self, unwanted: list[Layer]) -> None:
        """napari collects garbage after each layer, which takes long once torch is loaded."""
        if unwanted:
            gc.freeze()
            try:
                for layer in unwanted:
                    self.viewer.layers.remove(layer)
            finally:
                gc.unfreeze()
            self._collector.start()

    def _rescale(self, layer: Layer) -> None:
        if self.slide:
            wanted = layers.scaled(self.slide.pixel_size, layer.ndim)
            is_pixels = str(layer.units[-1]) == "pixel"
            if tuple(layer.scale) != wanted["scale"] or is_pixels == bool(self.slide.pixel_size):
                layer.scale, layer.units = wanted["scale"], wanted["units"]

    def _fit_view(self) -> None:
        for layer in self._own_layers():
            self._rescale(layer)
        self.viewer.canvas.overlays.scale_bar.visible = bool(self.slide and self.slide.pixel_size)
        self.viewer.reset_view(margin=MARGIN)

    def _caption(self) -> None:
        slide, result, text = self.slide, self.result, self.viewer.canvas.overlays.text
        lines = [slide.name + " (simulated)" * slide.simulated] if slide else []
        if result and result.model.card.simulated:
            lines.append("demonstration model")
        text.update(
            {
                "text": ", ".join(lines),
                "visible": bool(slide),
                "font_size": 12,
                "position": "top_left",
            }
        )

    def _on_step(self) -> None:
        layer, dims = self.layer(layers.BANDS), self.viewer.dims
        if not (self.display and layer and dims.ndim >= 3):
            return
        band = min(max(round(dims.point[-3]), 0), self.display.count - 1)
        if band != self._band:
            self._band = band
            layer.contrast_limits = layer.contrast_limits_range = self.display.limits(band)
            if not layer.visible:  # or the slider would seem to do nothing
                layer.visible = True
            self._label_band(self.display)
            self.band_changed.emit()

    def _label_band(self, display: Display) -> None:
        if layer := self.layer(layers.BANDS):
            layer.axis_labels = (display.label(self._band), "y", "x")
            self.viewer.dims.set_axis_label(self.viewer.dims.ndim - 3, display.label(self._band))
