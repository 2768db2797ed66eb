"""White and dark references: pairing them with fields."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_mshan.errors import InputError, MissingOption
from napari_mshan.io.contents import cubes_among
from napari_mshan.io.cube import Cube
from napari_mshan.io.formats import PICTURES, is_file
from napari_mshan.io.read_options import ReadOptions
from napari_mshan.io.roles import is_reference, role_of, words_of


class References:
    """Finds each field's references: beside it, or in the folder above a field's own folder."""

    def __init__(
        self,
        fields: Sequence[Cube],
        white: Cube | None,
        dark: Cube | None,
        read_options: ReadOptions,
    ) -> None:
        self._fields, self._reading = fields, read_options
        self._chosen = {"white": white, "dark": dark}
        self._found: dict[tuple[Path, str], list[Cube]] = {}

    def attach(self, field: Cube, *, look_above: bool) -> Cube:
        if field.path.stem.lower() == "calibrated" and not self._chosen["white"]:
            return field
        white, dark = (self._find(field, role, look_above) for role in ("white", "dark"))
        if field.unit and not (white and white.unit):
            return field  # already transmittance: references of counts were applied before
        for reference in filter(None, (white, dark)):
            _check_fit(reference, field)
        if _is_radiance(field):
            field = replace(field, exposure=None)
        elif white and not field.gains:
            _check_exposures(white, field)
        return replace(field, white=white, dark=dark)

    def _find(self, field: Cube, role: str, look_above: bool) -> Cube | None:
        if self._chosen[role]:
            return self._chosen[role]
        if not field.files:
            return None
        folder = field.path.absolute().parent
        for place in (folder, folder.parent)[: 1 + look_above]:
            references = self._in(place, role)
            # Radiance and counts are different quantities: each needs references of its own.
            alike = [cube for cube in references if _is_radiance(cube) == _is_radiance(field)]
            if references and not alike and role == "white":
                raise InputError(
                    f"{references[0].path}: one of this reference and {field.path.name} is "
                    "radiance (_rad) and the other is counts; calibrate both, or neither"
                )
            words = words_of(field.name)
            namesakes = [cube for cube in alike if words_of(cube.name)[-len(words) :] == words]
            if len(namesakes or alike) > 1:
                names = ", ".join(cube.path.name for cube in namesakes or alike)
                raise MissingOption(
                    f"{field.path}: {names} could each be its {role} reference; choose one"
                )
            if alike:
                return (namesakes or alike)[0]
        return None

    def _in(self, folder: Path, role: str) -> list[Cube]:
        if (folder, role) not in self._found:
            named = sorted(file for file in folder.glob("[!.]*") if role_of(file.name) == role)
            files = [file for file in named if is_file(file)]
            taken = {field.path.absolute() for field in self._fields}
            self._found[folder, role] = [
                cube
                for cube in cubes_among(files, self._reading)[0].values()
                if cube.path not in taken
                and (cube.path.suffix.lower() not in PICTURES or cube.files[1:])
                and is_reference(cube, role, self._fields)
            ]
        return self._found[folder, role]


def _is_radiance(cube: Cube) -> bool:
    return cube.path.name.lower().partition(".cube")[0].removesuffix(".hdr").endswith("_rad")


def _check_exposures(white: Cube, field: Cube) -> None:
    ours, theirs = field.exposure, white.exposure
    if not (ours and theirs):
        return
    if ours.gain and theirs.gain and ours.gain != theirs.gain:
        raise InputError(
            f"{white.path}: its camera gain is {theirs.gain}, and that of {field.path.name} is "
            f"{ours.gain}; take the reference at the field's gain"
        )
    if ours.unit != theirs.unit and ours.time != theirs.time:
        raise InputError(
            f"{white.path}: its exposure and that of {field.path.name} differ, and their units are "
            "not clear; state both with one key, or with a unit"
        )


def _check_fit(reference: Cube, field: Cube) -> None:
    if reference.shape[::2] != field.shape[::2]:
        raise InputError(
            f"{reference.path}: this reference has {reference.shape[0]} bands of "
            f"{reference.shape[2]} samples, but {field.path.name} has {field.shape[0]} of "
            f"{field.shape[2]}"
        )
    ours, theirs = field.wavelengths, reference.wavelengths
    if ours is not None and theirs is not None and not np.allclose(ours, theirs, atol=1):
        raise InputError(f"{reference.path}: its wavelengths are not those of {field.path.name}")
