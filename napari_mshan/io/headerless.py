"""From an array with no header to a cube: which axis holds the bands."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.errors import InputError, MissingOption, decoding
from napari_mshan.io.chunked import ChunkedArray, Chunks, check_chunks
from napari_mshan.io.cube import MAX_BANDS, PICTURE_BANDS, Cube
from napari_mshan.io.read_options import ReadOptions, read_wavelengths
from napari_mshan.io.stated import as_stored, from_attributes
from napari_mshan.io.unpacked import check_unpacked_size, remembered, unpacked

SIDECARS = ("wavelengths.txt", "wavelengths.csv", "wavelengths.npy")
WHOLE_BYTES = 128 * 2**20
"""A smaller cube is decoded whole, which is faster than by the chunk."""


class NotACube(InputError):
    """The file is sound but holds something else, such as a mask."""


def check_axes(path: Path, shape: tuple[int, ...]) -> None:
    """Fewer than three axes make a mask or a list. More may hide a cube, which is a fault."""
    if len(shape) != 3:
        error = NotACube if len(shape) < 3 else InputError
        raise error(f"{path}: a cube has three axes, and this array is {shape}")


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
    simulated: bool = False
    chunks: Chunks | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    skipped: tuple[str, ...] = ()
    """The file's other images."""
    files: tuple[Path, ...] = ()
    """Its sources besides `path`."""

    def values(self, band_axis: int = 0) -> Any:
        """With the bands first."""
        with decoding(self.path, self.kind):
            if chunks := self._by_chunk:
                make = partial(ChunkedArray, self.path, self.shape, self.dtype, chunks, band_axis)
                return remembered(self.path, make, hash((band_axis, self._versions)))
            values = self.load() if self.mapped else unpacked(self.path, self.load, self._versions)
            return np.moveaxis(np.asarray(values).reshape(self.shape), band_axis, 0)

    @property
    def _by_chunk(self) -> Chunks | None:
        large = math.prod(self.shape) * self.dtype.itemsize > WHOLE_BYTES
        return self.chunks if large and not self.mapped else None

    @property
    def _versions(self) -> int:
        return hash(tuple((file, file.stat().st_mtime_ns) for file in self.files))

    def cube(self, read_options: ReadOptions, *, sidecars: bool = True) -> Cube:
        path, files, wavelengths = self.path, [self.path, *self.files], self.wavelengths
        check_axes(path, self.shape)
        if self.dtype.kind not in "iuf" or self.dtype.itemsize > 8 or not all(self.shape):
            raise InputError(
                f"{path}: a cube holds real numbers, and this is {self.shape} of {self.dtype}"
            )
        if chunks := self._by_chunk:
            check_chunks(path, self.shape, chunks.shape, self.dtype.itemsize)
        elif not self.mapped:
            check_unpacked_size(path, math.prod(self.shape) * self.dtype.itemsize)
        if read_options.wavelengths is not None:
            wavelengths = read_options.listed(path)
        elif sidecars and wavelengths is None and min(self.shape) > PICTURE_BANDS:
            beside = list(filter(Path.exists, map(path.with_name, SIDECARS)))[:1]
            files, wavelengths = files + beside, next(map(read_wavelengths, beside), None)
        axis = read_options.axis(path)
        axis = self._find_axis(wavelengths) if axis is None else axis
        bands, *sides = self.shape[axis], *(n for i, n in enumerate(self.shape) if i != axis)
        if wavelengths is not None and len(wavelengths) != bands:
            raise InputError(f"{path}: {len(wavelengths)} wavelengths are given for {bands} bands")
        if bands > MAX_BANDS:
            raise InputError(f"{path}: {bands} bands is past the limit of {MAX_BANDS}")
        stated = from_attributes(path, self.attributes, bands)
        picture = bands <= PICTURE_BANDS and self.dtype == np.uint8 and not stated["gains"]
        return Cube(
            files=tuple(files),
            name=path.stem.removesuffix(".ome"),
            shape=(bands, sides[0], sides[1]),
            dtype=self.dtype,
            read=partial(self.values, axis),
            wavelengths=wavelengths,
            scale=stated["scale"] or (255 if picture else None),
            gains=stated["gains"],
            ignore_value=as_stored(stated["ignore_value"], self.dtype),
            exposure=stated["exposure"],
            skipped=self.skipped,
            simulated=self.simulated,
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
