"""From stored values to transmittance: `(raw - dark) / (white - dark)`, applied exactly once."""

from functools import lru_cache
from typing import Literal

import numpy as np

from napari_mshan.io.cube import Cube

Quantity = Literal["transmittance", "counts"]
ALL = slice(None)


def quantity(cube: Cube) -> Quantity:
    """What the cube's calibrated values are. Without a white they are never transmittance."""
    return "transmittance" if cube.white or cube.unit else "counts"


def describe_calibration(cube: Cube) -> str:
    applied = [
        f"{role} reference {reference.path.name}"
        for role, reference in (("white", cube.white), ("dark", cube.dark))
        if reference
    ]
    if quantity(cube) == "counts":
        return "raw counts, with no white reference" + "".join(f", less {a}" for a in applied)
    return f"transmittance, from {' and '.join(applied)}" if applied else "transmittance, as stored"


def gain_and_offset(
    cube: Cube, bands: slice = ALL, rows: slice | np.ndarray = ALL, columns: slice = ALL
) -> tuple[np.ndarray | float, np.ndarray | None]:
    """The terms of `(stored - offset) * gain` for a block; they broadcast to (band, y, x).

    The gain is NaN where the white is no brighter than the dark, as at a dead pixel.
    """
    stored = 1 / (cube.unit or 1)

    def level(reference: Cube) -> np.ndarray:
        if reference.shape == cube.shape:
            values = _stored(reference, bands, rows, columns)
        else:
            values = _mean_line(reference)[bands, :, columns]
        return (
            values / np.float32(reference.unit * stored) if reference.unit and cube.unit else values
        )

    offset = level(cube.dark) if cube.dark else None
    if not cube.white:
        return stored, offset
    span = level(cube.white) if offset is None else level(cube.white) - offset
    return np.divide(1, span, out=np.full_like(span, np.nan), where=span > 0), offset


def calibrated(
    cube: Cube, bands: slice = ALL, rows: slice = ALL, columns: slice = ALL
) -> np.ndarray:
    """A block of calibrated values, (band, y, x) float32, with NaN where a value is missing."""
    gain, offset = gain_and_offset(cube, bands, rows, columns)
    values = _stored(cube, bands, rows, columns)
    if offset is not None:
        values -= offset
    values *= gain
    return values


def _stored(cube: Cube, bands: slice, rows: slice | np.ndarray, columns: slice) -> np.ndarray:
    stored = cube.data[bands, rows, columns]
    values = stored.astype(np.float32)
    if cube.dtype.kind == "f":
        values[np.isinf(values)] = np.nan
    if cube.ignore_value is not None:
        values[stored == cube.ignore_value] = np.nan
    return values


@lru_cache(maxsize=8)
def _mean_line(reference: Cube) -> np.ndarray:
    """A push-broom reference of any length, averaged to one line, (band, 1, x)."""
    lines = (_stored(reference, np.s_[b : b + 1], ALL, ALL) for b in range(reference.shape[0]))
    return np.concatenate([line.mean(axis=1, keepdims=True) for line in lines])
