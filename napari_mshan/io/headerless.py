"""From a three-dimensional array with no header to a cube: which axis holds the bands."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_mshan.errors import InputError, MissingOption
from napari_mshan.io.cube import MAX_BANDS, PICTURE_BANDS, Cube
from napari_mshan.io.read_options import ReadOptions, read_wavelengths
from napari_mshan.io.unpacked import check_unpacked_size, unpacked

SIDECARS = ("wavelengths.txt", "wavelengths.csv", "wavelengths.npy")


class NotACube(InputError):
    """The file is sound but holds something else, such as a mask."""


def check_axes(path: Path, shape: tuple[int, ...]) -> None:
    """Fewer than three axes make a mask or a list. More may hide a cube, which is a fault."""
    if len(shape) != 3:
        error = NotACube if len(shape) < 3 else InputError
        raise error(f"{path}: a cube has three axes, and this array is {shape}")


@contextmanager
def decoding(path: Path, kind: str) -> Iterator[None]:
    """Each format's library has its own ways to fail on a damaged file; all become one message."""
    try:
        yield
    except InputError, FileNotFoundError, PermissionError:
        raise
    except Exception as error:
        raise InputError(f"{path}: not a readable {kind} file ({error})") from error


@dataclass(frozen=True)
class HeaderlessArray:
    """An array in a file, not yet read."""

    path: Path
    kind: str
    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], np.ndarray]
    mapped: bool = False
    """Whether `load` only maps the file."""
    band_axis: int | None = None
    wavelengths: np.ndarray | None = None
    pixel_size: float | None = None
    volume: bool = False
    """Whether the file calls its third axis depth or time."""

    def values(self) -> np.ndarray:
        with decoding(self.path, self.kind):
            return np.asarray(
                self.load() if self.mapped else unpacked(self.path, self.load)
            ).reshape(self.shape)

    def cube(self, read_options: ReadOptions) -> Cube:
        path, files, wavelengths = self.path, [self.path], self.wavelengths
        if self.dtype.kind not in "iuf" or self.dtype.itemsize > 8 or not all(self.shape):
            raise InputError(
                f"{path}: a cube holds real numbers, and this is {self.shape} of {self.dtype}"
            )
        if not self.mapped:
            check_unpacked_size(path, math.prod(self.shape) * self.dtype.itemsize)
        if read_options.wavelengths is not None:
            wavelengths = read_options.listed(path)
        elif wavelengths is None and min(self.shape) > PICTURE_BANDS:
            files += [sidecar for name in SIDECARS if (sidecar := path.with_name(name)).exists()][
                :1
            ]
            wavelengths = read_wavelengths(files[1]) if len(files) > 1 else None
        axis = read_options.axis(path)
        axis = self._find_axis(wavelengths) if axis is None else axis
        bands, *sides = self.shape[axis], *(n for i, n in enumerate(self.shape) if i != axis)
        if wavelengths is not None and len(wavelengths) != bands:
            raise InputError(f"{path}: {len(wavelengths)} wavelengths are given for {bands} bands")
        if bands > MAX_BANDS:
            raise InputError(f"{path}: {bands} bands is past the limit of {MAX_BANDS}")
        return Cube(
            files=tuple(files),
            name=path.stem.removesuffix(".ome"),
            shape=(bands, sides[0], sides[1]),
            dtype=self.dtype,
            read=lambda: np.moveaxis(self.values(), axis, 0),
            wavelengths=wavelengths,
            scale=255 if bands <= PICTURE_BANDS and self.dtype == np.uint8 else None,
            pixel_size=self.pixel_size,
        )

    def _find_axis(self, wavelengths: np.ndarray | None) -> int:
        shape = self.shape
        if wavelengths is not None:
            fitting = [axis for axis in range(3) if shape[axis] == len(wavelengths)]
            if not fitting:
                raise InputError(
                    f"{self.path}: {len(wavelengths)} wavelengths fit no axis of {shape}"
                )
            if len(fitting) == 1:
                return fitting[0]
        if self.band_axis is not None:
            return self.band_axis
        if wavelengths is None:
            square = [end for end in (0, 2) if shape[1] == shape[2 - end] != shape[end]]
            thin = [end for end in (0, 2) if 2 * shape[end] <= min(shape[1], shape[2 - end])]
            suggested = {*square, *thin}
            if len(suggested) == 1 and not self._contradicted(*suggested):
                return suggested.pop()
        raise MissingOption(
            f"{self.path}: it is not clear which axis of {shape} holds the bands. Give the band "
            "axis (first, middle or last), or put a wavelengths.txt beside the file"
        )

    def _contradicted(self, axis: int) -> bool:
        """Spectra are mixtures of a few shapes, so the band axis is the one of least rank."""
        if min(self.shape) < 8:
            return False
        block = np.nan_to_num(
            self.values()[tuple(np.s_[:: max(1, n // 16)] for n in self.shape)].astype(float),
            posinf=0,
            neginf=0,
        )
        rests = []
        for candidate in range(3):
            lines = np.moveaxis(block, candidate, 0).reshape(block.shape[candidate], -1)
            rests.append(np.linalg.norm(np.linalg.svd(lines, compute_uv=False)[3:]))
        return bool(rests[axis] > 1.5 * min(rests) + 1e-6 * np.linalg.norm(block))
