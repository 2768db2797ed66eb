"""The tissue that a model could not assess, and what follows for its call."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_mshan.diagnosis.maps import FieldMaps
from napari_mshan.io.cube import Modality
from napari_mshan.io.slide import Slide
from napari_mshan.messages import listed
from napari_mshan.models.screen import SPECK, Fault

LEAST_ASSESSED = 0.1
"""With less, a field is left out of the bag, and a slide is refused."""
ADVICE = {
    Fault.MISSING: "Values are missing in {}: copy or image it again.",
    Fault.SATURATED: "The camera is saturated in {}: image it again, with a shorter exposure.",
    Fault.OPAQUE: "No light gets through part of {}: remove any ink, or copy the file again.",
    Fault.FOREIGN: "Some {kind} in {} are unlike any that the model was trained on, as are those "
    "of ink, a fold or a bubble: clean the slide, and image it again.",
    Fault.BLURRED: "Out of focus: image {} again.",
}


@dataclass(frozen=True, eq=False)
class Mask:
    cells: dict[int, np.ndarray]
    """By field, (2, y, x) on its maps' grid: the share unassessed, and that wider than a speck."""
    shares: np.ndarray
    """(field, `Fault`). The first column is what was assessed."""
    areas: np.ndarray
    """(field,): the pixels that were read."""

    def share(self, *faults: Fault) -> float:
        """Of the slide, with these faults or with any."""
        chosen = self.shares[:, list(faults)] if faults else self.shares[:, 1:]
        return float(np.average(chosen.sum(axis=1), weights=self.areas))

    def add(self, field: int, foreign: np.ndarray) -> None:
        """Mark more of a field's cells, (y, x)."""
        before = self.cells.get(field, np.zeros((2, *foreign.shape), np.float32))
        self.cells[field] = np.maximum(before, foreign)
        added = min(self.shares[field, 0], (self.cells[field] - before)[0].mean())
        self.shares[field, [Fault.NONE, Fault.FOREIGN]] += (-added, added)

    def layers(self, row: int, like: Sequence[np.ndarray]) -> list[np.ndarray]:
        """One of the two rows of `cells`, for every field."""
        return [
            self.cells[n][row] if n in self.cells else np.broadcast_to(np.float32(0), grid.shape)
            for n, grid in enumerate(like)
        ]

    def cleared(self, field: int, values: np.ndarray, step: int) -> np.ndarray:
        """A field's map, with no evidence on or beside a region that was not assessed."""
        if field not in self.cells or not (regions := self.cells[field][1] > 0).any():
            return values
        near = ndimage.maximum_filter(regions, 2 * (SPECK // step) + 1)
        return np.where(regions, 0, np.where(near, values.clip(max=0), values))

    def peaks(self, maps: Sequence[np.ndarray], step: int) -> list[list[float]]:
        """(2, K - 1): the strongest evidence in a branch's maps, before and after clearing."""
        pairs = [(v[1:], self.cleared(field, v[1:], step)) for field, v in enumerate(maps)]
        return np.max([np.max(pair, axis=(2, 3)) for pair in pairs], axis=0).tolist()

    def advice(self, slide: Slide) -> str:
        """What to do about the commonest fault."""
        fault = max(ADVICE, key=self.share)
        fields = [n for n in sorted(self.cells) if self.shares[n, fault] and self.cells[n][1].any()]
        where = listed([slide.fields[n].name for n in fields]) or "the slide"
        kind = {Modality.SPECTRAL: "spectra", Modality.PICTURE: "colours or shapes"}
        return ADVICE[fault].format(where, kind=kind.get(slide.modality, "features"))


def largest_area(shares: FieldMaps) -> float:
    """The pixels, as the model sees them, in the largest connected region of a map of shares."""
    return max(
        (np.bincount(labels, values).max() * pixels for labels, values, pixels in _regions(shares)),
        default=0.0,
    )


def peak_area(evidence: FieldMaps) -> float:
    """The same for the region of positive evidence around its peak."""
    peaks = (
        (values.max(), (labels == labels[values.argmax()]).sum() * pixels)
        for labels, values, pixels in _regions(evidence)
    )
    return float(max(peaks, default=(0, 0))[1])


def _regions(maps: FieldMaps) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """For each grid: its cells' connected positive regions, their values and a cell's pixels."""
    for _, grid in maps.placed:
        if grid.values.max() > 0:
            labels, _ = ndimage.label(grid.values > 0, np.ones((3, 3)))
            pixels = (grid.step / maps.slide.fields[0].zoom) ** 2
            yield labels.ravel(), grid.values.ravel(), pixels
