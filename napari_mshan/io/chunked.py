"""A large compressed cube, each chunk of which is decoded when it is first needed."""

import math
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from napari_mshan.errors import InputError, decoding
from napari_mshan.io.writing import require_space

MAX_CHUNKED_BYTES, MAX_CHUNK_BYTES = 64 * 2**30, 2**30
LEAST_READ_BYTES = 2**20
"""Smaller chunks are read together."""


class Chunks(NamedTuple):
    shape: tuple[int, ...]
    opening: Callable[[], AbstractContextManager[Any]]
    """Gives an array that slices can read."""


@dataclass(frozen=True)
class Stack:
    """Bands that are each read whole."""

    planes: Sequence[Callable[[], np.ndarray]]

    def __getitem__(self, box: tuple[slice, ...]) -> np.ndarray:
        return np.stack([read()[box[1:]] for read in self.planes[box[0]]])


@dataclass(frozen=True)
class Squeezed:
    """An array without its axes of length 1."""

    array: Any

    def __getitem__(self, box: tuple[slice, ...]) -> np.ndarray:
        sides = iter(box)
        return self.array[tuple(next(sides, slice(None)) if n > 1 else 0 for n in self.array.shape)]


def check_chunks(path: Path, shape: tuple[int, ...], chunk: tuple[int, ...], itemsize: int) -> None:
    for sides, limit, what in (
        (shape, MAX_CHUNKED_BYTES, "it"),
        (chunk, MAX_CHUNK_BYTES, "a chunk"),
    ):
        if (size := math.prod(sides) * itemsize) > limit:
            raise InputError(
                f"{path}: {what} unpacks to {size:,} bytes, past the limit of {limit >> 30} GiB; "
                "save it in parts or in smaller chunks, or uncompressed as ENVI"
            )


class ChunkedArray(NDArrayOperatorsMixin):
    """(band, y, x). Decoded chunks are kept in an unnamed, sparse temporary file.

    Indexing decodes the chunks that it touches. Anything else decodes all, and acts on that array.
    """

    def __init__(
        self, path: Path, shape: tuple[int, ...], dtype: np.dtype, chunks: Chunks, band_axis: int
    ) -> None:
        self._path, self._opening, self._lock = path, chunks.opening, threading.Lock()
        self._order = [band_axis, *(axis for axis in range(3) if axis != band_axis)]
        self._sides = list(chunks.shape)
        for axis in reversed(self._order):
            size = math.prod(self._sides) * dtype.itemsize
            wanted = self._sides[axis] * max(1, LEAST_READ_BYTES // size)
            self._sides[axis] = min(shape[axis], wanted)
        with tempfile.TemporaryFile() as file:
            file.truncate(math.prod(shape) * dtype.itemsize)
            self._stored = np.asarray(np.memmap(file, dtype, "r+", 0, shape))
        self._decoded = np.zeros(
            [-(-n // s) for n, s in zip(shape, self._sides, strict=True)], bool
        )
        self._values = self._stored.transpose(self._order)
        self._values.setflags(write=False)
        self.shape, self.dtype, self.ndim, self.size = (
            self._values.shape,
            dtype,
            3,
            math.prod(shape),
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        keys = [k for k in (key if isinstance(key, tuple) else (key,)) if k is not None]
        if any(k is ... or (np.ndim(k) > 1 and np.asarray(k).dtype == bool) for k in keys):
            keys = []
        wanted: list[list[int]] = [[], [], []]
        for axis, side, index in zip(
            self._order, self.shape, [*keys, *[np.s_[:]] * 3], strict=False
        ):
            wanted[axis] = np.unique(np.arange(side)[index] // self._sides[axis]).tolist()
        self._decode([place for place in product(*wanted) if not self._decoded[place]])
        return self._values[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = (value[:] if isinstance(value, ChunkedArray) else value for value in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[:], name)

    def _decode(self, places: list[tuple[int, ...]]) -> None:
        if not places:
            return
        needed = len(places) * math.prod(self._sides) * self.dtype.itemsize
        require_space(Path(tempfile.gettempdir()), needed, f"unpacking {self._path.name}")
        with self._lock, decoding(self._path, "compressed"), self._opening() as source:
            for place in (place for place in places if not self._decoded[place]):
                box = tuple(
                    slice(i * n, i * n + n) for i, n in zip(place, self._sides, strict=True)
                )
                self._stored[box] = source[box]
                self._decoded[place] = True
