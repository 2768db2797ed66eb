"""A result's hotspots at one threshold, with a reviewer's verdicts, and their measurements."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypedDict

import numpy as np
import shapely
from scipy.special import logit

from napari_mshan.diagnosis.hotspots import Hotspot
from napari_mshan.diagnosis.maps import FieldMaps
from napari_mshan.messages import area_text, length_text
from napari_mshan.spectra.glass import tissue_at

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result

DEFAULT_THRESHOLD = 50
"""Percent."""


class Verdict(TypedDict):
    """It belongs to the tissue, so it holds at any threshold. Points are (y, x)."""

    accepted: bool
    centre: list[float]
    outline: list[list[list[float]]]


def verdict_polygon(verdict: Verdict) -> shapely.Polygon:
    boundary, *holes = (np.array(ring)[:, ::-1] for ring in verdict["outline"])
    return shapely.Polygon(boundary, holes)


def verdict_on(spot: Hotspot, accepted: bool) -> Verdict:
    outline = [ring.round(2).tolist() for ring in spot.outline]
    return Verdict(accepted=accepted, centre=list(spot.centre), outline=outline)


@dataclass(frozen=True, eq=False)
class Lesions:
    result: Result
    spots: list[Hotspot]
    threshold: int
    verdicts: Sequence[Verdict] = ()

    @classmethod
    def of(
        cls, result: Result, threshold: int = DEFAULT_THRESHOLD, verdicts: Sequence[Verdict] = ()
    ) -> Lesions:
        return cls(result, result.hotspots(logit(threshold / 100)), threshold, verdicts)

    @cached_property
    def accepted(self) -> list[bool | None]:
        """For each hotspot; None where there is no verdict.

        One that has grown over an accepted hotspot is accepted, whatever else it holds.
        """
        answers: list[bool | None] = [None] * len(self.spots)
        for verdict, matched in sorted(
            zip(self.verdicts, self._matches, strict=True), key=lambda pair: pair[0]["accepted"]
        ):
            for index in matched:
                answers[index] = verdict["accepted"]
        return answers

    @cached_property
    def _matches(self) -> list[list[int]]:
        """For each verdict, the hotspots that peak within it or, if accepted, hold its peak."""
        matches = []
        peaks = np.reshape([spot.centre[::-1] for spot in self.spots], (-1, 2))
        for verdict in self.verdicts:
            hits = shapely.intersects_xy(verdict_polygon(verdict), peaks)
            hits |= (peaks == verdict["centre"][::-1]).all(axis=1)
            if verdict["accepted"] and self.spots:
                polygons = [spot.polygon for spot in self.spots]
                hits |= shapely.intersects_xy(polygons, *verdict["centre"][::-1])
            matches.append(np.flatnonzero(hits).tolist())
        return matches

    def judged(self, index: int, accepted: bool | None) -> list[Verdict]:
        """The verdicts, with this one for a hotspot, or with none for it."""
        kept = []
        for verdict, matched in zip(self.verdicts, self._matches, strict=True):
            if index not in matched:
                kept.append(verdict)
            else:  # a higher threshold may have split what it was given for
                others = (self.spots[other] for other in matched if other != index)
                kept += [verdict_on(spot, verdict["accepted"]) for spot in others]
        return kept if accepted is None else [*kept, verdict_on(self.spots[index], accepted)]

    @property
    def shown_verdicts(self) -> list[Verdict]:
        """With the outlines that the hotspots have at this threshold."""
        pairs = zip(self.spots, self.accepted, strict=True)
        return [verdict_on(spot, accepted) for spot, accepted in pairs if accepted is not None]

    @cached_property
    def counted(self) -> dict[int, Hotspot]:
        """Those that were not rejected, by their numbers, which start at 1."""
        pairs = enumerate(zip(self.spots, self.accepted, strict=True), 1)
        return {number: spot for number, (spot, accepted) in pairs if accepted is not False}

    @property
    def area(self) -> float:
        return sum(spot.area for spot in self.counted.values())

    @property
    def share(self) -> float:
        """Of the assessed tissue."""
        return self.area / max(self.result.assessed_area, self.area, 1e-9)

    def mask(self) -> np.ndarray:
        """(y, x) on the mosaic: the pixels of the hotspots that count."""
        canvas = np.zeros(self.result.slide.shape, bool)
        for spot in self.counted.values():
            (top, left), size = spot.box
            window = canvas[top:, left:][: size[0], : size[1]]
            rows, columns = np.indices(window.shape) + 0.5
            window |= shapely.contains_xy(spot.polygon, left + columns, top + rows)
        return canvas

    def describe(self, index: int) -> list[str]:
        """A hotspot's number and field, its diameter, its area, and any verdict."""
        spot, slide = self.spots[index], self.result.slide
        across = "≥" * spot.at_edge + length_text(spot.diameter, slide.pixel_size)
        verdict = {True: ["accepted"], False: ["rejected"], None: []}[self.accepted[index]]
        name = f"{index + 1}. {slide.fields[spot.field].name}"
        return [name, f"{across} across", area_text(spot.area, slide.pixel_size), *verdict]

    @property
    def summary(self) -> str:
        """The largest lesion and the share involved, in words."""
        size = self.result.slide.pixel_size
        assessed = f"{area_text(self.result.assessed_area, size)} of tissue assessed"
        if not self.counted:
            return f"{assessed}."
        number, largest = max(self.counted.items(), key=lambda pair: pair[1].diameter)
        across = "at least " * largest.at_edge + length_text(largest.diameter, size)
        share = "under 0.1%" if self.share < 0.001 else f"{self.share:.1%}"
        return (
            f"Largest lesion: {across} (hotspot {number}). "
            f"Involved: {area_text(self.area, size)}, {share} of the {assessed}."
        )


def assessed_area(evidence: FieldMaps, unassessed: FieldMaps | None) -> float:
    """The tissue that a model read and could assess, in µm² or in pixels."""
    slide, pixels = evidence.slide, 0.0
    for index, (_, grid) in enumerate(evidence.placed):
        edges = grid.edges
        rows, columns = (
            np.minimum((ends[:-1] + ends[1:]) / 2, side - 1).astype(int)
            for ends, side in zip(edges, grid.shape, strict=True)
        )
        shares = (tissue_at(slide, index, rows, columns) & (grid.values != 0)).astype(np.float32)
        if unassessed:
            shares *= 1 - unassessed.placed[index][1].values
        pixels += np.diff(edges[0]) @ shares @ np.diff(edges[1])
    return float(pixels * (slide.pixel_size or 1) ** 2)
