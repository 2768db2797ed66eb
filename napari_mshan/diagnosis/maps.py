"""Coarse grids, enlarged to a field's pixels on access."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import overload

import numpy as np

from napari_mshan.io.bag import BagTiles
from napari_mshan.io.slide import Slide
from napari_mshan.io.tiles import TILE, ScanTiles
from napari_mshan.spectra.lazy_image import LazyImage, pasted

SCAN_CELL = 32
"""A scan's maps keep one value for a square of about this many pixels of a tile."""


@dataclass(frozen=True, eq=False)
class Grid:
    """One value for each square of `step` pixels, over the part of a field that was read."""

    values: np.ndarray
    step: float
    window: tuple[range, range]
    shape: tuple[int, int]
    """(y, x) of the field."""

    def enlarged(self, rows: range | None = None, columns: range | None = None) -> np.ndarray:
        """(y, x) float32, interpolated between the cells' centres; 0 where nothing was read."""
        values = self.values
        for axis, wanted in ((1, columns), (0, rows)):
            read, last = self.window[axis], values.shape[axis] - 1
            pixels = np.asarray(range(self.shape[axis]) if wanted is None else wanted) - read.start
            place = np.clip((pixels + 0.5) / self.step - 0.5, 0, last)
            below, inside = place.astype(int), (pixels >= 0) & (pixels < len(read))
            low, high = values.take(below, axis), values.take(np.minimum(below + 1, last), axis)
            for side, share in ((low, 1 - place + below), (high, place - below)):
                side *= np.expand_dims((share * inside).astype(np.float32), 1 - axis)
            values = np.add(low, high, out=low)
        return values

    @property
    def edges(self) -> list[np.ndarray]:
        """Of the cells, in the field's pixels: along y, then along x."""
        return [
            np.minimum(read.start + self.step * np.arange(count + 1), read.stop)
            for read, count in zip(self.window, self.values.shape, strict=True)
        ]

    def cells_under(self, mask: np.ndarray) -> np.ndarray:
        """Which cells hold any pixel of a (y, x) mask of the field."""
        mask = mask[tuple(np.s_[read.start : read.stop] for read in self.window)]
        for axis in (0, 1):
            starts = np.arange(0, mask.shape[axis], self.step).astype(int)
            mask = np.logical_or.reduceat(mask, starts, axis)
        return mask


class FieldMaps(Sequence[np.ndarray]):
    """One (y, x) map for each field."""

    def __init__(self, slide: Slide, grids: Sequence[Grid]) -> None:
        self.slide, self.grids = slide, grids

    def __len__(self) -> int:
        return len(self.grids)

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, index: slice) -> list[np.ndarray]: ...
    def __getitem__(self, index: int | slice) -> np.ndarray | list[np.ndarray]:
        if isinstance(index, slice):
            return [grid.enlarged() for grid in self.grids[index]]
        return self.grids[index].enlarged()

    @cached_property
    def placed(self) -> list[tuple[tuple[int, int], Grid]]:
        """Grids in the slide's pixels, with their corners. A scan's tiles join into one."""
        fields = self.slide.fields
        if isinstance(fields, ScanTiles):
            return [((0, 0), _joined(fields, self.grids))]
        if isinstance(fields, BagTiles):
            bag, values = fields.scan, np.array([grid.values.item() for grid in self.grids])
            window = (range(bag.shape[0]), range(bag.shape[1]))
            return [((0, 0), Grid(bag.painted(values, 0), bag.overview_step, window, bag.shape))]
        return [(field.origin, grid) for field, grid in zip(fields, self.grids, strict=True)]

    @property
    def image(self) -> LazyImage:
        """The whole slide's map, (y, x), with 0 between the fields."""
        patches = [(corner, grid.shape, grid.enlarged) for corner, grid in self.placed]
        return LazyImage.of(
            self.slide.shape, lambda rows, columns: pasted(patches, rows, columns, 0)
        )


def map_step(slide: Slide, finest: int) -> int:
    """The pixels a side of a grid's cell, for a model whose own cells are `finest`."""
    return finest * max(1, SCAN_CELL // finest) if slide.scan else finest


def _joined(tiles: ScanTiles, grids: Sequence[Grid]) -> Grid:
    """Glass is 0, which no hotspot includes."""
    first, cells = grids[0], TILE // SCAN_CELL
    values = np.stack([grid.values for grid in grids])
    for axis, read in enumerate(first.window, 1):
        centres = np.arange(SCAN_CELL // 2, TILE, SCAN_CELL) - read.start
        inside = np.expand_dims((centres >= 0) & (centres < len(read)), 2 - axis)
        values = values.take((centres // first.step).astype(int), axis, mode="clip") * inside
    height, width = tiles.scan.shape
    rows, columns = -(-height // tiles.span), -(-width // tiles.span)
    canvas = np.zeros((rows, cells, columns, cells), np.float32)
    canvas[tiles.places[:, 0], :, tiles.places[:, 1]] = values
    window = (range(height), range(width))
    return Grid(canvas.reshape(rows * cells, -1), tiles.span / cells, window, (height, width))
