"""A picture of a whole slide, of which only the part that is asked for is ever computed."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

Patch = tuple[tuple[int, int], tuple[int, ...], Callable[[range, range], np.ndarray]]
"""A corner, a size, and a function from rows and columns within the patch to their values."""


@dataclass(frozen=True, eq=False)
class LazyImage:
    """Indexing gives another image, and `np.asarray` computes it."""

    read: Callable[..., np.ndarray]
    """From a range along each axis to the values there."""
    axes: tuple[range | int, ...]
    dtype: np.dtype

    @classmethod
    def of(
        cls, shape: tuple[int, ...], read: Callable[..., np.ndarray], dtype: type = np.float32
    ) -> LazyImage:
        return cls(read, tuple(map(range, shape)), np.dtype(dtype))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self.axes if isinstance(axis, range))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        keys = list(index) if isinstance(index, tuple) else [index]
        if keys and keys[0] is ...:
            keys[:1] = [slice(None)] * (self.ndim - len(keys) + 1)
        axes = [
            axis[keys.pop(0)] if keys and isinstance(axis, range) else axis for axis in self.axes
        ]
        part = replace(self, axes=tuple(axes))
        return part if part.ndim else np.asarray(part)[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if not self.size:
            return np.zeros(self.shape, dtype or self.dtype)
        ranges = (axis if isinstance(axis, range) else range(axis, axis + 1) for axis in self.axes)
        return np.asarray(self.read(*ranges).reshape(self.shape), dtype)


def every(step: int) -> slice:
    """The middle pixel of each run of `step`."""
    return np.s_[step // 2 :: step]


def as_slice(pixels: range) -> slice:
    return slice(pixels.start, pixels.stop if pixels.stop >= 0 else None, pixels.step)


def shrunk(image: LazyImage, longest: int) -> np.ndarray:
    """A (y, x, ...) image's pixels, thinned until no side is over `longest`."""
    step = min(-(-max(image.shape[:2]) // longest), min(image.shape[:2]))
    return np.asarray(image[every(step), every(step)])


def pasted(
    patches: Iterable[Patch], rows: range, columns: range, fill: float, dtype: Any = np.float32
) -> np.ndarray:
    """(y, x): what the patches hold at some rows and columns of the slide."""
    canvas = np.full((len(rows), len(columns)), fill, dtype)
    for (top, left), (height, width), read in patches:
        down, own_rows = _overlap(rows, top, height)
        across, own_columns = _overlap(columns, left, width)
        if own_rows and own_columns:
            canvas[down, across] = read(own_rows, own_columns)
    return canvas


def _overlap(wanted: range, start: int, length: int) -> tuple[slice, range]:
    """Which of the wanted pixels lie in a patch, and where in it."""
    inside = np.s_[bisect_left(wanted, start) : bisect_left(wanted, start + length)]
    indices = wanted[inside]
    return inside, range(indices.start - start, indices.stop - start, indices.step)
