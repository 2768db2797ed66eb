"""A slide: a bag of fields, laid out as a mosaic or cut from a scan."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_mshan.displays import Displayed
from napari_mshan.errors import InputError, as_path, naming_errors
from napari_mshan.io.bag import BAG_SUFFIXES, BagTiles, FeatureBag, is_meant_as_bag
from napari_mshan.io.band_files import band_stacks
from napari_mshan.io.contents import entries, files_under, series_in
from napari_mshan.io.cube import Cube, Modality
from napari_mshan.io.envi import Folder
from napari_mshan.io.file_version import Version, file_version
from napari_mshan.io.folders import Contents, find_fields
from napari_mshan.io.formats import is_file, read_cube, scan_format, whole_slide
from napari_mshan.io.hashing import FieldHashes, hash_fields
from napari_mshan.io.in_memory import cube_of, fields_of
from napari_mshan.io.landmarks import LANDMARK, find_landmarks
from napari_mshan.io.read_options import ReadOptions, Wavelengths, positive
from napari_mshan.io.references import References
from napari_mshan.io.roles import is_reference, role_of
from napari_mshan.io.scan import Scan
from napari_mshan.io.tiles import RESOLUTION, ScanTiles
from napari_mshan.io.unread_formats import not_read
from napari_mshan.messages import listed

SAME_MAGNIFICATION = 0.15
"""Pixel sizes within this share of each other count as one magnification."""

StrPath = str | PathLike[str]


@dataclass(frozen=True, eq=False, repr=False)
class Slide(Displayed):
    analysis_class = "analyses.slides:SlideAnalysis"

    path: Path
    name: str
    fields: Sequence[Cube]
    pixel_size: float | None
    """Micrometres a pixel of the mosaic, or of the scan's finest level."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The files in its folder that were not read, and why."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """What `open_slide` was given."""
    versions: tuple[tuple[int, int, int], ...] = ()
    """The size and the dates of each of its `files`, when it was opened."""
    in_memory: bool = False
    """Whether it was made of arrays or cubes, so that its `path` is only a name."""

    @property
    def notes(self) -> list[str]:
        names = defaultdict(list)
        for name, reason in self.left_out.items():
            names[reason].append(name)
        notes = [f"Left out ({reason}): {listed(files, 10)}." for reason, files in names.items()]
        if isinstance(self.fields, ScanTiles) and (pale := self.fields.pale):
            notes.append(f"Left out (too pale to tell from glass, as fat is): {pale:,} tiles.")
        return notes

    @property
    def crop(self) -> tuple[int, int]:
        """(y, x) of QuPath's origin, which is the corner of a scan's stated bounds."""
        return self.scan.bounds[:2] if isinstance(self.scan, Scan) else (0, 0)

    @property
    def scan(self) -> Scan | FeatureBag | None:
        """What the fields are tiles of."""
        return self.fields.scan if isinstance(self.fields, ScanTiles | BagTiles) else None

    @property
    def modality(self) -> Modality:
        return self.fields[0].modality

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

    @cached_property
    def hashes(self) -> FieldHashes:
        """Unlike the fingerprints, these survive a change of format or of scale."""
        return hash_fields(() if self.modality is Modality.FEATURES else self.fields)

    @cached_property
    def landmarks(self) -> np.ndarray:
        """Of the fields that have a hash. These also survive cropping and shifting."""
        found = (find_landmarks(self.fields[index], index) for index in self.hashes.fields)
        return np.concatenate([np.empty(0, LANDMARK), *found])

    @property
    def files(self) -> list[Path]:
        """Every file that the slide's values depend on."""
        cubes = (cube for f in self.kinds for cube in (f, f.white, f.dark, f.raw) if cube)
        return list(dict.fromkeys(file for cube in cubes for file in cube.files))

    def at(self, resolution: float | None) -> Slide:
        """A scan, cut into tiles of these micrometres a pixel. Other slides stay as they are."""
        if not isinstance(self.scan, Scan) or not resolution or resolution == self.resolution:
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
    path: StrPath | Slide | Cube | ArrayLike | Sequence[Cube | ArrayLike],
    *,
    pixel_size: float | str | None = None,
    resolution: float = RESOLUTION,
    white: StrPath | Cube | ArrayLike | None = None,
    dark: StrPath | Cube | ArrayLike | None = None,
    band_axis: int | str | None = None,
    wavelengths: Wavelengths | None = None,
    scale: float | str | None = None,
) -> Slide:
    """Open a folder of fields, one cube, a whole-slide scan or a feature bag.

    Cubes and (band, y, x) arrays in memory, alone or in a list, are fields too.
    `pixel_size` (micrometres), `white` and `dark` override what the files and the folder say.
    A scan's tiles have `resolution` micrometres a pixel. `ReadOptions` describes the other options.
    """
    read_options = ReadOptions(band_axis, wavelengths, scale)
    given = {"pixel_size": pixel_size, "white": white, "dark": dark} | vars(read_options)
    options = {key: value for key, value in given.items() if value is not None}
    if isinstance(path, Slide) and not options:
        return path
    chosen = [_reference(*pair, read_options) for pair in ((white, "white"), (dark, "dark"))]
    if not isinstance(path, str | PathLike):
        slide = _from_memory(path, pixel_size, read_options, *chosen)
        return replace(slide, versions=file_versions(slide))
    path = Path(path).expanduser()
    size = None if pixel_size is None else positive(pixel_size, "pixel size", path)
    with naming_errors(path):
        source = series_in(path) or path
        if kind := scan_format(source, alone=True):
            scan = Scan.open(source, kind.open, size)
            tiles = ScanTiles.find(scan, positive(resolution, "resolution", path))
            slide = Slide(path, _name(path), tiles, scan.pixel_size)
        elif path.suffix.lower() in BAG_SUFFIXES and path.is_file() and is_meant_as_bag(path):
            bag = FeatureBag.open(path, size)
            slide = Slide(path, path.stem, BagTiles.of(bag), bag.pixel_size)
        else:
            slide = _open_cubes(path, size, read_options, *chosen)
        return replace(slide, options=options, versions=file_versions(slide))


def open_cube(
    path: StrPath,
    *,
    band_axis: int | str | None = None,
    wavelengths: Wavelengths | None = None,
    scale: float | None = None,
) -> Cube:
    """Open one cube without reading its values. `ReadOptions` describes the options."""
    return _one_cube(
        as_path(path, "the path of a cube"), ReadOptions(band_axis, wavelengths, scale)
    )


def _one_cube(path: Path, read_options: ReadOptions) -> Cube:
    """A file, or a folder of band files."""
    with naming_errors(path := path.expanduser()):
        files = entries(path) if path.is_dir() and not is_file(path) else []
        stacks = band_stacks(files, Folder(files), read_options)
    return stacks[0] if len(stacks) == 1 else read_cube(path, read_options)


def _reference(given: Any, role: str, read_options: ReadOptions) -> Cube | None:
    if isinstance(given, str | PathLike):
        return _one_cube(Path(given), read_options) if given else None
    return None if given is None else cube_of(given, role, read_options)


def _from_memory(
    source: Any,
    pixel_size: float | str | None,
    read_options: ReadOptions,
    white: Cube | None,
    dark: Cube | None,
) -> Slide:
    """It has no path to be opened again from."""
    fields = fields_of(source, read_options)
    references = References(fields, white, dark, read_options)
    fields = [
        field
        if field.white and not (white or dark)
        else references.attach(field, look_above=_has_own_folder(field, field.path))
        for field in fields
    ]
    path = Path(fields[0].name if len(fields) == 1 else "slide")
    size = None if pixel_size is None else positive(pixel_size, "pixel size", path)
    laid_out = _laid_out(fields)
    return Slide(path, path.name, laid_out, size or _common_pixel_size(fields), in_memory=True)


def file_versions(slide: Slide) -> tuple[Version, ...]:
    return tuple(map(file_version, slide.files))


def _name(path: Path) -> str:
    return path.stem.removesuffix(".ome") if is_file(path) else path.resolve().name


def _open_cubes(
    path: Path, size: float | None, read_options: ReadOptions, white: Cube | None, dark: Cube | None
) -> Slide:
    if is_folder := path.is_dir() and not is_file(path):
        chosen = [cube.path.resolve() for cube in (white, dark) if cube]
        fields, unused, left_out = find_fields(path, read_options, chosen)
    else:
        fields, unused, left_out = Contents([read_cube(path, read_options)], [], {})
    if not fields and (scans := [file for file in files_under(path) if whole_slide(file)]):
        kind = whole_slide(scans[0]).removeprefix("a ")
        raise InputError(f"{path}: each {kind} is a slide; open one, such as {scans[0].name}")
    if not fields and (unread := next(filter(not_read, left_out), None)):
        raise InputError(f"{unread}: {not_read(unread)}")
    if not fields:
        names = listed([file.name for file in (*unused, *left_out)])
        raise InputError(
            f"{path}: no fields were found in this folder" + f", only {names}" * bool(names)
        )
    role = None if is_folder else role_of(path.name)
    if not (role and is_reference(fields[0], role, [])):  # a reference is viewed as it is
        references = References(fields, white, dark, read_options)
        fields = [
            references.attach(field, look_above=_has_own_folder(field, path)) for field in fields
        ]
    if not any(field.raw for field in fields):  # a twin's references have done their work
        applied = {
            cube.path.absolute() for field in fields for cube in (field.white, field.dark) if cube
        }
        left_out |= {
            f: "a reference that was not applied" for f in unused if f.absolute() not in applied
        }
    return Slide(
        path,
        path.resolve().name if is_folder else fields[0].name,
        _laid_out(fields),
        size or _common_pixel_size(fields),
        {file.relative_to(path).as_posix(): reason for file, reason in left_out.items()},
    )


def _has_own_folder(field: Cube, slide: Path) -> bool:
    return field.path.stem.lower() == "raw" or (slide.is_dir() and field.path.parent != slide)


def _common_pixel_size(fields: list[Cube]) -> float | None:
    known = [(field.pixel_size, field.path) for field in fields if field.pixel_size]
    if not known:
        return None
    (finest, one), (coarsest, other) = min(known), max(known)
    if not math.isclose(finest, coarsest, rel_tol=SAME_MAGNIFICATION):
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
