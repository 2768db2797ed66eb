"""A whole-slide scan's pixels, at any place and scale."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.errors import InputError, MissingOption
from napari_mshan.io.pyramid import Pyramid

OVERVIEW_MICROMETRES, OVERVIEW_PIXELS = 16, 50_000_000
COARSEST_LEVEL_PIXELS = 1_000_000_000
READ_SIDE = 2048


class NoPixelSize(MissingOption):
    """A scan cannot be cut into tiles until the user gives its pixel size."""


@dataclass(frozen=True, eq=False)
class Scan:
    """Places and sizes are (y, x), in the pixels of the file's finest level."""

    path: Path
    shape: tuple[int, int]
    pixel_size: float
    """Micrometres."""
    levels: tuple[float, ...]
    """How many of the finest level's pixels each level's spans."""
    bounds: tuple[int, int, int, int]
    """The top, left, height and width of what was scanned. QuPath shows only that."""
    version: int
    reader: Callable[[Path], Pyramid] = field(repr=False)

    @classmethod
    def open(cls, path: Path, reader: Callable[[Path], Pyramid], pixel_size: float | None) -> Scan:
        path, version = path.absolute(), path.stat().st_mtime_ns
        shape, levels, stated, bounds = _pyramid(reader, path, version).layout
        size = pixel_size or _square(path, stated)
        scan = cls(path, shape, size, levels, bounds or (0, 0, *shape), version, reader)
        pixels = math.prod(scan.shape)
        if pixels / scan.overview_step**2 > OVERVIEW_PIXELS:
            raise InputError(f"{path}: at {size:g} µm a pixel it is past the limit of 100 cm²")
        if pixels / scan.levels[scan.level_for(scan.overview_step)] ** 2 > COARSEST_LEVEL_PIXELS:
            raise InputError(f"{path}: a scan of over a gigapixel must be saved as a pyramid")
        return scan

    @property
    def overview_step(self) -> int:
        return 2 ** max(0, round(math.log2(OVERVIEW_MICROMETRES / self.pixel_size)))

    @cached_property
    def overview(self) -> np.ndarray:
        """The whole scan, with one pixel for each square of `overview_step`."""
        step = self.overview_step
        return self.picture((0, 0), step, (-(-self.shape[0] // step), -(-self.shape[1] // step)))

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.blake2b(self.overview.tobytes(), digest_size=8).hexdigest()

    def level_for(self, step: float) -> int:
        """The coarsest level with enough detail. Scanners round their levels' sizes."""
        return max(0, int(np.searchsorted(self.levels, 1.02 * step)) - 1)

    def picture(self, corner: tuple[int, int], step: float, shape: tuple[int, int]) -> np.ndarray:
        """(y, x, 3) uint8, each pixel the mean of a square of `step`. Beyond the scan is white."""
        level = self.level_for(step)
        side = max(1, int(READ_SIDE * self.levels[level] / step))
        picture = np.empty((*shape, 3), np.uint8)
        for top in range(0, shape[0], side):
            for left in range(0, shape[1], side):
                part = picture[top : top + side, left : left + side]
                place = (corner[1] + round(left * step), corner[0] + round(top * step))
                part[:] = self._read(place, level, step, (part.shape[1], part.shape[0]))
        return picture

    def _read(self, place: tuple[int, int], level: int, step: float, size: tuple[int, int]) -> Any:
        """Unlike the rest, in the (x, y) order of OpenSlide and Pillow."""
        from PIL import Image

        width, height = (side * step / self.levels[level] for side in size)
        pyramid = _pyramid(self.reader, self.path, self.version)
        opaque = pyramid.read(place, level, (math.ceil(width), math.ceil(height)))
        kernel = Image.Resampling.BOX if width >= 1.9 * size[0] else Image.Resampling.BICUBIC
        return opaque.resize(size, kernel, (0, 0, width, height))


@lru_cache(maxsize=4)
def _pyramid(reader: Callable[[Path], Pyramid], path: Path, version: int) -> Pyramid:
    return reader(path)


def _square(path: Path, stated: tuple[float, float] | None) -> float:
    if not stated:
        raise NoPixelSize(
            f"{path}: the scan states no resolution. Give its pixel size in micrometres: about 0.5 "
            "at 20× and 0.25 at 40×"
        )
    across, down = stated
    if not math.isclose(across, down, rel_tol=0.05):
        raise InputError(f"{path}: its pixels are {across:g} by {down:g} µm, and must be square")
    return across
