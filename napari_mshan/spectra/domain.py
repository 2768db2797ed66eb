"""Whether a slide's spectra resemble those that a model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from napari_mshan.errors import InputError
from napari_mshan.io.cube import Cube
from napari_mshan.spectra.quality import saturated_share
from napari_mshan.words import listed

GLASS_SPREAD = 0.25
"""A field is bare when it varies less than this share of the plainest training slide."""
SPREAD_DIRECTIONS = 3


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

    def breaches(self, figures: Figures, names: Sequence[str]) -> list[str]:
        """In plain words, how a slide falls outside the limits."""
        clipped = [n for n, s in zip(names, figures.saturated, strict=True) if s > self.saturated]
        if max(figures.spreads) < self.spread and min(figures.saturated) <= self.saturated:
            return ["The slide shows almost no structure: it looks like blank glass, not tissue."]
        if clipped:
            return [
                f"The camera is saturated, or the picture is blank, in {listed(clipped)}: up to "
                f"{max(figures.saturated):.0%} of pixels are at one ceiling. Image it again."
            ]
        odd = [n for n, d in zip(names, figures.distances, strict=True) if not d <= self.distance]
        if odd or not figures.offset <= self.offset:
            where = f"in {listed(odd)}" if 0 < len(odd) < len(names) else "of this slide"
            return [
                f"The spectra {where} are unlike any that the model was trained on. The tissue, "
                "stain, camera or lamp may differ."
            ]
        return []


@dataclass(frozen=True, eq=False)
class Domain:
    """The training pixels' centre, (band,), and their whitening, (band, direction)."""

    centre: np.ndarray
    whitening: np.ndarray

    def measure(self, field: Cube, sample: np.ndarray) -> FieldFigures:
        """Measure a field from a sample of its absorbance, (pixel, band)."""
        if not len(sample):
            raise InputError(f"{field.path}: its values are missing (NaN or the ignore value)")
        # einsum, unlike matmul, wakes no BLAS threads to compete with torch's.
        white = np.einsum("pb,bd->pd", sample - self.centre, self.whitening)
        return FieldFigures(
            distance=float(np.median(np.linalg.norm(white, axis=1))),
            spread=float(np.sqrt(white[:, :SPREAD_DIRECTIONS].var(axis=0).mean())),
            saturated=saturated_share(field),
            median=np.median(white, axis=0),
        )
