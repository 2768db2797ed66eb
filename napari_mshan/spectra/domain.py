"""Whether a slide's spectra resemble those that a model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from napari_mshan.errors import InputError
from napari_mshan.io.cube import Cube
from napari_mshan.io.slide import Slide
from napari_mshan.spectra.quality import saturated_share
from napari_mshan.words import listed

GLASS_SPREAD = 0.25
"""A field is bare when it varies less than this share of the plainest training slide."""
SPREAD_DIRECTIONS = 3
ODD_TILES = 0.05
"""The share of a scan that may be foreign: every scan has some ink, dirt or folds."""


class FieldFigures(NamedTuple):
    distance: float
    spread: float
    saturated: float
    median: np.ndarray
    """The whitened median spectrum."""


class Figures(NamedTuple):
    """What the check measures on one slide."""

    distances: list[float]
    """Per field, the median Mahalanobis distance of its pixels from the training pixels."""
    spreads: list[float]
    """Per field, how much its pixels differ along the main training directions."""
    saturated: list[float]
    """Per field, the share of clipped pixels."""
    offset: float
    """The Mahalanobis distance of the slide's median spectrum."""

    @classmethod
    def of(cls, fields: Sequence[FieldFigures]) -> "Figures":
        distances, spreads, saturated, medians = map(list, zip(*fields, strict=True))
        return cls(distances, spreads, saturated, float(np.linalg.norm(np.median(medians, axis=0))))


class Limits(BaseModel, frozen=True):
    distance: float
    offset: float
    spread: float
    saturated: float

    @classmethod
    def around(cls, known: Sequence[Figures]) -> "Limits":
        """Limits well clear of the known slides: at their very extremes, ordinary ones fail."""
        return cls(
            distance=2 * max(max(slide.distances) for slide in known),
            offset=3 * max(slide.offset for slide in known),
            spread=GLASS_SPREAD * min(max(slide.spreads) for slide in known),
            saturated=float(
                np.clip(2 * np.quantile([max(s.saturated) for s in known], 0.9), 0.05, 0.9)
            ),
        )

    def breaches(self, figures: Figures, slide: Slide) -> list[str]:
        """In plain words, how a slide falls outside the limits."""
        names = [field.name for field in slide.fields]
        clipped = [n for n, s in zip(names, figures.saturated, strict=True) if s > self.saturated]
        if max(figures.spreads) < self.spread and min(figures.saturated) <= self.saturated:
            return ["The slide shows almost no structure: it looks like blank glass, not tissue."]
        if clipped:
            return [
                f"The camera is saturated, or the picture is blank, in {listed(clipped)}: up to "
                f"{max(figures.saturated):.0%} of pixels are at one ceiling. Image it again."
            ]
        odd = [n for n, d in zip(names, figures.distances, strict=True) if not d <= self.distance]
        allowed = ODD_TILES * len(names) * bool(slide.scan)
        if len(odd) > allowed or not figures.offset <= self.offset:
            where = f"in {listed(odd)}" if allowed < len(odd) < len(names) else "of this slide"
            return [
                f"The {'colours' if slide.fields[0].shape[0] == 3 else 'spectra'} {where} are "
                "unlike any that the model was trained on. The tissue, "
                "stain, camera or lamp may differ."
            ]
        return []


@dataclass(frozen=True, eq=False)
class Domain:
    """The training pixels' centre, (band,), and their whitening, (band, direction)."""

    centre: np.ndarray
    whitening: np.ndarray


def measure_fields(fields: Sequence[Cube], white: np.ndarray) -> list[FieldFigures]:
    """From samples of their whitened absorbance, (field, pixel, direction), NaN where missing."""
    known = np.isfinite(white[..., 0])
    for index in np.flatnonzero(~known.all(axis=1)).tolist():
        if not known[index].any():
            raise InputError(
                f"{fields[index].path}: its values are missing (NaN or the ignore value)"
            )
        white[index] = np.resize(white[index, known[index]], white.shape[1:])
    distances = np.median(np.linalg.norm(white, axis=2), axis=1)
    spreads = np.sqrt(white[..., :SPREAD_DIRECTIONS].var(axis=1).mean(axis=1))
    saturated, medians = map(saturated_share, fields), np.median(white, axis=1)
    return list(map(FieldFigures, distances.tolist(), spreads.tolist(), saturated, medians))
