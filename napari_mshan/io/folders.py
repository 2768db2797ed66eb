"""Finding the fields in a slide's folder, among references, previews and twins."""

import re
from dataclasses import replace
from pathlib import Path

from napari_mshan.errors import InputError
from napari_mshan.io.cube import PICTURE_BANDS, Cube
from napari_mshan.io.formats import cubes_among
from napari_mshan.io.reading import Reading
from napari_mshan.io.references import role_of, words_of

NOT_FIELDS = {"mask", "masks", "preview", "previews", "thumbnail", "thumbnails"}


def natural(path: Path) -> list[int | str]:
    """A sort key under which `field2` comes before `field10`."""
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in natural order, without the system's hidden files."""
    shown = (p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))
    return sorted(sorted(shown), key=natural)


def find_fields(folder: Path, reading: Reading) -> list[Cube]:
    """The fields of a slide: side by side, or one in each subfolder."""
    fields = _fields_in(folder, reading)
    nested = {
        sub: found
        for sub in entries(folder)
        if sub.is_dir() and _may_hold_fields(sub) and (found := _fields_in(sub, reading))
    }
    if any(spectral(found) for found in (fields, *nested.values())):  # pictures are then previews
        fields = fields if spectral(fields) else []
        nested = {sub: found for sub, found in nested.items() if spectral(found)}
    if fields and nested:
        names = ", ".join(sub.name for sub in nested)
        raise InputError(
            f"{folder}: there are cubes both here and in {names}; keep a slide's fields in one "
            "place"
        )
    if nested and (any(len(f) > 1 for f in nested.values()) or (folder / "cohort.csv").exists()):
        raise InputError(
            f"{folder}: it holds several slides; open one, such as {next(iter(nested)).name}"
        )
    return fields or [replace(found[0], name=sub.name) for sub, found in nested.items()]


def _may_hold_fields(path: Path) -> bool:
    described = path.name.lower() in ("capture", "metadata", "results")
    return not (described or role_of(path.name) or NOT_FIELDS & set(words_of(path.name)))


def _fields_in(folder: Path, reading: Reading) -> list[Cube]:
    if (folder / "capture").is_dir():  # Specim's layout
        folder = folder / "capture"
    files = [file for file in entries(folder) if not file.is_dir() and _may_hold_fields(file)]
    return merge_twins(cubes_among(files, reading))


def spectral(cubes: list[Cube]) -> bool:
    return any(cube.shape[0] > PICTURE_BANDS for cube in cubes)


def merge_twins(cubes: list[Cube]) -> list[Cube]:
    """Make one field of each raw cube and its calibrated twin."""
    by_name = {cube.name.lower(): cube for cube in cubes}
    twins = {
        cube: twin
        for name, cube in by_name.items()
        if (twin := by_name.get(f"{name}_rad") or (name == "raw" and by_name.get("calibrated")))
    }
    calibrated = set(twins.values())
    return [
        replace(twins[cube], name=cube.name, raw=cube) if cube in twins else cube
        for cube in cubes
        if cube not in calibrated
    ]
