"""TIFF and OME-TIFF stacks, and colour pictures."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.cube import PICTURE_BANDS
from napari_mshan.io.envi_header import nanometres_per
from napari_mshan.io.headerless import HeaderlessArray, check_axes, decoding


def open_picture(path: Path) -> HeaderlessArray:
    """PNG or JPEG, as three bands of eight bits."""
    from PIL import Image

    def load() -> np.ndarray:
        with Image.open(path, formats=("PNG", "JPEG")) as image:
            if image.mode.startswith("I"):  # converting 16-bit grey would clip it
                return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
            return np.array(image.convert("RGB"))

    with decoding(path, "PNG or JPEG"), Image.open(path, formats=("PNG", "JPEG")) as image:
        return HeaderlessArray(
            path,
            "PNG or JPEG",
            (image.height, image.width, 3),
            np.dtype(np.uint8),
            load,
            band_axis=2,
        )


def open_tiff(path: Path) -> HeaderlessArray:
    import tifffile

    with decoding(path, "TIFF"), tifffile.TiffFile(path) as file:
        series = file.series[0]
        # Pages appended one at a time each come back as a series of their own.
        paged = (
            len(file.series) > 1
            and not file.is_ome
            and all(s.shape == series.shape and s.ndim == 2 for s in file.series)
        )
        shape, axes = (
            ((len(file.series), *series.shape), "IYX") if paged else (series.shape, series.axes)
        )
        kept = [index for index, letter in enumerate(axes) if shape[index] > 1 or letter in "YX"]
        shape, axes = tuple(shape[index] for index in kept), "".join(axes[index] for index in kept)
        further = any(
            sum(n > PICTURE_BANDS for n in series.shape) > 2 for series in file.series[1:]
        )
        if not further:
            check_axes(path, shape)
        if further or series.is_multifile or (file.is_ome and len(file.series) > 1):
            raise InputError(
                f"{path}: it spans several images or files; save each cube to one file"
            )
        wavelengths, pixel_size = (
            _ome_facts(file.ome_metadata) if file.ome_metadata else (None, None)
        )
        if labels := (file.imagej_metadata or {}).get("Labels"):
            wavelengths = _from_names(labels)
        axis = next((index for index, letter in enumerate(axes) if letter not in "YX"), 0)
        # tifffile writes any bare array as pages, so its own 'Q' says nothing of the bands.
        stated = axis if axes[axis] != "Q" else None
        mapped = series.dataoffset is not None and not paged
        dtype = series.dtype.newbyteorder(file.byteorder) if mapped else series.dtype
        if mapped and (series.dataoffset or 0) + series.nbytes > file.filehandle.size:
            raise InputError(f"{path}: the file is cut short")

    def load() -> np.ndarray:
        return (
            tifffile.memmap(path, mode="r")
            if mapped
            else tifffile.imread(path, key=slice(None) if paged else None)
        )

    return HeaderlessArray(
        path,
        "TIFF",
        shape,
        dtype,
        load,
        mapped,
        stated,
        wavelengths,
        pixel_size,
        volume=axes[axis] in "ZT" and wavelengths is None,
    )


def _ome_facts(xml: str) -> tuple[np.ndarray | None, float | None]:
    pixels: Any = ElementTree.fromstring(xml).find(".//{*}Pixels")
    channels = pixels.findall("{*}Channel")

    def length(element: Any, key: str, unit: str) -> float | None:
        factor = nanometres_per(element.get(f"{key}Unit", unit).lower())
        return float(element.get(key)) * factor if element.get(key) and factor else None

    size = length(pixels, "PhysicalSizeX", "µm")
    emitted = [length(channel, "EmissionWavelength", "nm") for channel in channels]
    named = _from_names([channel.get("Name", "") for channel in channels])
    return np.array(emitted) if len(emitted) > 1 and all(emitted) else named, size and size / 1e3


def _from_names(names: list[str]) -> np.ndarray | None:
    matches = [re.fullmatch(r"\s*(\d{3,4}(?:\.\d+)?)\s*(?:nm)?\s*", name) for name in names]
    values = [float(match[1]) for match in matches if match]
    return np.array(values) if len(values) == len(names) > 1 and min(values) >= 150 else None
