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


@dataclass(frozen=True)
class _Image:
    """A series, or pages that were appended one at a time and so are each a series."""

    indices: Sequence[int]
    shape: tuple[int, ...]
    axes: str

    @property
    def spectral(self) -> bool:
        return sum(side > PICTURE_BANDS for side in self.shape) > 2


def open_tiff(path: Path) -> HeaderlessArray:
    import tifffile

    with decoding(path, "TIFF"), tifffile.TiffFile(path) as file:
        image, *others = _images(file)
        series, paged = file.series[image.indices[0]], len(image.indices) > 1
        rivals = any(o.spectral or (not image.spectral and o.shape == image.shape) for o in others)
        if rivals or series.is_multifile:
            raise InputError(
                f"{path}: it spans several images or files; save each cube to one file"
            )
        check_whole(path, file, [file.series[index] for index in image.indices])
        wavelengths = tiff_metadata.wavelengths(file, series)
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
            partial(_load, path, image.indices, mapped),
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


def check_whole(path: Path, file: Any, all_series: Sequence[Any]) -> None:
    """A reader notices a missing end only when it gets there, and fills a missing page with 0."""
    for series in all_series:
        if series.dataoffset is not None:
            end = series.dataoffset + series.nbytes
        elif any(page is None for page in series):
            end = math.inf
        else:
            end = max(np.add(page.dataoffsets, page.databytecounts).max() for page in series)
        page = series.keyframe
        if end > file.filehandle.size or len(page.dataoffsets) < math.prod(page.chunked):
            raise InputError(f"{path}: the file is cut short, or its stated size is wrong")
    file.filehandle.seek(file.pages.next_page_offset)
    if file.filehandle.read(file.tiff.offsetsize).strip(b"\0") and not file.is_ndpi:
        raise InputError(f"{path}: the file is cut short")


def _images(file: Any) -> list[_Image]:
    """The likeliest cube first."""
    images, pages = [], defaultdict(list)
    for index, series in enumerate(file.series):
        kept = [n for n, letter in enumerate(series.axes) if series.shape[n] > 1 or letter in "YX"]
        shape, axes = tuple(series.shape[n] for n in kept), "".join(series.axes[n] for n in kept)
        if len(shape) == 2 and not file.is_ome:
            pages[shape, series.dtype].append(index)
        else:
            images.append(_Image([index], shape, axes))
    for (shape, _), indices in pages.items():
        stacked = ((len(indices), *shape), "IYX") if indices[1:] else (shape, "YX")
        images.append(_Image(indices, *stacked))
    return sorted(images, key=lambda image: (not image.spectral, -math.prod(image.shape)))


def _load(path: Path, indices: Sequence[int], mapped: bool) -> np.ndarray:
    import tifffile

    if mapped:
        return tifffile.memmap(path, series=indices[0], mode="r")
    with tifffile.TiffFile(path) as file:
        planes = [file.series[index].asarray() for index in indices]
    return np.stack(planes) if planes[1:] else planes[0]


@contextmanager
def _opened(path: Path, image: _Image) -> Iterator[Any]:
    import tifffile
    import zarr

    with tifffile.TiffFile(path) as file:
        if image.indices[1:]:
            yield Stack([file.series[index].asarray for index in image.indices])
        else:
            store = file.series[image.indices[0]].aszarr(level=0)
            yield Squeezed(zarr.open_array(store, mode="r"))
