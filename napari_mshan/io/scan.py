"""A whole-slide scan's pixels, through OpenSlide. Its label and macro pictures are never read."""

import hashlib
import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.errors import InputError, MissingOption

SCAN_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide")
SHARED_SUFFIXES = (".czi", ".dcm")
"""Formats that more often hold something else."""
TIFF_SUFFIXES = (".tif", ".tiff")
PLAUSIBLE_PIXEL_SIZES = (0.02, 20.0)
"""Micrometres. A TIFF's default of 72 or 300 dots an inch lies far outside."""
OVERVIEW_MICROMETRES, OVERVIEW_PIXELS = 16, 50_000_000
COARSEST_LEVEL_PIXELS = 1_000_000_000
READ_SIDE = 2048


class NoPixelSize(MissingOption):
    """A scan cannot be cut into tiles until the user gives its pixel size."""


def is_scan(path: Path) -> bool:
    """A scanner's own format, or a colour TIFF in tiles that is more than a patch."""
    if path.suffix.lower() in TIFF_SUFFIXES and path.is_file():
        import tifffile

        with suppress(Exception), tifffile.TiffFile(path) as file:  # the cube reader says why not
            page = file.pages.first
            colour = (
                page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
                and page.samplesperpixel <= 4
            )
            large = len(file.pages) > 1 or max(page.imagelength, page.imagewidth) > 512
            return bool(page.is_tiled and colour and page.dtype == np.uint8 and large)
    if path.suffix.lower() in SHARED_SUFFIXES and path.is_file():
        import openslide

        return openslide.OpenSlide.detect_format(path) is not None
    return path.suffix.lower() in SCAN_SUFFIXES and path.is_file()


@dataclass(frozen=True, eq=False)
class Scan:
    """Places and sizes are (y, x), in the pixels of the file's finest level."""

    path: Path
    shape: tuple[int, int]
    pixel_size: float
    """Micrometres."""
    levels: tuple[float, ...]
    """How many of the finest level's pixels each level's spans."""
    version: int

    @classmethod
    def open(cls, path: Path, pixel_size: float | None = None) -> Scan:
        import openslide

        path, version = path.absolute(), path.stat().st_mtime_ns
        try:
            file = _handle(path, version)
        except openslide.OpenSlideError as error:
            raise InputError(
                f"{path}: not a readable scan; it may be damaged or cut short ({error})"
            ) from error
        _check_whole(path)
        size = pixel_size or _stated_pixel_size(path, file.properties)
        scan = cls(path, file.dimensions[::-1], size, file.level_downsamples, version)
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
        import openslide
        from PIL import Image

        width, height = (side * step / self.levels[level] for side in size)
        try:
            read = _handle(self.path, self.version).read_region(
                place, level, (math.ceil(width), math.ceil(height))
            )
        except openslide.OpenSlideError as error:
            _handle.cache_clear()  # after one error, a handle fails at everything
            raise InputError(f"{self.path}: the scan is damaged ({error})") from error
        opaque = Image.new("RGB", read.size, "white")
        opaque.paste(read, mask=read)
        kernel = Image.Resampling.BOX if width >= 1.9 * size[0] else Image.Resampling.BICUBIC
        return opaque.resize(size, kernel, (0, 0, width, height))


@lru_cache(maxsize=4)
def _handle(path: Path, version: int) -> Any:
    import openslide

    return openslide.OpenSlide(path)


def _stated_pixel_size(path: Path, properties: Any) -> float:
    across, down = (float(properties.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
    if not PLAUSIBLE_PIXEL_SIZES[0] < across < PLAUSIBLE_PIXEL_SIZES[1]:
        raise NoPixelSize(
            f"{path}: the scan states no resolution. Give its pixel size in micrometres: about 0.5 "
            "at 20× and 0.25 at 40×"
        )
    if not math.isclose(across, down or across, rel_tol=0.05):
        raise InputError(f"{path}: its pixels are {across:g} by {down:g} µm, and must be square")
    return across


def _check_whole(path: Path) -> None:
    """OpenSlide notices a TIFF's missing end only on reading a tile there."""
    import tifffile

    if path.suffix.lower() in (".svs", *TIFF_SUFFIXES):
        with tifffile.TiffFile(path) as file:
            ends = (np.add(page.dataoffsets, page.databytecounts).max() for page in file.pages)
            if max(ends) > file.filehandle.size:
                raise InputError(f"{path}: the scan is cut short")
