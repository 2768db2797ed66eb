"""Scans in plain TIFF and OME-TIFF, known by their content."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.errors import InputError, decoding
from napari_mshan.io import tiff_metadata
from napari_mshan.io.pyramid import BLOCK_SIDE, ArrayPyramid, Level, Pyramid
from napari_mshan.io.tiff import check_whole
from napari_mshan.io.vendor_scans import VendorPyramid

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PATCH_SIDE, SECTION_PIXELS, PICTURE_PIXELS = 512, 1_000_000, 50_000_000
"""A picture in tiles is a patch up to the first. One in strips is a scan past the third, or past
the second if it states a microscope's resolution and is opened by itself."""
RGB, PALETTE, YCBCR = 2, 3, 6
JPEG = (6, 7)
OPENSLIDE_COMPRESSIONS = (1, 5, 7, 8, 32773, 32946)


def is_tiff(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) in SIGNATURES


def is_tiff_scan(path: Path, *, alone: bool = False) -> bool:
    import tifffile

    with suppress(Exception):  # the cube reader says why not
        if not is_tiff(path):
            return False
        with tifffile.TiffFile(path) as file:
            series = _main_series(file)
            page, pixels = series.keyframe, series.keyframe.imagelength * series.keyframe.imagewidth
            if not _is_colour(file, series):
                return False
            if series.is_pyramidal or pixels > PICTURE_PIXELS:
                return True
            if page.is_tiled:
                several = len(file.pages) > len(series)
                return several or max(page.imagelength, page.imagewidth) > PATCH_SIDE
            return bool(
                alone and pixels > SECTION_PIXELS and tiff_metadata.pixel_sizes(file, series)
            )
    return False


def open_tiff_scan(path: Path) -> Pyramid:
    """OpenSlide is the faster, where it sees all that the file holds."""
    import tifffile

    with decoding(path, "TIFF"):
        file = tifffile.TiffFile(path)  # which the levels keep open
        series = _main_series(file)
        if any(other.shape == series.shape for other in file.series if other is not series):
            raise InputError(f"{path}: it holds several scans; save each to a file of its own")
        check_whole(path, file, series.levels)
        page, sizes = series.keyframe, tiff_metadata.pixel_sizes(file, series)
        if _suits_openslide(file, series):
            vendor = VendorPyramid(path)
            if len(vendor.layout.levels) >= len(series.levels):
                vendor.layout = vendor.layout._replace(pixel_sizes=sizes)
                file.close()
                return vendor
        colours: str | np.ndarray = "RGB"
        if page.photometric == PALETTE:
            colours = (page.colormap.T >> 8 * int(page.colormap.max() > 255)).astype(np.uint8)
        elif page.photometric == YCBCR and page.compression not in JPEG:
            colours = "YCbCr"
        levels = [_level(path, file, level) for level in series.levels]
        return ArrayPyramid(path, levels, sizes, tiff_metadata.channel_names(file, series), colours)


def check_vendor_tiff(path: Path) -> None:
    """OpenSlide notices a TIFF's missing end only on reading a tile there."""
    import tifffile

    if is_tiff(path):
        with decoding(path, "scan"), tifffile.TiffFile(path) as file:
            ends = (np.add(page.dataoffsets, page.databytecounts).max() for page in file.pages)
            if max(ends) > file.filehandle.size:
                raise InputError(f"{path}: the scan is cut short")


def _main_series(file: Any) -> Any:
    """A label or a thumbnail may come first."""
    return max(file.series, key=lambda series: series.size)


def _is_colour(file: Any, series: Any) -> bool:
    """Not a cube, nor one with a colour preview."""
    others = [
        side for side, axis in zip(series.shape, series.axes, strict=True) if axis not in "YX"
    ]
    page, channels = series.keyframe, math.prod(others)
    if page.photometric == PALETTE:
        return channels == 1
    if page.photometric in (RGB, YCBCR):
        bands = sum(other.shape == series.shape[:2] for other in file.series)
        return channels == page.samplesperpixel <= 4 and bands < 2
    separate = channels == 3 and page.dtype.kind == "u" and (file.is_ome or series.is_pyramidal)
    return separate and tiff_metadata.wavelengths(file, series) is None


def _suits_openslide(file: Any, series: Any) -> bool:
    page = series.keyframe
    return bool(
        page.index == 0
        and page.is_tiled
        and page.photometric in (RGB, YCBCR)
        and (page.dtype, page.planarconfig) == (np.uint8, 1)
        and page.compression in OPENSLIDE_COMPRESSIONS
        and not (file.is_ome and len(file.series) > 1)
    )


def _level(path: Path, file: Any, series: Any) -> Level:
    import zarr

    sides = zip(series.axes, series.shape, strict=True)
    axes = "".join(axis if axis in "YX" else "C" if side > 1 else "Q" for axis, side in sides)
    if series.dataoffset is not None:
        dtype = series.dtype.newbyteorder(file.byteorder)
        mapped = np.memmap(path, dtype, "r", series.dataoffset, series.shape)
        return Level(mapped, axes, [BLOCK_SIDE] * len(axes))
    array = zarr.open_array(series.aszarr(level=0), mode="r")
    return Level(array, axes, array.chunks)
