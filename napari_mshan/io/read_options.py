"""What a user can say about files that do not say it themselves."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.cube import Cube

BAND_AXES = {"first": 0, "middle": 1, "last": 2, "0": 0, "1": 1, "2": 2, "-1": 2}
Wavelengths = str | PathLike[str] | Sequence[float] | np.ndarray


@dataclass(frozen=True, eq=False)
class ReadOptions:
    band_axis: int | str | None = None
    """For a bare array: 'first', 'middle' or 'last', or 0, 1 or 2."""
    wavelengths: Wavelengths | None = None
    """Nanometres: numbers, a file that lists them, or 'first:last' for even steps."""
    scale: float | str | None = None
    """The stored value of a transmittance of 1."""

    def axis(self, path: Path) -> int | None:
        if self.band_axis is None:
            return None
        if (axis := BAND_AXES.get(str(self.band_axis).lower())) is None:
            raise InputError(
                f"{path}: the band axis must be first, middle or last, not {self.band_axis!r}"
            )
        return axis

    def listed(self, path: Path, bands: int | None = None) -> np.ndarray | None:
        """The wavelengths given. 'first:last' needs `bands`."""
        given = self.wavelengths
        if isinstance(given, str) and (
            ends := re.fullmatch(r"\s*(\d+\.?\d*)\s*:\s*(\d+\.?\d*)\s*", given)
        ):
            return np.linspace(float(ends[1]), float(ends[2]), bands) if bands else None
        if isinstance(given, str | PathLike):
            return read_wavelengths(Path(given))
        return None if given is None else nanometres(np.asarray(given), path)

    def applied(self, cube: Cube) -> Cube:
        if (wavelengths := self.listed(cube.path, cube.shape[0])) is not None:
            if len(wavelengths) != cube.shape[0]:
                raise InputError(
                    f"{cube.path}: {len(wavelengths)} wavelengths are given for {cube.shape[0]} "
                    "bands"
                )
            cube = replace(cube, wavelengths=wavelengths)
        if self.scale is None:
            return cube
        return replace(cube, scale=positive(self.scale, "scale", cube.path))


def positive(value: float | str, name: str, path: Path) -> float:
    """A table's cell may have a decimal comma."""
    with suppress(ValueError):
        number = float(re.sub(r"^(0|\d+(?=,\d{1,2}$)),", r"\1.", str(value)))
        if 0 < number < math.inf:
            return number
    raise InputError(f"{path}: the {name} must be a positive number, not {value!r}")


def nanometres(values: np.ndarray, path: Path) -> np.ndarray:
    """Light of under 30 units is in micrometres."""
    if (
        values.dtype.kind not in "iuf"
        or not values.size
        or not (np.isfinite(values) & (values > 0)).all()
    ):
        raise InputError(f"{path}: every wavelength must be a positive number")
    return values.astype(float).ravel() * (1e3 if values.max() < 30 else 1)


def read_wavelengths(path: Path) -> np.ndarray:
    """From `.npy`, or from text with one number for each band after an optional title."""
    with naming_errors(path):
        try:
            if path.suffix.lower() == ".npy":
                return nanometres(np.load(path, mmap_mode="r", allow_pickle=False), path)
            text = re.sub(r"\A[^\d\n]*\n", "", path.read_text("utf-8-sig"))
            lines = text.split()
            commas = len(lines) > 1 and all(re.fullmatch(r"\d+(,\d+)?", line) for line in lines)
            items = (
                [line.replace(",", ".") for line in lines]
                if commas
                else re.findall(r"[^\s,;]+", text)
            )
            return nanometres(np.array(items, float), path)
        except InputError:
            raise
        except (ValueError, EOFError) as error:
            raise InputError(f"{path}: not a list of wavelengths ({error})") from error
