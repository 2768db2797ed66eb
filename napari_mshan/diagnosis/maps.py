"""Coarse grids, enlarged to a field's pixels on access."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np


@dataclass(frozen=True, eq=False)
class Grid:
    """One value for each square of `step` pixels, over the part of a field that was read."""

    values: np.ndarray
    step: int
    window: tuple[range, range]
    shape: tuple[int, int]
    """(y, x) of the field."""

    def enlarged(self) -> np.ndarray:
        """(y, x) float32, interpolated between the cells' centres; 0 where nothing was read."""
        values = self.values.astype(np.float32)
        for axis in (1, 0):
            last = values.shape[axis] - 1
            place = np.clip((np.arange(len(self.window[axis])) + 0.5) / self.step - 0.5, 0, last)
            below = place.astype(int)
            low, high = values.take(below, axis), values.take(np.minimum(below + 1, last), axis)
            values = low + (high - low) * np.expand_dims(
                (place - below).astype(np.float32), 1 - axis
            )
        margins = [
            (read.start, side - read.stop)
            for read, side in zip(self.window, self.shape, strict=True)
        ]
        return np.pad(values, margins)

    def cells_under(self, mask: np.ndarray) -> np.ndarray:
        """Which cells hold any pixel of a (y, x) mask of the field."""
        mask = mask[tuple(np.s_[read.start : read.stop] for read in self.window)]
        for axis in (0, 1):
            mask = np.logical_or.reduceat(mask, np.arange(0, mask.shape[axis], self.step), axis)
        return mask


class FieldMaps(Sequence[np.ndarray]):
    """One (y, x) map for each field."""

    def __init__(self, grids: Sequence[Grid]) -> None:
        self.grids = grids

    def __len__(self) -> int:
        return len(self.grids)

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, index: slice) -> "FieldMaps": ...
    def __getitem__(self, index: int | slice) -> "np.ndarray | FieldMaps":
        return (
            FieldMaps(self.grids[index])
            if isinstance(index, slice)
            else self.grids[index].enlarged()
        )
