"""Mapping one camera's bands onto another's."""

from dataclasses import dataclass

import numpy as np

from napari_mshan.io.cube import Cube

WIDEST_GAP_NM, WIDEST_GAP_BANDS = 25.0, 3.5
"""A gap between a cube's bands is too wide to bridge when it passes both of these."""


@dataclass(frozen=True, eq=False)
class Bands:
    """A model's bands: wavelengths in ascending nanometres, or only a count."""

    count: int
    wavelengths: np.ndarray | None
    width: float | None = None
    """Nanometres, where a band is narrower than its distance from the next."""

    @property
    def widths(self) -> np.ndarray:
        return np.minimum(_spacing(self.axis), self.width or np.inf)

    @property
    def axis(self) -> np.ndarray:
        """Wavelengths, or band numbers from 1 where there are none."""
        return np.arange(1.0, self.count + 1) if self.wavelengths is None else self.wavelengths

    def mismatch(self, cube: Cube) -> str | None:
        """Why the cube cannot be resampled to these bands, or None if it can."""
        if self.wavelengths is None:
            if cube.shape[0] == self.count:
                return None
            return f"it has {cube.shape[0]} bands, and the model needs {self.count}"
        ours = self.wavelengths
        needed = f"{ours[0]:.0f}–{ours[-1]:.0f} nm"
        if cube.wavelengths is None:
            return f"it states no wavelengths, and the model needs {needed}"
        theirs, step = cube.wavelengths[cube.bands], self.widths
        if theirs[0] > ours[0] + step[0] + 0.01 or theirs[-1] < ours[-1] - step[-1] - 0.01:
            return f"it covers {theirs[0]:.0f}–{theirs[-1]:.0f} nm, and the model needs {needed}"
        distance = np.abs(ours[:, None] - theirs).min(axis=1)
        far = 2 * distance > np.maximum(WIDEST_GAP_NM, WIDEST_GAP_BANDS * step)
        if far.any():
            return f"it has no usable band near {ours[far][0]:.0f} nm, which the model needs"
        return None

    def nearest(self, cube: Cube) -> np.ndarray:
        """For each of these bands, the stored band that lies nearest."""
        if self.wavelengths is None or cube.wavelengths is None:
            return np.arange(self.count)
        return np.abs(self.wavelengths[:, None] - cube.wavelengths).argmin(axis=1)

    def missing(self, cube: Cube) -> np.ndarray:
        """(band,): which of these bands the cube has no usable values for."""
        if not cube.unusable:
            return np.zeros(self.count, bool)
        return np.isin(self.nearest(cube), cube.unusable)

    def resampler(self, cube: Cube) -> np.ndarray:
        """(model band, stored band): linear interpolation, which skips unusable bands.

        A finer camera is also averaged over the width that it lacks, so none of its light is lost.
        """
        ours = self.axis
        use_numbers = self.wavelengths is None or cube.wavelengths is None
        stored = np.arange(1.0, cube.shape[0] + 1) if use_numbers else np.asarray(cube.wavelengths)
        bands = np.argsort(stored, kind="stable")
        bands = bands[~np.isin(bands, cube.unusable)]
        theirs = stored[bands]
        coarse, fine = self.widths, np.interp(ours, theirs, _spacing(theirs))
        width = np.where(coarse > 1.5 * fine, coarse - fine, 0)
        places = np.interp(
            ours[:, None] + width[:, None] * np.linspace(-0.5, 0.5, 9),
            theirs,
            np.arange(len(bands)),
        )
        below = places.astype(int)
        matrix = np.zeros((self.count, cube.shape[0]))
        for index, weight in ((below, 1 - (places - below)), (below + 1, places - below)):
            column = bands[np.minimum(index, len(bands) - 1)]
            np.add.at(matrix, (np.arange(self.count)[:, None], column), weight / places.shape[1])
        return matrix


def _spacing(centres: np.ndarray) -> np.ndarray:
    """Each band's distance to its nearer neighbour."""
    gaps = np.pad(np.diff(centres), 1, "edge") if len(centres) > 1 else np.zeros(2)
    return np.minimum(gaps[:-1], gaps[1:])
