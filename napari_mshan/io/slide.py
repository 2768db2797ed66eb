"""A slide: a bag of fields, laid out as a mosaic or cut from a scan."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from napari_mshan.errors import InputError, naming
from napari_mshan.io.cube import Cube
from napari_mshan.io.folders import entries, find_fields
from napari_mshan.io.formats import read_cube
from napari_mshan.io.reading import Reading, Wavelengths, positive
from napari_mshan.io.references import References, role_of
from napari_mshan.io.scan import Scan, is_scan
from napari_mshan.io.tiles import RESOLUTION, ScanTiles

SAME_MAGNIFICATION = 0.15
"""Pixel sizes within this share of each other count as one magnification."""

StrPath = str | PathLike[str]


@dataclass(frozen=True, eq=False)
class Slide:
    path: Path
    name: str
    fields: Sequence[Cube]
    pixel_size: float | None
    """Micrometres a pixel of the mosaic, or of the scan's finest level."""

    @property
    def scan(self) -> Scan | None:
        return self.fields.scan if isinstance(self.fields, ScanTiles) else None

    @property
    def resolution(self) -> float | None:
        """Micrometres a pixel of the fields."""
        return self.fields[0].pixel_size if self.scan else self.pixel_size

    @property
    def kinds(self) -> Sequence[Cube]:
        """The fields whose headers could differ: one tile stands for all of a scan's."""
        return self.fields[:1] if self.scan else self.fields

    @property
    def shape(self) -> tuple[int, int]:
        """(y, x) of the mosaic or the scan."""
        if self.scan:
            return self.scan.shape
        height, width = self._boxes[:, 1].max(axis=0).tolist()
        return height, width

    @property
    def simulated(self) -> bool:
        return any(field.simulated for field in self.kinds)

    @property
    def fingerprints(self) -> list[str]:
        """Digests of the values: each field's, or a scan's at any resolution."""
        return [self.scan.fingerprint] if self.scan else [f.fingerprint for f in self.fields]

    @property
    def fingerprint(self) -> str:
        """A digest of the fields' values, whatever their names and order."""
        joined = "".join(sorted(self.fingerprints))
        return hashlib.blake2b(joined.encode(), digest_size=8).hexdigest()

    @property
    def files(self) -> list[Path]:
        """Every file that the slide's values depend on."""
        cubes = (cube for f in self.kinds for cube in (f, f.white, f.dark, f.raw) if cube)
        return list(dict.fromkeys(file for cube in cubes for file in cube.files))

    def stamp(self, *, copies_differ: bool = False) -> str:
        """A digest that changes with any file. `copies_differ` also sees a restored date."""
        found = [(file.name, file.stat()) for file in self.files]
        files = [
            (name, s.st_size, s.st_mtime_ns, s.st_ctime_ns * copies_differ) for name, s in found
        ]
        values = list(zip(self.fingerprints, (field.scale for field in self.kinds), strict=True))
        content = repr((files, self.pixel_size, values))
        return hashlib.blake2b(content.encode(), digest_size=8).hexdigest()

    def at(self, resolution: float | None) -> "Slide":
        """A scan, cut into tiles of these micrometres a pixel. Other slides stay as they are."""
        if not self.scan or not resolution or resolution == self.resolution:
            return self
        return replace(self, fields=ScanTiles.find(self.scan, resolution))

    def field_at(self, y: float, x: float) -> int | None:
        """The index of the field that holds a place, counted from the first pixel's corner."""
        holds = ((self._boxes[:, 0] <= (y, x)) & (self._boxes[:, 1] > (y, x))).all(axis=1)
        return int(holds.argmax()) if holds.any() else None

    @cached_property
    def _boxes(self) -> np.ndarray:
        """(field, start or stop, y or x)."""
        return np.array([(field.origin, field.extent) for field in self.fields]).cumsum(axis=1)


def open_slide(
    path: StrPath,
    *,
    pixel_size: float | str | None = None,
    resolution: float = RESOLUTION,
    white: StrPath | None = None,
    dark: StrPath | None = None,
    band_axis: int | str | None = None,
    wavelengths: Wavelengths | None = None,
    scale: float | str | None = None,
) -> Slide:
    """Open a folder of fields, one cube, or a whole-slide scan.

    `pixel_size` (micrometres), `white` and `dark` override what the files and the folder say.
    A scan's tiles have `resolution` micrometres a pixel. `Reading` describes the other options.
    """
    path, reading = Path(path).expanduser(), Reading(band_axis, wavelengths, scale)
    size = None if pixel_size is None else positive(pixel_size, "pixel size", path)
    with naming(path):
        if is_scan(path):
            scan = Scan.open(path, size)
            tiles = ScanTiles.find(scan, positive(resolution, "resolution", path))
            return Slide(path, path.stem, tiles, scan.pixel_size)
        chosen = [
            read_cube(Path(file).expanduser(), reading) if file else None for file in (white, dark)
        ]
        fields = find_fields(path, reading) if path.is_dir() else [read_cube(path, reading)]
        if path.is_dir() and any(chosen):
            taken = {cube.path.resolve() for cube in chosen if cube}
            fields = [field for field in fields if field.path.resolve() not in taken]
        if not fields and (scans := [file for file in entries(path) if is_scan(file)]):
            raise InputError(f"{path}: each scan is a slide; open one, such as {scans[0].name}")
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
    return Slide(path, name, _laid_out(fields), size or _common_pixel_size(fields))


def spread(fields: Sequence[Cube], most: int) -> Sequence[Cube]:
    """At most so many of the fields, evenly spread."""
    return fields[:: -(-len(fields) // most)]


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
