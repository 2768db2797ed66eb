"""Fields from arrays and cubes that a program already holds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.cube import PICTURE_BANDS, Cube
from napari_mshan.io.headerless import HeaderlessArray
from napari_mshan.io.read_options import ReadOptions

EXPECTED = "a path, a cube, a (band, y, x) array, or a list of cubes or arrays"


def fields_of(source: Any, read_options: ReadOptions) -> list[Cube]:
    """An array of four axes is a stack of fields."""
    several = isinstance(source, Sequence) or getattr(source, "ndim", 0) == 4
    if not (items := list(source) if several else [source]):
        raise InputError("A slide needs at least one field, and the list is empty")
    return [cube_of(item, f"field{n:02}", read_options) for n, item in enumerate(items, 1)]


def cube_of(item: Any, name: str, read_options: ReadOptions) -> Cube:
    """An array is not copied unless its layout demands it."""
    if isinstance(item, Cube):
        return read_options.applied(item)
    if not hasattr(item, "__array__"):
        raise InputError(f"Expected {EXPECTED}, and got an object of type {type(item).__name__}")
    if np.ma.is_masked(item):
        item = item.astype(np.float32).filled(np.nan)
    values, path = np.asarray(item), Path(name)
    if min(values.strides, default=0) < 0:  # which torch cannot read
        values = values.copy()
    if read_options.band_axis is None and values.ndim == 3:
        listed = read_options.listed(path)
        if (values.shape[2] <= PICTURE_BANDS < values.shape[0] and listed is None) or (
            listed is not None and len(listed) == values.shape[2] != values.shape[0]
        ):
            raise InputError(
                f"{name}: an array is read as (band, y, x), and this one is {values.shape}; if its "
                "bands come last, give band_axis='last'"
            )
        read_options = replace(read_options, band_axis=0)
    array = HeaderlessArray(path, "array", values.shape, values.dtype, lambda: values, mapped=True)
    return replace(read_options.applied(array.cube(read_options, sidecars=False)), files=())
