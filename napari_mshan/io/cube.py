"""One field: where its values are, and what they mean."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_mshan.errors import naming_errors

MAX_BANDS = 4096
PICTURE_BANDS = 4
"""A cube with no more bands than this is a grey or colour picture."""
SIMULATED = "Simulated tissue"
"""A cube whose description holds these words is reported as simulated."""


class Modality(StrEnum):
    SPECTRAL = "spectral"
    PICTURE = "picture"
    """Grey or colour: a patch, or a tile of a scan."""
    FEATURES = "features"
    """A tile of a feature bag."""


class Gains(NamedTuple):
    """For each band, what the file says that a value is: `stored * gain + offset`."""

    gain: tuple[float, ...]
    offset: tuple[float, ...]

    def of(self, bands: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Each (band, 1, 1)."""
        gain, offset = (np.array(terms[bands], np.float32).reshape(-1, 1, 1) for terms in self)
        return gain, offset


class Exposure(NamedTuple):
    time: float
    unit: str
    """'ms', or else the key that stated it."""
    gain: str = ""
    """The amplifier's, as stated: cameras give it in several units."""


@dataclass(frozen=True, eq=False)
class Cube:
    """A cube on disk. Per-band arrays are in the stored order of the bands."""

    files: tuple[Path, ...] = field(repr=False)
    """Any header, then the data."""
    name: str
    shape: tuple[int, int, int]
    """(band, y, x)."""
    dtype: np.dtype
    read: Callable[[], np.ndarray] = field(repr=False)
    wavelengths: np.ndarray | None = field(default=None, repr=False)
    """Nanometres."""
    bad_bands: tuple[int, ...] = ()
    scale: float | None = None
    """The stored value of a transmittance of 1, where the file states it."""
    ignore_value: float | None = None
    pixel_size: float | None = None
    """Micrometres."""
    simulated: bool = False
    white: Cube | None = field(default=None, repr=False)
    dark: Cube | None = field(default=None, repr=False)
    raw: Cube | None = field(default=None, repr=False)
    """The camera's counts, where this cube is their calibrated twin."""
    origin: tuple[int, int] = (0, 0)
    """(y, x) of the top left pixel in its slide's mosaic, or in its scan."""
    zoom: float = 1.0
    """How many of a scan's pixels one of this tile's spans."""
    gains: Gains | None = field(default=None, repr=False)
    exposure: Exposure | None = None
    """Of raw counts."""
    skipped: tuple[str, ...] = ()
    """The other images in its file."""
    encoder: str | None = None
    """Where the values are features: the encoder that made them, or '' if it is not named."""

    @property
    def modality(self) -> Modality:
        """Decided here, and nowhere else."""
        if self.encoder is not None:
            return Modality.FEATURES
        picture = self.shape[0] <= PICTURE_BANDS and self.wavelengths is None
        return Modality.PICTURE if picture else Modality.SPECTRAL

    @property
    def extent(self) -> tuple[int, int]:
        """(y, x) of what it covers in its slide."""
        return round(self.shape[1] * self.zoom), round(self.shape[2] * self.zoom)

    @property
    def box(self) -> tuple[slice, slice]:
        """Indexes that part of its slide."""
        (top, left), (height, width) = self.origin, self.extent
        return np.s_[top : top + height, left : left + width]

    def centres(
        self, step: int = 1, window: tuple[range, range] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The y and the x, in its slide, of the middle of each run of `step` pixels."""
        rows, columns = (
            start + self.zoom * np.minimum(np.array(span[::step]) + step / 2, span.stop - 0.5)
            for start, span in zip(self.origin, window or map(range, self.shape[1:]), strict=True)
        )
        return rows, columns

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        """Its left, top, right and bottom in its slide."""
        (top, left), (height, width) = self.origin, self.extent
        return left, top, left + width, top + height

    @property
    def path(self) -> Path:
        """Its name stands in for that of an array in memory."""
        return self.files[0] if self.files else Path(self.name)

    @property
    def data(self) -> np.ndarray:
        """The stored values, (band, y, x).

        Each access maps the file anew, so a cohort's thousands of cubes hold no file open.
        """
        with naming_errors(self.path):
            return self.read()

    def calibrated(self) -> np.ndarray:
        """(band, y, x) float32 transmittance, or counts without a white; NaN where missing."""
        from napari_mshan.io.calibration import calibrated

        return calibrated(self)

    @cached_property
    def bands(self) -> np.ndarray:
        """The indices of the usable bands, in wavelength order."""
        order = np.arange(self.shape[0])
        if self.wavelengths is not None:
            order = np.argsort(self.wavelengths, kind="stable")
        return order[~np.isin(order, self.bad_bands)]

    @cached_property
    def unusable(self) -> tuple[int, ...]:
        """The bands that are marked bad, or that are constant or missing while others vary."""
        if self.modality is not Modality.SPECTRAL or self.shape[0] <= PICTURE_BANDS:
            return self.bad_bands
        values = self.sample()
        dead = ~(np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1))
        dead[list(self.bad_bands)] = True
        return self.bad_bands if (~dead).sum() < 2 else tuple(np.flatnonzero(dead).tolist())

    def lattice(self, rows: int = 8, columns: int = 32) -> tuple[slice, slice]:
        """Index (y, x) of about `rows` by `columns` evenly spread pixels."""
        down, across = max(1, self.shape[1] // rows), max(1, self.shape[2] // columns)
        return np.s_[down // 2 :: down, across // 2 :: across]

    def sample(self) -> np.ndarray:
        """The stored values on the default lattice, (band, pixel), NaN where missing."""
        values = self.data[:, *self.lattice()].reshape(self.shape[0], -1).astype(np.float64)
        values[~np.isfinite(values) | (values == self.ignore_value)] = np.nan
        return values

    @cached_property
    def unit(self) -> float | None:
        """The value of a transmittance of 1, after any gains; None for counts and radiance."""
        if self.scale or not (self.dtype.kind == "f" or self.gains):
            return self.scale
        values = self.sample()
        if self.gains:
            gain, offset = (terms[:, 0] for terms in self.gains.of())
            values = values * gain + offset
        values = values[self.bands]
        over, known = (values > 2).sum(axis=1), np.isfinite(values).sum(axis=1)
        # A few bands may be hot, or divided by almost no light.
        spared = max(1, len(values) // 10) * (self.modality is Modality.SPECTRAL)
        kept = np.argsort(over)[: max(1, len(values) - spared)]
        return 1.0 if over[kept].sum() <= 0.02 * known[kept].sum() else None

    @cached_property
    def fingerprint(self) -> str:
        """A digest of sampled values, which survives copying, renaming and re-interleaving."""
        order = slice(None) if self.wavelengths is None else np.argsort(self.wavelengths)
        values = np.ascontiguousarray(self.sample()[order])
        return hashlib.blake2b(values.tobytes(), digest_size=8).hexdigest()


def spread[T](fields: Sequence[T], most: int) -> Sequence[T]:
    """At most so many of the fields, evenly spread."""
    return fields[:: max(1, -(-len(fields) // most))]
