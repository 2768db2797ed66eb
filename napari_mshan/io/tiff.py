"""Cubes and pictures in TIFF and OME-TIFF."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.errors import InputError, decoding
from napari_mshan.io import tiff_metadata
from napari_mshan.io.chunked import Chunks, Squeezed, Stack
from napari_mshan.io.cube import PICTURE_BANDS, SIMULATED
from napari_mshan.io.headerless import HeaderlessArray

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
PLAIN = ("generic", "uniform")
"""The kinds of series that no metadata describes."""


@dataclass(frozen=True)
class _Image:
    """A whole series, or some pages that are each a band."""

    series: int
    pages: Sequence[int]
    shape: tuple[int, ...]
    axes: str

    @property
    def spectral(self) -> bool:
        return sum(side > PICTURE_BANDS for side in self.shape) > 2

    def rivals(self, other: _Image) -> bool:
        """Whether it could as well be the cube, and is no picture or small copy of the other."""
        if not self.spectral:
            return not other.spectral and self.shape == other.shape
        if len(self.shape) != len(other.shape):
            return True
        factors = np.sort(np.divide(other.shape, self.shape))
        return not (factors[0] == 1 and 1.9 < factors[1] > 0.9 * factors[-1])


def open_tiff(path: Path) -> HeaderlessArray:
    import tifffile

    with decoding(path, "TIFF"), tifffile.TiffFile(path) as file:
        image, *others = _images(file)
        series, paged = file.series[image.series], bool(image.pages)
        if series.is_multifile or any(other.rivals(image) for other in others):
            raise InputError(
                f"{path}: it spans several images or files; save each cube to one file"
            )
        pages = [file.pages[index] for index in image.pages]
        check_whole(path, file, [series], pages)
        wavelengths = tiff_metadata.wavelengths(file, series)
        if wavelengths is None and (paged or series.kind in PLAIN):
            wavelengths = tiff_metadata.page_wavelengths(pages or series)
        sizes = tiff_metadata.pixel_sizes(file, series) if image.spectral or file.is_ome else None
        axis = next((index for index, letter in enumerate(image.axes) if letter not in "YX"), 0)
        mapped = series.dataoffset is not None and not paged
        page = series.keyframe
        sides = {"Y": page.tilelength or page.rowsperstrip, "X": page.tilewidth or page.imagewidth}
        sides["S"] = page.samplesperpixel if page.planarconfig == 1 else 1
        chunk = tuple(sides.get(letter, 1) for letter in image.axes)
        if paged or "Q" in image.axes:
            chunk = (1, *image.shape[1:]) if len(series) > 1 or paged else image.shape
        return HeaderlessArray(
            path,
            "TIFF",
            image.shape,
            series.dtype.newbyteorder(file.byteorder) if mapped else series.dtype,
            partial(_load, path, image, mapped),
            mapped,
            # tifffile writes any bare array as pages, so its own 'Q' says nothing of the bands.
            axis if image.axes[axis] != "Q" else None,
            wavelengths,
            sizes[0] if sizes else None,
            volume=image.axes[axis] in "ZT" and wavelengths is None,
            chunks=Chunks(chunk, partial(_opened, path, image)),
            simulated=SIMULATED in file.pages.first.description,
            attributes=tiff_metadata.attributes(series),
            skipped=tuple(f"an image of {'×'.join(map(str, other.shape))}" for other in others),
        )


def check_whole(
    path: Path, file: Any, all_series: Sequence[Any], pages: Sequence[Any] = ()
) -> None:
    """A reader notices a missing end only when it gets there, and fills a missing page with 0."""
    ends = [s.dataoffset + s.nbytes for s in all_series if s.dataoffset is not None]
    for page in (*pages, *(page for s in all_series if s.dataoffset is None for page in s)):
        whole = page is not None and len(page.dataoffsets) >= math.prod(page.keyframe.chunked)
        ends.append(np.add(page.dataoffsets, page.databytecounts).max() if whole else math.inf)
    if max(ends) > file.filehandle.size:
        raise InputError(f"{path}: the file is cut short, or its stated size is wrong")
    file.filehandle.seek(file.pages.next_page_offset)
    if file.filehandle.read(file.tiff.offsetsize).strip(b"\0") and not file.is_ndpi:
        raise InputError(f"{path}: the file is cut short")


def _images(file: Any) -> list[_Image]:
    """The likeliest cube first."""
    images, planes = [], defaultdict(list)
    for index, series in enumerate(file.series):
        kept = [n for n, letter in enumerate(series.axes) if series.shape[n] > 1 or letter in "YX"]
        shape, axes = tuple(series.shape[n] for n in kept), "".join(series.axes[n] for n in kept)
        # Pages appended one at a time are each a series. A preview may be one page of a series.
        mixed = series.kind in PLAIN and len({p.aspage().is_reduced for p in series}) > 1
        if (axes == "YX" and not file.is_ome) or (mixed and axes == "IYX"):
            for page in series:
                planes[page.shape, page.dtype, page.aspage().is_reduced].append((index, page.index))
        else:
            images.append(_Image(index, (), shape, axes))
    for (shape, _, _), members in planes.items():
        pages = [page for _, page in members]
        stacked = ((len(pages), *shape), "IYX") if pages[1:] else (shape, "YX")
        images.append(_Image(members[0][0], pages, *stacked))
    return sorted(images, key=lambda image: (not image.spectral, -math.prod(image.shape)))


def _load(path: Path, image: _Image, mapped: bool) -> np.ndarray:
    import tifffile

    if mapped:
        return tifffile.memmap(path, series=image.series, mode="r")
    if image.pages:
        return tifffile.imread(path, key=list(image.pages))
    return tifffile.imread(path, series=image.series)


@contextmanager
def _opened(path: Path, image: _Image) -> Iterator[Any]:
    import tifffile
    import zarr

    with tifffile.TiffFile(path) as file:
        if image.pages:
            yield Stack([file.pages[index].asarray for index in image.pages])
        else:
            store = file.series[image.series].aszarr(level=0)
            yield Squeezed(zarr.open_array(store, mode="r"))
