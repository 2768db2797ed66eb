"""The interface of a scan's reader, and one for levels that are chunked arrays."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from napari_mshan.errors import InputError, decoding
from napari_mshan.io.chunked import check_chunks

BLOCK_SIDE, CACHED_BYTES = 512, 192 * 2**20
COLOUR_NAMES = ("r", "g", "b"), ("red", "green", "blue")


class Layout(NamedTuple):
    shape: tuple[int, int]
    levels: tuple[float, ...]
    """How many of the finest level's pixels each level's spans."""
    pixel_sizes: tuple[float, float] | None
    """Micrometres across and down."""
    bounds: tuple[int, int, int, int] | None = None
    """The top, left, height and width of what was scanned, where the file states them."""


class Pyramid(Protocol):
    @property
    def layout(self) -> Layout: ...

    def read(self, place: tuple[int, int], level: int, size: tuple[int, int]) -> Any:
        """A Pillow RGB image, white beyond the scan. `place` is (x, y) on the finest level."""


@dataclass(frozen=True, eq=False)
class Level:
    array: Any
    axes: str
    """'Y', 'X', 'C' for the colours, and other letters for axes of length 1."""
    chunks: Sequence[int]

    @property
    def shape(self) -> tuple[int, int]:
        height, width = (self.array.shape[self.axes.index(axis)] for axis in "YX")
        return height, width

    @property
    def block(self) -> list[int]:
        """(y, x) of the whole chunks that are read together."""
        sides = (self.chunks[self.axes.index(axis)] for axis in "YX")
        return [side * max(1, BLOCK_SIDE // side) for side in sides]

    def read(self, rows: slice, columns: slice) -> np.ndarray:
        """(y, x, channel)."""
        keys = {"Y": rows, "X": columns, "C": slice(None)}
        values = np.asarray(self.array[tuple(keys.get(axis, 0) for axis in self.axes)])
        kept = [axis for axis in self.axes if axis in keys]
        return np.atleast_3d(values.transpose([kept.index(a) for a in "YXC" if a in kept]))


class ArrayPyramid:
    """Decoded blocks are kept for a while, since neighbouring tiles share them."""

    def __init__(
        self,
        path: Path,
        levels: Sequence[Level],
        pixel_sizes: tuple[float, float] | None,
        channels: Sequence[str] = (),
        colours: str | np.ndarray = "RGB",
    ) -> None:
        """`colours` is 'RGB', 'YCbCr', or a palette, (entry, 3)."""
        self._path, self._levels, self._colours = path, levels, colours
        names = [name.strip().lower() for name in channels]
        named = next((wanted for wanted in COLOUR_NAMES if set(wanted) <= set(names)), None)
        self._order = [names.index(name) for name in named] if named else [0, 1, 2]
        for level in levels:
            check_chunks(path, (), (*level.block, 3), level.array.dtype.itemsize)
        shape = levels[0].shape
        steps = tuple(float(np.mean(np.divide(shape, level.shape))) for level in levels)
        if list(steps) != sorted(steps):
            raise InputError(f"{path}: its levels must be listed from the finest to the coarsest")
        self.layout = Layout(shape, steps, pixel_sizes)
        block = 3 * max(math.prod(level.block) for level in levels)
        self._block = lru_cache(max(1, CACHED_BYTES // block))(self._decode)

    def read(self, place: tuple[int, int], level: int, size: tuple[int, int]) -> Any:
        from PIL import Image

        (height, width), (down, across) = self._levels[level].shape, self._levels[level].block
        left, top = (round(start / self.layout.levels[level]) for start in place)
        canvas = np.full((size[1], size[0], 3), 255, np.uint8)
        rows = range(max(top, 0) // down * down, min(top + size[1], height), down)
        columns = range(max(left, 0) // across * across, min(left + size[0], width), across)
        for y, x in product(rows, columns):
            part = self._block(level, y, x)[max(0, top - y) :, max(0, left - x) :]
            target = canvas[max(0, y - top) :, max(0, x - left) :][: len(part), : part.shape[1]]
            target[:] = part[: len(target), : target.shape[1]]
        return Image.fromarray(canvas)

    @cached_property
    def _white(self) -> float:
        """Cameras put 10, 12 or 14 bits in 16. Glass is near the top of whichever it is."""
        coarsest = self._levels[-1]
        if coarsest.array.dtype == np.uint8:
            return 255
        corners = (
            np.linspace(0, max(0, side - BLOCK_SIDE), 3, dtype=int) for side in coarsest.shape
        )
        boxes = product(*([slice(n, n + BLOCK_SIDE) for n in c.tolist()] for c in corners))
        brightest = max(float(np.nanmax(coarsest.read(*box)[..., :3])) for box in boxes)
        return next((top for top in (1, 255, 1023, 4095, 16383) if brightest <= top), 65535)

    def _decode(self, level: int, top: int, left: int) -> np.ndarray:
        from PIL import Image

        down, across = self._levels[level].block
        with decoding(self._path, "scan"):
            values = self._levels[level].read(slice(top, top + down), slice(left, left + across))
            if isinstance(self._colours, np.ndarray):
                return self._colours[values[..., 0]]
            picture = values[..., self._order]
            if values.dtype != np.uint8:
                picture = (picture * np.float32(255 / self._white) + 0.5).clip(0, 255)
            picture = picture.astype(np.uint8, order="C", copy=False)
            if self._colours == "YCbCr":
                image = Image.frombytes("YCbCr", picture.shape[1::-1], picture.tobytes())
                picture = np.array(image.convert("RGB"))
            if values.shape[2] == 4:
                picture[values[..., 3] == 0] = 255
            return picture
