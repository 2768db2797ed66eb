"""Finding the cube among a container's named arrays, past previews and label maps."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.cube import MAX_BANDS, PICTURE_BANDS
from napari_mshan.io.envi_header import FIRST_BAND_NM
from napari_mshan.io.headerless import HeaderlessArray, NotACube, check_axes
from napari_mshan.io.read_options import nanometres
from napari_mshan.io.roles import derived_kind, role_of, words_of
from napari_mshan.io.stated import is_wavelengths

LABEL_WORDS = {"truth", "class", "classes", "classification", "rgb"}
"""Besides those of `derived_kind`."""
BAND_WORDS = {"band", "bands", "wavelength", "wavelengths", "channel", "channels", "c"}


def the_cube(path: Path, variables: Mapping[str, HeaderlessArray]) -> HeaderlessArray:
    """Or, in a file with no array of three axes, its one picture."""
    numeric = {name: a for name, a in variables.items() if a.dtype.kind in "iufc"}
    cubes = [name for name, array in numeric.items() if len(array.shape) == 3]
    if not any(min(numeric[name].shape) > PICTURE_BANDS for name in cubes):
        for array in numeric.values():  # a preview must not stand in for what cannot be read
            if len(array.shape) > 3:
                check_axes(path, array.shape)
    cubes = [name for name in cubes if min(numeric[name].shape) > PICTURE_BANDS] or cubes
    cubes = [name for name in cubes if not _is_derived(name)] or cubes
    images = [name for name, a in numeric.items() if len(a.shape) > 1 and min(a.shape) > 1]
    if not cubes and len(images) == 1:
        return numeric[images[0]]
    if not cubes:
        raise NotACube(f"{path}: none of its variables is an array of numbers with three axes")
    if len(cubes) > 1:
        references = [name for name in cubes if role_of(name.rpartition("/")[2])]
        raise InputError(
            f"{path}: {' and '.join(cubes)} could each be the cube; save one to a file"
            + ", and each reference to its own" * bool(references)
        )
    cube = numeric[cubes[0]]
    lists = [value for key, value in cube.attributes.items() if is_wavelengths(key)] + [
        array.load()
        for name, array in numeric.items()
        if is_wavelengths(name.rpartition("/")[2])
        and 1 < math.prod(array.shape) == max(array.shape, default=0) <= MAX_BANDS
    ]
    wavelengths = next(
        (nanometres(values, path) for values in map(_numbers, lists) if _is_light(values)), None
    )
    skipped = tuple(name for name in images if name != cubes[0])
    return replace(cube, wavelengths=wavelengths, skipped=skipped)


def band_axis_among(names: Any) -> int | None:
    """From the names of three axes."""
    axes = [axis for axis, name in enumerate(names or ()) if str(name).lower() in BAND_WORDS]
    return axes[0] if len(axes) == 1 and len(names) == 3 else None


def _is_derived(name: str) -> bool:
    return bool(derived_kind(name) or LABEL_WORDS.intersection(words_of(name)))


def _numbers(listed: Any) -> np.ndarray:
    """An attribute may list them as text."""
    values = np.ravel(listed)
    if values.dtype.kind in "SUO":
        numbers = np.array(re.findall(r"\d+\.?\d*", " ".join(map(str, values.tolist()))), float)
        return numbers if (numbers >= FIRST_BAND_NM[0]).all() else numbers[:0]
    return values


def _is_light(values: np.ndarray) -> bool:
    """Not a count of the bands, their names or their numbers."""
    if len(values) < 2 or values.dtype.kind not in "iuf":
        return False
    return not np.array_equal(values - (values[0] == 1), range(len(values)))
