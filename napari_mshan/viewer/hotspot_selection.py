"""Stepping through a result's hotspots, judging them, and their outlines on the canvas."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from psygnal import Signal

from napari_mshan.diagnosis.hotspots import Hotspot
from napari_mshan.diagnosis.lesions import DEFAULT_THRESHOLD, Lesions, Verdict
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
    judged = Signal()
    """The hotspots are the same, and their verdicts are not."""
    moved = Signal(int)
    edited = Signal()
    """The reviewer changed the threshold or a verdict."""

    def __init__(self, layer_manager: LayerManager) -> None:
        self.layer_manager = layer_manager
        self.lesions: Lesions | None = None
        self.verdicts: list[Verdict] = []
        self.index, self.threshold = -1, DEFAULT_THRESHOLD
        self._shown: tuple[Result, Display] | None = None

    @property
    def spots(self) -> list[Hotspot]:
        """Those that are listed."""
        return self.lesions.spots[:MOST_SHOWN] if self.lesions else []

    def begin(self, result: Result, display: Display) -> None:
        self._shown = result, display
        self._find()

    def clear(self, *, remove_layer: bool = True) -> None:
        self.lesions = self._shown = None
        if remove_layer:
            self.layer_manager.release(self.layer_manager.layers(layers.OUTLINES))
        self.changed.emit()

    def restore(self, threshold: int, verdicts: list[Verdict]) -> None:
        if (threshold, verdicts) != (self.threshold, self.verdicts):
            self.threshold, self.verdicts = threshold, verdicts
            self._find()

    def set_threshold(self, percent: int) -> None:
        self.restore(percent, self.verdicts)
        self.edited.emit()

    def judge(self, accepted: bool) -> None:
        """The current hotspot. The same verdict again takes it back."""
        if self.lesions and self.index >= 0:
            again = self.lesions.accepted[self.index] == accepted
            self.verdicts = self.lesions.judged(self.index, None if again else accepted)
            self.lesions = replace(self.lesions, verdicts=self.verdicts)
            self._outline()
            self.judged.emit()
            self.edited.emit()

    def step(self, by: int) -> None:
        if self.spots:
            self.visit((self.index + by if self.index >= 0 else min(0, by)) % len(self.spots))

    def visit(self, index: int) -> None:
        if self._shown and 0 <= index < len(self.spots):
            self.index = index
            self.layer_manager.fly_to(*frame(self._shown[0].slide, self.spots[index], least=200))
            self.moved.emit(index)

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

    def _find(self) -> None:
        self.index = -1
        if self._shown:
            self.lesions = Lesions.of(self._shown[0], self.threshold, self.verdicts)
            self._outline()
            self.changed.emit()

    def _outline(self) -> None:
        assert self.lesions and self._shown
        counted = (spot for number, spot in self.lesions.counted.items() if number <= MOST_SHOWN)
        rings = [ring for spot in counted for ring in spot.outline]
        outlines = layers.outline_layer(self._shown[1], rings)
        outlines[1]["metadata"]["lesions"] = self.lesions
        if existing := self.layer_manager.layers(layers.OUTLINES):
            existing[0].data = outlines[0]
            existing[0].metadata["lesions"] = self.lesions
        elif rings:
            self.layer_manager.add(outlines)
