"""How far a slide's spectra lie from a model's training pixels. The domain checks read this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.cube import Cube
from napari_mshan.spectra.quality import saturated_share

SPREAD_DIRECTIONS = 3


class FieldStatistics(NamedTuple):
    distance: float
    spread: float
    saturated: float
    median: np.ndarray
    """The whitened median spectrum."""


class SlideStatistics(NamedTuple):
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
    def of(cls, fields: Sequence[FieldStatistics]) -> "SlideStatistics":
        distances, spreads, saturated, medians = map(list, zip(*fields, strict=True))
        return cls(distances, spreads, saturated, float(np.linalg.norm(np.median(medians, axis=0))))


@dataclass(frozen=True, eq=False)
class Domain:
    """The training pixels' centre, (band,), and their whitening, (band, direction)."""

    centre: np.ndarray
    whitening: np.ndarray


def measure_fields(fields: Sequence[Cube], white: np.ndarray) -> list[FieldStatistics]:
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
    return list(map(FieldStatistics, distances.tolist(), spreads.tolist(), saturated, medians))
