"""Zarr folders: OME-Zarr 0.4 and 0.5 as cubes or scans, and plain arrays as cubes."""

import math
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_mshan.errors import InputError, decoding
from napari_mshan.io.chunked import Chunks, Squeezed
from napari_mshan.io.envi_header import nanometres_per
from napari_mshan.io.headerless import HeaderlessArray
from napari_mshan.io.pyramid import ArrayPyramid, Level
from napari_mshan.io.stated import wavelengths_in
from napari_mshan.io.tiff_scans import PATCH_SIDE
from napari_mshan.io.variables import band_axis_among, the_cube

METADATA = ("zarr.json", ".zgroup", ".zarray", ".zattrs")
MAX_METADATA_BYTES = 4_000_000


class _Image(NamedTuple):
    levels: list[Any]
    axes: str
    """In capitals. The channels are 'C' only if there are several."""
    pixel_sizes: tuple[float, float] | None
    channels: list[str]
    attributes: dict[str, Any]

    @property
    def is_scan(self) -> bool:
        sides = dict(zip(self.axes, self.levels[0].shape, strict=True))
        others = math.prod(self.levels[0].shape) // max(1, sides["Y"] * sides["X"])
        colour = others == sides.get("C") and others in (3, 4)
        large = len(self.levels) > 1 or max(sides["Y"], sides["X"]) > PATCH_SIDE
        return colour and large and wavelengths_in(self.channels) is None


def is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / name).is_file() for name in METADATA[:3])


def is_zarr_scan(path: Path) -> bool:
    with suppress(InputError):  # the cube reader says why not
        image = _image(path, _root(path)) if is_zarr(path) else None
        return bool(image and image.is_scan)
    return False


def open_zarr_scan(path: Path) -> ArrayPyramid:
    image = _image(path, _root(path))
    assert image
    levels = [Level(array, image.axes, array.chunks) for array in image.levels]
    return ArrayPyramid(path, levels, image.pixel_sizes, image.channels)


def open_zarr(path: Path) -> HeaderlessArray:
    import zarr

    root = _root(path)
    with decoding(path, "Zarr"):
        if image := _image(path, root):
            array = the_cube(path, {"0": _array(path, image.levels[0], image.attributes)})
            sides = zip(image.axes, image.levels[0].shape, strict=True)
            axes = [axis for axis, side in sides if side > 1]
            third = next((axis for axis in axes if axis not in "YX"), None)
            named = wavelengths_in(image.channels)
            return replace(
                array,
                band_axis=axes.index(third) if third else None,
                wavelengths=array.wavelengths if named is None else named,
                pixel_size=image.pixel_sizes[0] if image.pixel_sizes else None,
                volume=third != "C",
            )
        members = [("array", root)] if isinstance(root, zarr.Array) else root.members(max_depth=4)
        arrays = {name: _safe(path, a) for name, a in members if isinstance(a, zarr.Array)}
        return the_cube(path, {k: _array(path, a, dict(root.attrs)) for k, a in arrays.items()})


def _root(path: Path) -> Any:
    import zarr

    if any(file.stat().st_size > MAX_METADATA_BYTES for file in _metadata(path)):
        raise InputError(f"{path}: its metadata is past the limit of {MAX_METADATA_BYTES:,} bytes")
    with decoding(path, "Zarr"):
        root: Any = zarr.open(path.absolute(), mode="r")
        if "bioformats2raw.layout" in _ome(root):
            return root["0"]  # the others are its label and its overview
        return root


def _metadata(folder: Path) -> list[Path]:
    return [folder / name for name in METADATA if (folder / name).is_file()]


def _ome(node: Any) -> dict[str, Any]:
    return dict(node.attrs.get("ome", node.attrs))


def _image(path: Path, root: Any) -> _Image | None:
    with decoding(path, "Zarr"):
        if "multiscales" not in (stated := _ome(root)):
            return None
        scales = stated["multiscales"][0]
        levels = [_safe(path, root[dataset["path"]]) for dataset in scales["datasets"]]
        axes = [a if isinstance(a, dict) else {"name": a} for a in scales.get("axes", "tczyx")]
        letters = "".join(
            ("C" if side > 1 else "Q")
            if axis.get("type") == "channel" or axis["name"].lower() == "c"
            else axis["name"].upper()
            if axis["name"].upper() in ("X", "Y")
            else "Q"
            for axis, side in zip(axes, levels[0].shape, strict=True)
        )
        steps = np.ones(len(axes))
        for holder in (scales["datasets"][0], scales):
            for transformation in holder.get("coordinateTransformations", []):
                steps *= transformation.get("scale", 1)
        across, down = (
            float(steps[n]) * (nanometres_per(axes[n].get("unit", "")) or 0) / 1e3
            for n in map(letters.index, "XY")
        )
        channels = [str(c.get("label", "")) for c in stated.get("omero", {}).get("channels", [])]
        sizes = (across, down) if 0 < across * down < math.inf else None
        return _Image(levels, letters, sizes, channels, dict(root.attrs))


def _safe(path: Path, array: Any) -> Any:
    stated = array.metadata.to_dict()
    if "pickle" in str([stated.get(key) for key in ("filters", "compressor", "codecs")]).lower():
        raise InputError(f"{path}: it holds pickled data, which is never loaded")
    return array


def _array(path: Path, array: Any, inherited: dict[str, Any]) -> HeaderlessArray:
    kept = [axis for axis, side in enumerate(array.shape) if side > 1]
    names = array.attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None)
    source = Squeezed(array)
    return HeaderlessArray(
        path.absolute(),
        "Zarr",
        tuple(array.shape[axis] for axis in kept),
        np.dtype(array.dtype),
        lambda: source[()],
        band_axis=band_axis_among(names and [names[axis] for axis in kept]),
        chunks=Chunks(tuple(array.chunks[axis] for axis in kept), lambda: nullcontext(source)),
        attributes=inherited | dict(array.attrs),
        files=tuple(_metadata(path.absolute())),
    )
