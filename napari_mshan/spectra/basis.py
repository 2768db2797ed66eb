"""The whitened spectral basis that a model reads its fields through."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

SIGNAL_THRESHOLD = 1.5
"""A direction holds signal when its variance is this many times the median, which is noise."""
RARE_DIRECTIONS = 8
WINDOWS_PER_SLIDE = 3


@dataclass(frozen=True, eq=False)
class Basis:
    """`components = (absorbance - mean) @ projection`."""

    mean: np.ndarray
    """(band,)."""
    projection: np.ndarray
    """(band, component)."""
    noise: np.ndarray
    """(band,): the standard deviation that the other bands cannot predict."""


def lamp_shapes(axis: np.ndarray) -> np.ndarray:
    """(2, band): the absorbance added by a lamp that dims, and by one that tilts."""
    return np.stack([np.ones(len(axis)), np.interp(axis, axis[[0, -1]], (-1, 1))])


class PixelStatistics:
    """The principal directions of a stream of absorbance samples, each (pixel, band).

    Bands are first divided by their noise, so that a noisy band cannot pass for signal.
    `drift`, (shape, band), is variation to expect whether or not the samples show it.
    """

    def __init__(self, samples: Iterable[np.ndarray], drift: np.ndarray) -> None:
        bands = drift.shape[1]
        count, total, products = 0, np.zeros(bands), np.zeros((bands, bands))
        for sample in samples:
            values = sample.astype(np.float64)
            count += len(values)
            total += values.sum(axis=0)
            products += values.T @ values
        self.mean = total / max(count, 1)
        covariance = products / max(count, 1) - np.outer(self.mean, self.mean)
        # The ridge keeps constant, duplicated and noiseless bands from being amplified.
        covariance += np.eye(bands) * (1e-5 * np.median(np.diag(covariance)) + 1e-8)
        self.spread = np.sqrt(np.diag(covariance))
        # Regressing a band on all the others leaves a variance of 1 / (its diagonal precision).
        self.noise = np.diag(np.linalg.inv(covariance)) ** -0.5
        scaled = (covariance + drift.T @ drift) / np.outer(self.noise, self.noise)
        variances, directions = (part[..., ::-1] for part in np.linalg.eigh(scaled))
        self.whitening = directions / self.noise[:, None] / np.sqrt(variances)
        self.signals = int((variances > SIGNAL_THRESHOLD * np.median(variances)).sum())

    def standardised(self) -> Basis:
        """Every band, at unit variance."""
        return Basis(self.mean, np.diag(1 / self.spread), self.noise)

    def reduced(self, slides: Iterable[Iterable[np.ndarray]], limit: int) -> Basis:
        """The principal components, and the directions of rare signatures beyond them.

        `slides` gives each slide's fields as coarse grids of absorbance, (y, x, band).
        """
        if len(self.mean) <= min(limit, 2 * RARE_DIRECTIONS):
            return Basis(self.mean, self.whitening, self.noise)
        rare = min(RARE_DIRECTIONS, limit // 4)
        kept, rest = np.split(self.whitening, [np.clip(self.signals, 1, limit - rare)], axis=1)
        projection = np.hstack([kept, rest @ self._anomalies(slides, rest)[:, :rare]])
        return Basis(self.mean, projection, self.noise)

    def _anomalies(self, slides: Iterable[Iterable[np.ndarray]], rest: np.ndarray) -> np.ndarray:
        """The main directions, within `rest`, of each slide's most unusual windows.

        A nest adds next to nothing to a cohort's variance. But averaging a window cancels noise
        and keeps a signature, so the nest's windows stand out, and they agree in direction.
        """
        scatter = np.zeros((3, rest.shape[1], rest.shape[1]))
        for grids in slides:
            anomalies = np.array(
                [_extremes(np.nan_to_num((grid - self.mean) @ rest)) for grid in grids]
            )
            for size, windows in enumerate(anomalies.swapaxes(0, 1)):
                top = windows[np.argsort(-np.linalg.norm(windows, axis=1))[:WINDOWS_PER_SLIDE]]
                scatter[size] += top.T @ top
        total = sum(part / (np.trace(part) + 1e-12) for part in scatter)
        return np.linalg.eigh(total)[1][:, ::-1]


def _extremes(grid: np.ndarray) -> list[np.ndarray]:
    """The window mean of greatest length, among windows of 1, 2 and 4 cells a side."""
    extremes = []
    for reach in (0, 1, 2):
        if reach and grid.shape[0] > reach:
            grid = (grid[reach:] + grid[:-reach]) / 2
        if reach and grid.shape[1] > reach:
            grid = (grid[:, reach:] + grid[:, :-reach]) / 2
        windows = grid.reshape(-1, grid.shape[2])
        extremes.append(windows[np.einsum("wc,wc->w", windows, windows).argmax()])
    return extremes
