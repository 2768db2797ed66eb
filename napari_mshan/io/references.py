"""White and dark references: recognising them, and pairing them with fields."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.cube import Cube
from napari_mshan.io.formats import PICTURES, cubes_among
from napari_mshan.io.reading import Reading

ROLES = {"white": "white", "blank": "white", "dark": "dark"}


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def role_of(name: str) -> str | None:
    """'white', 'dark' or None.

    A reference says 'ref' or has no other words, so a patient called White keeps her fields.
    """
    words = [w for w in words_of(name.split(".")[0]) if not w.isdigit() and w != "rad"]
    role = "(white|blank|dark)"
    pattern = f"{role}(glass|current|frame)?|.*?{role}ref.*|ref[a-z]*?{role}"
    match = re.fullmatch(pattern, "".join(words))
    return ROLES[match[1] or match[3] or match[4]] if match else None


class References:
    """Finds each field's references: beside it, or in the folder above a field's own folder."""

    def __init__(self, white: Cube | None, dark: Cube | None, reading: Reading) -> None:
        self._reading = reading
        self._chosen = {"white": white, "dark": dark}
        self._found: dict[Path, list[Cube]] = {}

    def attach(self, field: Cube, *, look_above: bool) -> Cube:
        if field.path.stem.lower() == "calibrated" and not self._chosen["white"]:
            return field
        white, dark = (self._find(field, role, look_above) for role in ("white", "dark"))
        if field.unit and not (white and white.unit):
            return field  # already transmittance: references of counts were applied before
        for reference in filter(None, (white, dark)):
            _check_fit(reference, field)
        return replace(field, white=white, dark=dark)

    def _find(self, field: Cube, role: str, look_above: bool) -> Cube | None:
        if self._chosen[role]:
            return self._chosen[role]
        folder = field.path.absolute().parent
        for place in (folder, folder.parent)[: 1 + look_above]:
            found = [cube for cube in self._in(place) if role_of(cube.name) == role]
            # Radiance and counts are different quantities: each needs references of its own.
            alike = [cube for cube in found if _is_radiance(cube) == _is_radiance(field)]
            if found and not alike and role == "white":
                raise InputError(
                    f"{found[0].path}: one of this reference and {field.path.name} is radiance "
                    "(_rad) and the other is counts; calibrate both, or neither"
                )
            words = words_of(field.name)
            own = [cube for cube in alike if words_of(cube.name)[-len(words) :] == words]
            if len(own or alike) > 1:
                names = ", ".join(cube.path.name for cube in own or alike)
                raise InputError(
                    f"{field.path}: {names} could each be its {role} reference; choose one"
                )
            if alike:
                return (own or alike)[0]
        return None

    def _in(self, folder: Path) -> list[Cube]:
        if folder not in self._found:
            named = (file for file in sorted(folder.glob("[!.]*")) if role_of(file.name))
            files = [
                file for file in named if file.is_file() and file.suffix.lower() not in PICTURES
            ]
            self._found[folder] = cubes_among(files, self._reading)
        return self._found[folder]


def _is_radiance(cube: Cube) -> bool:
    return cube.path.name.lower().partition(".cube")[0].removesuffix(".hdr").endswith("_rad")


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
