"""Finding the fields in a slide's folder, among references, previews and twins."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from napari_mshan.errors import InputError
from napari_mshan.io.contents import LeftOut, cubes_among, files_under, home
from napari_mshan.io.cube import Cube
from napari_mshan.io.landmarks import find_landmarks, overlapping
from napari_mshan.io.read_options import ReadOptions
from napari_mshan.io.roles import derived_kind, is_derived, is_reference, role_of
from napari_mshan.io.structure import same_tissue


class Contents(NamedTuple):
    fields: list[Cube]
    references: list[Path]
    left_out: LeftOut


def find_fields(folder: Path, read_options: ReadOptions, chosen: Collection[Path] = ()) -> Contents:
    """The fields of a slide: side by side, or one in each subfolder.

    A name only raises a doubt, which the cube's content settles. `chosen` are resolved paths of
    references that the user gave.
    """
    cubes, left_out = cubes_among(list(files_under(folder)), read_options)
    if chosen:
        cubes = {file: cube for file, cube in cubes.items() if cube.path.resolve() not in chosen}

    def named(test: Callable[[str], str | None]) -> dict[Path, str]:
        named_parts = (
            (file, filter(None, map(test, file.relative_to(folder).parts))) for file in cubes
        )
        return {file: kind for file, kinds in named_parts if (kind := next(kinds, None))}

    roles, kinds = named(role_of), named(derived_kind)
    plain = [cube for file, cube in cubes.items() if file not in roles and file not in kinds]
    references = [file for file, role in roles.items() if is_reference(cubes[file], role, plain)]
    for file, kind in kinds.items():
        if file not in roles and is_derived(cubes[file], kind, plain):
            left_out[file] = f"a {kind}"
    by_folder = defaultdict(list)
    for file, cube in cubes.items():
        if file not in left_out and file not in references:
            by_folder[home(file)].append(cube)
    fields = {place: merge_twins(folder_cubes) for place, folder_cubes in by_folder.items()}
    return Contents(_one_slide(folder, fields), references, left_out)


def merge_twins(cubes: list[Cube]) -> list[Cube]:
    """Make one field of each raw cube and its calibrated twin."""
    by_name = {cube.name.lower(): cube for cube in cubes}
    twins = {
        cube: twin
        for name, cube in by_name.items()
        if (twin := by_name.get(f"{name}_rad") or (name == "raw" and by_name.get("calibrated")))
        and _are_twins(cube, twin)
    }
    calibrated = set(twins.values())
    return [
        replace(twins[cube], name=cube.name, raw=cube) if cube in twins else cube
        for cube in cubes
        if cube not in calibrated
    ]


def _are_twins(raw: Cube, twin: Cube) -> bool:
    """Calibration may crop a cube."""
    return same_tissue(raw, twin) or bool(overlapping(find_landmarks(raw), find_landmarks(twin)))


def _one_slide(folder: Path, fields: dict[Path, list[Cube]]) -> list[Cube]:
    here = fields.pop(folder, None) or fields.pop(home(folder / "cube"), [])
    places = [place.relative_to(folder) for place in fields]
    if here and places:
        names = ", ".join(place.as_posix() for place in places[:4])
        raise InputError(
            f"{folder}: there are cubes both here and in {names}; keep a slide's fields in one "
            "place"
        )
    deep = [place for place in places if len(place.parts) > 1]
    bags = [
        place.relative_to(folder) for place, folder_cubes in fields.items() if len(folder_cubes) > 1
    ]
    if places and (deep or bags or (folder / "cohort.csv").exists()):
        raise InputError(
            f"{folder}: it holds several slides, or fields at several depths. Open one, such as "
            f"{(*deep, *bags, *places)[0].as_posix()}, or move a slide's fields side by side"
        )
    return here or [
        replace(folder_cubes[0], name=place.name) for place, folder_cubes in fields.items()
    ]
