"""A slide: a bag of fields, laid out as a mosaic."""

import hashlib
import math
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from napari_mshan.errors import InputError, naming
from napari_mshan.io.cube import Cube
from napari_mshan.io.folders import find_fields
from napari_mshan.io.formats import read_cube
from napari_mshan.io.reading import Reading, Wavelengths
from napari_mshan.io.references import References, role_of

SAME_MAGNIFICATION = 0.15
"""Pixel sizes within this share of each other count as one magnification."""

StrPath = str | PathLike[str]


@dataclass(frozen=True, eq=False)
class Slide:
    path: Path
    name: str
    fields: tuple[Cube, ...]
    pixel_size: float | None
    """Micrometres."""

    @property
    def shape(self) -> tuple[int, int]:
        """(y, x) of the mosaic."""
        height, width = (max(f.origin[i] + f.shape[i + 1] for f in self.fields) for i in (0, 1))
        return height, width

    @property
    def simulated(self) -> bool:
        return any(field.simulated for field in self.fields)

    @property
    def fingerprint(self) -> str:
        """A digest of the fields' values, whatever their names and order."""
        joined = "".join(sorted(field.fingerprint for field in self.fields))
        return hashlib.blake2b(joined.encode(), digest_size=8).hexdigest()

    def stamp(self, *, copies_differ: bool = False) -> str:
        """A digest that changes with any file. `copies_differ` also sees a restored date."""
        found = [(file.name, file.stat()) for file in self.files]
        files = [
            (name, s.st_size, s.st_mtime_ns, s.st_ctime_ns * copies_differ) for name, s in found
        ]
        content = (
            files,
            self.pixel_size,
            [(field.fingerprint, field.scale) for field in self.fields],
        )
        return hashlib.blake2b(repr(content).encode(), digest_size=8).hexdigest()

    @property
    def files(self) -> list[Path]:
        """Every file that the slide's values depend on."""
        cubes = (cube for f in self.fields for cube in (f, f.white, f.dark, f.raw) if cube)
        return list(dict.fromkeys(file for cube in cubes for file in cube.files))


def open_slide(
    path: StrPath,
    *,
    pixel_size: float | None = None,
    white: StrPath | None = None,
    dark: StrPath | None = None,
    band_axis: int | str | None = None,
    wavelengths: Wavelengths | None = None,
    scale: float | str | None = None,
) -> Slide:
    """Open a folder of fields, or one cube.

    `pixel_size` (micrometres), `white` and `dark` override what the files and the folder say.
    `Reading` describes the other options.
    """
    path, reading = Path(path).expanduser(), Reading(band_axis, wavelengths, scale)
    if pixel_size is not None and not 0 < pixel_size < math.inf:
        raise InputError(f"{path}: the pixel size must be a positive number, not {pixel_size}")
    with naming(path):
        chosen = [
            read_cube(Path(file).expanduser(), reading) if file else None for file in (white, dark)
        ]
        fields = find_fields(path, reading) if path.is_dir() else [read_cube(path, reading)]
        if path.is_dir() and any(chosen):
            taken = {cube.path.resolve() for cube in chosen if cube}
            fields = [field for field in fields if field.path.resolve() not in taken]
        if not fields:
            raise InputError(f"{path}: no cubes were found in this folder")
        references = References(chosen[0], chosen[1], reading)
        fields = [
            field
            if role_of(field.path.name)
            else references.attach(field, look_above=_has_own_folder(field, path))
            for field in fields
        ]
    name = path.resolve().name if path.is_dir() else fields[0].name
    return Slide(path, name, _laid_out(fields), pixel_size or _common_pixel_size(fields))


def same_magnification(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=SAME_MAGNIFICATION)


def _has_own_folder(field: Cube, slide: Path) -> bool:
    return field.path.stem.lower() == "raw" or (slide.is_dir() and field.path.parent != slide)


def _common_pixel_size(fields: list[Cube]) -> float | None:
    known = [(field.pixel_size, field.path) for field in fields if field.pixel_size]
    if not known:
        return None
    (finest, one), (coarsest, other) = min(known), max(known)
    if not same_magnification(finest, coarsest):
        raise InputError(
            f"{other}: its pixels are {coarsest:g} µm but those of {one.name} are {finest:g} µm; "
            "a slide's fields must share one magnification"
        )
    return known[0][0]


def _laid_out(fields: list[Cube]) -> tuple[Cube, ...]:
    """Place the fields in reading order on a near-square grid, with gaps for their names."""
    height, width = (max(field.shape[axis] for field in fields) for axis in (1, 2))
    gap = max(4, max(height, width) // 9)
    columns = math.ceil(math.sqrt(len(fields)))
    return tuple(
        replace(field, origin=(index // columns * (height + gap), index % columns * (width + gap)))
        for index, field in enumerate(fields)
    )
