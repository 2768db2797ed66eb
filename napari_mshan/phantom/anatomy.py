"""The shapes in one field of simulated breast tissue, at one micrometre a pixel.

Structures are scattered at fixed densities, so a small field looks like a crop of a large one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

MATERIALS = ("collagen", "cytoplasm", "nuclei", "lipid", "blood", "scatter")
COLLAGEN, CYTOPLASM, NUCLEI, SCATTER = map(
    MATERIALS.index, ("collagen", "cytoplasm", "nuclei", "scatter")
)


@dataclass(frozen=True)
class Cluster:
    """A solid cluster of epithelial cells: a tumour nest, or a benign lobule of the same shape."""

    y: float
    x: float
    radius: float
    malignant: bool


class Section:
    """Draws a field. `amounts` is (material, y, x); `nests` is (y, x), true on tumour."""

    def __init__(
        self,
        shape: tuple[int, int],
        clusters: list[Cluster],
        grain: float,
        vessels: float,
        rng: np.random.Generator,
    ) -> None:
        self.shape, self.rng = shape, rng
        self.amounts = np.zeros((len(MATERIALS), *shape), np.float32)
        self.nests = np.zeros(shape, bool)
        # Everything is drawn through one gentle warp, so that no outline is a perfect circle.
        warp = [1.3 * self.noise(5) + 5 * self.noise(24) for _ in range(2)]
        self._y, self._x = np.indices(shape) + np.stack(warp)
        self._stroma(grain)
        self._nuclei(np.ones(shape, bool), spacing=30, radius=1.7 * grain)
        self._fat()
        for y, x in self._scattered(vessels / 1e6):
            self._vessel(y, x, rng.uniform(4, 10))
        epithelium = np.zeros(shape, bool)
        for y, x in self._scattered(1.6e-5):
            epithelium = self._duct(y, x, rng.uniform(16, 42), epithelium)
        for y, x in self._scattered(2.5e-5):
            epithelium |= self._cluster(Cluster(y, x, rng.uniform(8, 26), False))
        for cluster in clusters:
            epithelium |= self._cluster(cluster)
        self._nuclei(epithelium, spacing=7.5 * grain, radius=2.3 * grain)
        self._tear()
        self.amounts = ndimage.gaussian_filter(self.amounts, (0, 0.6, 0.6))

    def noise(self, sigma: float, along: float | None = None, angle: float = 0) -> np.ndarray:
        """Smooth noise of unit variance, drawn out to `along` pixels in the direction `angle`."""
        along = along or sigma
        size = [fft.next_fast_len(side + int(3 * along), real=True) for side in self.shape]
        fy, fx = fft.fftfreq(size[0])[:, None], fft.rfftfreq(size[1])
        u, v = fy * np.sin(angle) + fx * np.cos(angle), fy * np.cos(angle) - fx * np.sin(angle)
        response = np.exp(-2 * np.pi**2 * ((along * u) ** 2 + (sigma * v) ** 2).astype(np.float32))
        white = self.rng.standard_normal(size, np.float32)
        smooth = fft.irfft2(fft.rfft2(white) * response, size)
        return smooth[: self.shape[0], : self.shape[1]] * float(np.sqrt(4 * np.pi * sigma * along))

    def _scattered(self, density: float, margin: int = 50) -> Iterator[tuple[float, float]]:
        height, width = (side + 2 * margin for side in self.shape)
        for _ in range(self.rng.poisson(density * height * width)):
            yield self.rng.uniform(0, height) - margin, self.rng.uniform(0, width) - margin

    def _distance(self, y: float, x: float) -> np.ndarray:
        return np.hypot(self._y - y, self._x - x)

    def _fill(self, where: np.ndarray, **amounts: float) -> None:
        self.amounts[:, where] = np.array([[amounts.get(name, 0.0)] for name in MATERIALS])

    def _stroma(self, grain: float) -> None:
        first = self.rng.uniform(0, np.pi)
        bundles = np.stack(
            [self.noise(1.2 * grain, 14 * grain, first + turn) for turn in (0, 0.6, 1.2)]
        )
        weights = np.exp(2.5 * np.stack([self.noise(40) for _ in bundles]))
        fibres = (bundles * weights).sum(0) / np.sqrt((weights**2).sum(0))
        wavy = ndimage.map_coordinates(fibres, [self._y, self._x], order=1, mode="mirror")
        self.amounts[COLLAGEN] = np.clip(0.65 + 0.28 * wavy + 0.12 * self.noise(20), 0, None)
        self.amounts[CYTOPLASM] = np.clip(0.12 + 0.05 * self.noise(6), 0, None)
        self.amounts[SCATTER] = np.clip(0.5 + 0.2 * wavy + 0.06 * self.noise(3), 0, None)

    def _fat(self) -> None:
        (to_nearest, to_next), centres = self._cells(spacing=42)
        lobes = self.noise(60)
        fatty = (
            lobes[*np.clip(centres, 0, np.array(self.shape)[:, None, None] - 1).astype(int)] > 0.9
        )
        self._fill(fatty, collagen=0.6, cytoplasm=0.3, scatter=0.7)
        self._fill(
            fatty & (to_next - to_nearest > 2.5) & (to_nearest < 26), lipid=0.5, scatter=0.05
        )

    def _cells(self, spacing: float) -> tuple[np.ndarray, np.ndarray]:
        """On a jittered grid: the distances to the two nearest cells, and the nearest's centre."""
        place = np.stack([self._y, self._x]) / spacing + self.rng.random((2, 1, 1))
        place -= (start := np.floor(place.min(axis=(1, 2), keepdims=True)) - 1)
        corner = np.floor(place - 0.5).astype(int)
        jitter = self.rng.uniform(0.2, 0.8, (2, *corner.max(axis=(1, 2)) + 2))
        near = [corner + np.reshape(step, (2, 1, 1)) for step in np.ndindex(2, 2)]
        centres = np.stack([cell + jitter[:, *cell] for cell in near])
        distances = np.linalg.norm(centres - place, axis=1) * spacing
        nearest = np.take_along_axis(centres, distances.argmin(0)[None, None], 0)[0]
        return np.sort(distances, axis=0)[:2], (nearest + start) * spacing

    def _nuclei(self, where: np.ndarray, spacing: float, radius: float) -> None:
        inside = np.clip(radius + 0.5 - self._cells(spacing)[0][0], 0, 1) * where
        self.amounts[[COLLAGEN, CYTOPLASM]] *= 1 - 0.7 * inside
        self.amounts[NUCLEI] += inside * (1 + 0.2 * self.noise(3))
        self.amounts[SCATTER] += 0.35 * inside

    def _vessel(self, y: float, x: float, radius: float) -> None:
        distance = self._distance(y, x)
        self._fill(distance < radius + 2, collagen=0.5, cytoplasm=0.6, scatter=0.6)
        self._fill(distance < radius, blood=self.rng.uniform(0.3, 1), scatter=0.3)

    def _duct(self, y: float, x: float, radius: float, epithelium: np.ndarray) -> np.ndarray:
        distance = self._distance(y, x)
        self._fill(distance < radius, cytoplasm=0.85, scatter=0.55)
        self._fill(distance < radius - 11, cytoplasm=0.04)
        return (epithelium | (distance < radius)) & (distance >= radius - 11)

    def _cluster(self, cluster: Cluster) -> np.ndarray:
        row, column = (
            int(np.clip(v, 0, n - 1))
            for v, n in zip((cluster.y, cluster.x), self.shape, strict=True)
        )
        on_field = (row, column) == (int(cluster.y), int(cluster.x))
        centre = (
            (self._y[row, column], self._x[row, column]) if on_field else (cluster.y, cluster.x)
        )
        inside = self._distance(*centre) < cluster.radius
        self._fill(inside, cytoplasm=0.85, scatter=0.55)
        self.nests |= inside & cluster.malignant
        return inside

    def _tear(self) -> None:
        """Bare glass, where the section has pulled apart."""
        self._fill((self.noise(9, 45, self.rng.uniform(0, np.pi)) > 1.9) & ~self.nests)
