"""Stepping through a result's hotspots, and their outlines on the canvas."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from psygnal import Signal
from scipy.special import logit

from napari_mshan.diagnosis.hotspots import Hotspot
from napari_mshan.progress import Progress, with_progress
from napari_mshan.review.overview import frame, thumbnail
from napari_mshan.spectra.display import Display
from napari_mshan.viewer import layers
from napari_mshan.viewer.layer_manager import LayerManager

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result

MOST_SHOWN = 200


class HotspotSelection:
    changed = Signal()
    moved = Signal(int)

    def __init__(self, layer_manager: LayerManager) -> None:
        self.layer_manager = layer_manager
        self.spots: list[Hotspot] = []
        self.total, self.index, self.percent = 0, -1, 50
        self._shown: tuple[Result, Display] | None = None

    @property
    def active(self) -> bool:
        return self._shown is not None

    def begin(self, result: Result, display: Display) -> None:
        self._shown = result, display
        self.set_threshold(self.percent)

    def clear(self, *, remove_layer: bool = True) -> None:
        self.spots, self.total, self._shown = [], 0, None
        if remove_layer:
            self.layer_manager.release(self.layer_manager.layers(layers.OUTLINES))
        self.changed.emit()

    def set_threshold(self, percent: int) -> None:
        self.percent, self.index = percent, -1
        if not self._shown:
            return
        result, display = self._shown
        hotspots = result.hotspots(logit(percent / 100))
        self.spots, self.total = hotspots[:MOST_SHOWN], len(hotspots)
        rings = [ring for spot in self.spots for ring in spot.outline]
        outlines = layers.outline_layer(display, rings)
        outlines[1]["metadata"] |= (source := {"result": result, "threshold": logit(percent / 100)})
        if existing := self.layer_manager.layers(layers.OUTLINES):
            existing[0].data = outlines[0]
            existing[0].metadata.update(source)
        elif rings:
            self.layer_manager.add(outlines)
        self.changed.emit()

    def step(self, by: int) -> None:
        if self.spots:
            self.visit((self.index + by if self.index >= 0 else min(0, by)) % len(self.spots))

    def visit(self, index: int) -> None:
        if self._shown and 0 <= index < len(self.spots):
            self.index = index
            self.layer_manager.fly_to(*frame(self._shown[0].slide, self.spots[index], least=200))
            self.moved.emit(index)

    def names(self) -> list[str]:
        """Each hotspot's field."""
        fields = self._shown[0].slide.fields if self._shown else ()
        return [fields[spot.field].name for spot in self.spots]

    def thumbnails(self, side: int) -> Callable[[Progress], list[np.ndarray]]:
        """A job for the background, since a large slide's picture is read from its files."""
        spots, shown, colour = self.spots, self._shown, self.layer_manager.layers(layers.COLOUR)
        if not (shown and colour):
            return lambda _: []
        slide, rgb = shown[0].slide, colour[0].metadata["image"]
        return lambda progress: [
            thumbnail(slide, rgb, spot, side)
            for spot in with_progress(spots, "Thumbnails", progress)
        ]
