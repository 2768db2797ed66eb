"""Simulated mishaps and harmless changes, each with a random strength, colour, shape and place."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage


@dataclass
class Field:
    values: np.ndarray
    """(band, y, x) transmittance."""
    nm: np.ndarray
    """(band, 1, 1)."""
    lesion: np.ndarray
    """(y, x)."""
    seed: int
    """The same for the fields of a slide, which share a mishap's strength."""
    size: float = 1.0
    """Scales the marks."""

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)

    def between(self, low, high):
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def distance(self):
        """From a random point, or from a random line."""
        y, x = np.indices(self.lesion.shape) - self.rng.uniform(0.2, 0.8, (2, 1, 1)) * np.reshape(
            self.lesion.shape, (2, 1, 1)
        )
        angle = self.rng.uniform(0, np.pi)
        line = np.abs(y * np.cos(angle) + x * np.sin(angle))
        return np.hypot(y, x) if self.rng.random() < 0.6 else line

    def mark(self):
        """Over the lesion, where there is one."""
        margin, disc = self.rng.integers(1, 10), self.distance() < self.size * self.between(6, 30)
        return (
            ndimage.binary_dilation(self.lesion, iterations=margin) if self.lesion.any() else disc
        )

    def soft_mark(self):
        return ndimage.gaussian_filter(self.mark().astype(float), self.between(0.3, 3))

    def noise(self):
        """Like the sensor's own. A colour picture's is too small to matter."""
        ripple = np.diff(self.values, 2, axis=0) / 6**0.5
        level = np.pad(ripple.std(axis=(1, 2)), 1, "edge")[:, None, None] * (len(self.nm) > 3)
        return level * self.rng.standard_normal(self.values.shape, np.float32)

    def blurred(self, sigma):
        removed = 1 - min(1, 1 / (4 * np.pi * sigma**2))
        return ndimage.gaussian_filter(self.values, (0, sigma, sigma)) + removed**0.5 * self.noise()

    def thickened(self, factor):
        return self.values.clip(1e-3) ** factor + max(0, 1 - factor**2) ** 0.5 * self.noise()

    def inked(self, depth):
        centre, width = self.rng.uniform(430, 680), self.between(25, 90)
        dye = depth * np.exp(-0.5 * ((self.nm - centre) / width) ** 2)
        return self.values * np.exp(-dye * self.soft_mark())

    def without_bands(self, count):
        start, index = self.rng.integers(len(self.nm) - count + 1), np.arange(len(self.nm))
        lost = ((index >= start) & (index < start + count))[:, None, None]
        return np.where(lost, self.rng.choice([0, np.nan]), self.values)


def unfinished(f):
    rows = np.flatnonzero(f.lesion.any(axis=1))
    start = rows[0] if len(rows) else f.rng.uniform(0.2, 0.9) * len(f.lesion)
    return f.values * (np.arange(len(f.lesion)) < start)[:, None]


def bubble(f):
    rim = (f.distance() - f.size * f.between(12, 35)) / (f.size * f.between(1, 4))
    return f.values * (1 - f.rng.uniform(0.3, 0.95) * np.exp(-(rim**2) / 2))


def fold(f):
    other = np.roll(f.values, f.rng.integers(10, 40, 2), (1, 2))
    return np.where(f.mark(), f.values * other ** f.rng.integers(1, 3), f.values)


def specks(f):
    y, x = np.indices(f.lesion.shape)
    places = f.rng.uniform(0, 1, (f.rng.integers(1, 4), 2)) * f.lesion.shape
    near = np.min([np.hypot(y - top, x - left) for top, left in places], axis=0)
    return f.values * np.where(near < f.between(0.8, 2.5), f.between(0.02, 0.3), 1)


def end_band(f):
    values, band = f.values.copy(), f.rng.choice([0, -1])
    values[band] = [0, np.nan, 6.5, f.rng.uniform(0, 1, f.lesion.shape)][f.rng.integers(4)]
    return values


MISHAPS = {
    "missing patch": lambda f: np.where(f.mark(), np.nan, f.values),
    "black ink": lambda f: f.values * f.between(0.02, 0.4) ** f.soft_mark(),
    "coloured ink": lambda f: f.inked(f.between(0.3, 3)),
    "faint ink": lambda f: f.inked(f.between(0.03, 0.3)),
    "glare": lambda f: np.where(f.mark(), f.values.max() * f.between(1.01, 2), f.values),
    "unfinished copy": unfinished,
    "missing bands": lambda f: f.without_bands(max(1, int(len(f.nm) * f.between(0.03, 0.5)))),
    "bubble": bubble,
    "fold": fold,
    "blur": lambda f: f.blurred(f.between(1.5, 20)),
    "local blur": lambda f: np.where(f.mark(), f.blurred(f.between(3, 20)), f.values),
    "thin or faded": lambda f: f.thickened(f.between(0.2, 0.75)),
    "thick": lambda f: f.thickened(f.between(1.4, 3)),
    "lamp": lambda f: f.values * f.between(0.5, 1.4),
    "noise": lambda f: f.values + f.between(0.01, 0.2) * f.rng.standard_normal(f.values.shape),
}
HARMLESS = {
    "nothing": lambda f: f.values,
    "thickness within 12%": lambda f: f.thickened(f.between(0.88, 1.12)),
    "lamp within 4%": lambda f: f.values * f.between(0.96, 1.04),
    "dust": specks,
    "slight blur": lambda f: f.blurred(f.between(0.3, 0.7)),
    "a bad end band": end_band,
}
NOT_IN_SCANS = ("missing patch", "missing bands", "a bad end band")
"""A colour scan has no such values."""
