"""How far a slide's spectra lie from a model's training pixels. The domain checks read this."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

SPREAD_DIRECTIONS = 3


class FieldStatistics(NamedTuple):
    distance: float
    spread: float
    saturated: float
    median: np.ndarray
    """The whitened median spectrum."""
    conditions: list[float]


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
    conditions: Sequence[Sequence[float]] = ()
    """Per field, its focus, thickness, lamp and noise; NaN where they cannot be told."""

    @classmethod
    def of(cls, fields: Sequence[FieldStatistics]) -> SlideStatistics:
        distances, spreads, saturated, medians, conditions = map(list, zip(*fields, strict=True))
        known = [median for median in medians if np.isfinite(median[0])]
        offset = float(np.linalg.norm(np.median(known, axis=0))) if known else 0.0
        return cls(distances, spreads, saturated, offset, conditions)


@dataclass(frozen=True, eq=False)
class Domain:
    """The training pixels' centre, (band,), and their whitening, (band, direction)."""

    centre: np.ndarray
    whitening: np.ndarray

    @cached_property
    def precision(self) -> np.ndarray:
        return self.whitening @ self.whitening.T

    @cached_property
    def covariance(self) -> np.ndarray:
        return np.linalg.inv(self.precision)

    def imputer(self, missing: np.ndarray) -> np.ndarray:
        """(band, band): from a centred spectrum to itself, with the `missing` bands predicted."""
        matrix, precision = np.diag(1.0 - missing), self.precision[missing]
        matrix[np.ix_(~missing, missing)] = -np.linalg.solve(
            precision[:, missing], precision[:, ~missing]
        ).T
        return matrix

    def lost_variance(self, channels: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """Of each of (band, channel), the share of variance that only the `missing` bands tell."""
        lost = np.linalg.solve(self.precision[np.ix_(missing, missing)], channels[missing])
        whole = (channels * (self.covariance @ channels)).sum(axis=0)
        return (channels[missing] * lost).sum(axis=0) / (whole + 1e-30)
