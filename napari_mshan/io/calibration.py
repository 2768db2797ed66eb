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
    stated = ["the stated gains and offsets"] * bool(cube.gains)
    if (ratio := exposure_ratio(cube)) != 1:
        stated.append(f"an exposure {ratio:g} times the white's")
    if cube.ignore_value is not None:
        stated.append(f"{cube.ignore_value:g} as missing")
    after = f", with {' and '.join(stated)}" * bool(stated)
    if quantity(cube) == "counts":
        return (
            "raw counts, with no white reference" + "".join(f", less {a}" for a in applied) + after
        )
    source = f"from {' and '.join(applied)}" if applied else "as stored"
    return f"transmittance, {source}{after}"


def exposure_ratio(cube: Cube) -> float:
    """How much longer than its white a cube of raw counts was exposed."""
    white = cube.white
    if not (white and white.exposure and cube.exposure) or cube.gains or cube.unit:
        return 1
    return cube.exposure.time / white.exposure.time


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
        if reference.gains:
            slope, intercept = reference.gains.of(bands)
            values = values * slope + intercept
        return (
            values / np.float32(reference.unit * stored) if reference.unit and cube.unit else values
        )

    gain: np.ndarray | float = stored
    offset = level(cube.dark) if cube.dark else None
    if cube.white:
        span = level(cube.white) if offset is None else level(cube.white) - offset
        gain = np.divide(
            1 / exposure_ratio(cube), span, out=np.full_like(span, np.nan), where=span > 0
        )
    if not cube.gains:
        return gain, offset
    slope, intercept = cube.gains.of(bands)
    slope = np.where(slope == 0, np.float32("nan"), slope)
    return gain * slope, (-intercept if offset is None else offset - intercept) / slope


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
