"""A cube that is stored as one file for each band."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_mshan.errors import InputError, MissingOption, decoding
from napari_mshan.io.chunked import Chunks, Stack
from napari_mshan.io.cube import MAX_BANDS, PICTURE_BANDS, Cube
from napari_mshan.io.envi import Folder, open_envi
from napari_mshan.io.envi_header import FIRST_BAND_NM, LAST_BAND_NM
from napari_mshan.io.formats import ARRAYS, PICTURES
from napari_mshan.io.headerless import HeaderlessArray, NotACube
from napari_mshan.io.images import open_grey
from napari_mshan.io.read_options import ReadOptions
from napari_mshan.io.roles import derived_kind, is_flat, words_of
from napari_mshan.io.structure import SAME_TISSUE, correlations, is_blank, thumbnail

NANOMETRES = re.compile(r"(\d+(?:[.,]\d+)?)[ _-]?nm(?![a-z])", re.I)
NUMBER = re.compile(r"(\d{3,4}\.\d+|\d+)")
BAND_WORDS = {"band", "b", "ch", "channel", "wl", "wavelength", "lambda"}
FIELD_WORDS = {"field", "fov", "roi", "tile", "patch", "pos", "position", "region"}
COMPARED_PAIRS = 6


class _Plane(NamedTuple):
    array: HeaderlessArray
    number: float
    is_nanometres: bool
    """Whether its name or its header says so."""


def band_stacks(files: Sequence[Path], folder: Folder, read_options: ReadOptions) -> list[Cube]:
    """The cubes that one folder's single-band files make."""
    groups = defaultdict(list)
    for file in files:
        if file.suffix.lower() in (".hdr", *ARRAYS, *PICTURES) and not derived_kind(file.name):
            groups[_without_numbers(file.stem), file.suffix.lower()].append(file)
    cubes = []
    for alike in groups.values():
        named = all(NANOMETRES.search(file.stem) for file in alike)
        if len(alike) <= (1 if named else PICTURE_BANDS):
            continue
        for name, members in _by_cube(alike).items():
            try:
                planes = sorted((_plane(file, folder) for file in members), key=lambda p: p.number)
            except NotACube:
                if named and len(members) > PICTURE_BANDS:
                    raise InputError(
                        f"{members[0].parent}: {members[0].name} and the files like it are named "
                        "as bands, but not all hold one band; save each as a grey picture"
                    ) from None
                continue
            if _are_bands(name, planes, read_options):
                cubes.append(_stacked(name, planes, read_options))
    return cubes


def _without_numbers(stem: str) -> str:
    return NUMBER.sub("", NANOMETRES.sub("nm", stem.lower()))


def _number_in(stem: str) -> re.Match[str] | None:
    """The wavelength, or else the last number."""
    return NANOMETRES.search(stem) or next(reversed(list(NUMBER.finditer(stem))), None)


def _by_cube(files: Sequence[Path]) -> dict[str, list[Path]]:
    """By the rest of their names. Another number may count fields, or the bands again."""
    groups = defaultdict(list)
    for file in files:
        if number := _number_in(file.stem):
            groups[file.stem[: number.start()] + file.stem[number.end() :]].append(file)
    if all(len(group) == 1 for group in groups.values()):
        name, numbered = NUMBER.sub("", min(groups, default="")), [g[0] for g in groups.values()]
        return {name.strip(" _-."): numbered} if numbered[1:] else {}
    return {name.strip(" _-."): group for name, group in groups.items() if group[1:]}


def _plane(file: Path, folder: Folder) -> _Plane:
    suffix, stated = file.suffix.lower(), None
    if suffix == ".hdr":
        cube = open_envi(file, folder)
        gain, offset = cube.gains or (None, None)
        attributes = {"data_gain_values": gain, "add_offset": offset, "nodata": cube.ignore_value}
        array = HeaderlessArray(
            file,
            "ENVI",
            cube.shape[cube.shape[0] == 1 :],
            cube.dtype,
            lambda: cube.data[0],
            pixel_size=cube.pixel_size,
            attributes=attributes | {"reflectance_scale_factor": cube.scale},
            files=cube.files[1:],
        )
        stated = None if cube.wavelengths is None else float(cube.wavelengths[0])
    else:
        array = ARRAYS.get(suffix, open_grey)(file.absolute())
    shape = tuple(side for side in array.shape if side > 1)
    if len(shape) != 2 or not (number := _number_in(file.stem)):
        raise NotACube(f"{file}: it is not one band")
    named = float(number[1].replace(",", "."))
    return _Plane(
        replace(array, shape=shape), stated or named, bool(stated) or number.re is NANOMETRES
    )


def _are_bands(name: str, planes: Sequence[_Plane], read_options: ReadOptions) -> bool:
    """Bands show the same tissue, and fields do not. Names settle what that leaves open."""
    told = read_options.band_axis is not None or read_options.wavelengths is not None
    words, first = set(words_of(name)), planes[0].array
    if planes[0].is_nanometres or told or words & BAND_WORDS:
        return True
    if len({(plane.array.shape, plane.array.dtype) for plane in planes}) > 1:
        return False
    if _wavelengths(planes) is not None and not words & FIELD_WORDS:
        return True
    step = max(1, len(planes) // COMPARED_PAIRS)
    pairs = [[_as_cube(plane.array) for plane in pair] for pair in list(pairwise(planes))[::step]]
    thumbnails = [list(map(thumbnail, pair)) for pair in pairs]
    if all(is_flat(one) for one, _ in pairs) and not all(is_blank(one) for one, _ in thumbnails):
        return False
    alike = np.array([abs(correlations(*pair)[0]) >= SAME_TISSUE / 2 for pair in thumbnails])
    if alike.mean() > 0.5 and not words & FIELD_WORDS:
        return True
    pictures = first.path.suffix.lower() in (".hdr", *PICTURES)
    if pictures and (words & FIELD_WORDS or (first.dtype == np.uint8 and not alike.any())):
        return False
    raise MissingOption(
        f"{first.path.parent}: {first.path.name} and the {len(planes) - 1} files like it could be "
        "the bands of one cube, or grey fields. For a cube, give its wavelengths or the band axis "
        "'first'; for fields, save them as PNG and name them field1, field2 and so on"
    )


def _as_cube(plane: HeaderlessArray) -> Cube:
    shape = (1, plane.shape[0], plane.shape[1])
    return Cube((plane.path,), "", shape, plane.dtype, partial(_read, [plane]))


def _wavelengths(planes: Sequence[_Plane]) -> np.ndarray | None:
    """Bare numbers are wavelengths if they could be, and do not just count."""
    numbers = np.array([plane.number for plane in planes])
    light = 2 * FIRST_BAND_NM[0] <= numbers[0] <= FIRST_BAND_NM[1] and numbers[-1] <= LAST_BAND_NM
    steps = np.diff(numbers)
    even = np.median(steps) > 1 and steps.max() <= 10 * np.median(steps)
    return numbers if planes[0].is_nanometres or (light and even) else None


def _read(planes: Sequence[HeaderlessArray]) -> np.ndarray:
    return np.stack([_values(plane) for plane in planes])


def _values(plane: HeaderlessArray) -> np.ndarray:
    with decoding(plane.path, plane.kind):
        return np.asarray(plane.load()).reshape(plane.shape)


def _stacked(name: str, planes: Sequence[_Plane], read_options: ReadOptions) -> Cube:
    arrays, first = [plane.array for plane in planes], planes[0].array
    if len(arrays) > MAX_BANDS:
        raise InputError(
            f"{first.path.parent}: {len(arrays)} bands is past the limit of {MAX_BANDS}"
        )
    for before, plane in pairwise(planes):
        if (plane.array.shape, plane.array.dtype) != (first.shape, first.dtype):
            raise InputError(
                f"{plane.array.path}: this band is {plane.array.shape} of {plane.array.dtype}, and "
                f"{first.path.name} is {first.shape} of {first.dtype}"
            )
        if plane.number == before.number:
            raise InputError(f"{plane.array.path}: {before.array.path.name} is the same band")
    stated: dict[str, Any] = dict(first.attributes)
    for key, usual in (("data_gain_values", 1), ("add_offset", 0)):
        stated[key] = [np.ravel(array.attributes.get(key) or usual)[0] for array in arrays]
    source = Stack([partial(_values, array) for array in arrays])
    stack = HeaderlessArray(
        first.path,
        first.kind,
        (len(arrays), *first.shape),
        first.dtype,
        partial(_read, arrays),
        band_axis=0,
        wavelengths=_wavelengths(planes),
        pixel_size=first.pixel_size,
        chunks=Chunks((1, *first.shape), lambda: nullcontext(source)),
        attributes=stated,
        files=tuple(file for array in arrays for file in (array.path, *array.files))[1:],
    )
    cube = read_options.applied(stack.cube(replace(read_options, band_axis=0)))
    steps = np.diff([plane.number for plane in planes])
    if cube.wavelengths is None and np.median(steps) == 1 < steps.max():
        raise MissingOption(
            f"{arrays[steps.argmax()].path}: the band after this one is missing; restore it, or "
            "give the wavelengths of the others"
        )
    named = set(words_of(name)) - BAND_WORDS
    return replace(cube, name=name if named else first.path.absolute().parent.name)
