"""Finding the fields in a slide's folder, among references, previews and twins."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from napari_mshan.errors import InputError
from napari_mshan.io.cube import Cube
from napari_mshan.io.envi import DATA_SUFFIXES, Folder, open_envi
from napari_mshan.io.references import role_of, words_of

NOT_FIELDS = {"mask", "masks", "preview", "previews", "thumbnail", "thumbnails"}
CAMERA_DATA = set(DATA_SUFFIXES) - {"", ".dat", ".bin", ".img"}
"""A file with one of these endings and no header is a field that cannot be read."""


def natural(path: Path) -> list[int | str]:
    """A sort key under which `field2` comes before `field10`."""
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in natural order, without the system's hidden files."""
    shown = (p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))
    return sorted(sorted(shown), key=natural)


def find_fields(folder: Path) -> list[Cube]:
    """The fields of a slide: side by side, or one in each subfolder."""
    fields = _fields_in(folder)
    nested = {
        sub: found
        for sub in entries(folder)
        if sub.is_dir() and _may_hold_fields(sub) and (found := _fields_in(sub))
    }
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


def _fields_in(folder: Path) -> list[Cube]:
    if (folder / "capture").is_dir():  # Specim's layout
        folder = folder / "capture"
    files = [file for file in entries(folder) if not file.is_dir()]
    listing, cubes = Folder(files), []
    for file in filter(_may_hold_fields, files):
        if file.suffix.lower() == ".hdr":
            cubes.append(open_envi(file, listing))
        elif file.suffix.lower() in CAMERA_DATA and not listing.header_of(file):
            raise InputError(f"{file}: no ENVI header ({file.stem}.hdr) lies beside it")
    most = max((cube.shape[0] for cube in cubes), default=0)
    # Beside spectral cubes, a grey or colour picture is a mask or a preview.
    cubes = [cube for cube in cubes if cube.shape[0] > 4 or cube.shape[0] == most]
    return merge_twins(cubes)


def merge_twins(cubes: list[Cube]) -> list[Cube]:
    """Make one field of each raw cube and its calibrated twin."""
    by_name = {cube.name.lower(): cube for cube in cubes}
    twins = {
        cube: twin
        for name, cube in by_name.items()
        if (twin := by_name.get(f"{name}_rad") or (name == "raw" and by_name.get("calibrated")))
    }
    return [
        replace(twins[cube], name=cube.name, raw=cube) if cube in twins else cube
        for cube in cubes
        if cube not in twins.values()
    ]


def looks_like_slide(path: Path) -> bool:
    """A quick test, by names and first bytes, of whether a path is meant for this package."""
    with suppress(OSError):
        if path.is_dir():
            patterns = ("*.[hH][dD][rR]", "*/*.[hH][dD][rR]", "*/capture/*.[hH][dD][rR]")
            return any(
                looks_like_slide(file)
                for pattern in patterns
                for file in path.glob(pattern)
                if file.is_file()
            )
        if header := path if path.suffix.lower() == ".hdr" else Folder.around(path).header_of(path):
            with header.open("rb") as file:
                start = file.read(64)
            return not start or b"ENVI" in start.upper().replace(b"\0", b"")
    return False
