"""The cubes among some files, and why each other file was left out."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from napari_mshan.errors import InputError
from napari_mshan.io.bag import is_bag
from napari_mshan.io.band_files import band_stacks
from napari_mshan.io.cube import PICTURE_BANDS, Cube
from napari_mshan.io.envi import DATA_SUFFIXES, Folder
from napari_mshan.io.envi_header import Header
from napari_mshan.io.formats import (
    ARRAYS,
    PICTURES,
    is_file,
    is_ours,
    read_cube,
    scan_format,
    suffix_of,
    whole_slide,
)
from napari_mshan.io.headerless import SIDECARS, NotACube, check_axes
from napari_mshan.io.read_options import ReadOptions
from napari_mshan.io.roles import FIELD_SHARE, derived_kind, role_of
from napari_mshan.io.structure import same_tissue
from napari_mshan.io.unread_formats import not_read
from napari_mshan.io.vendor_scans import dicom_series

CAMERA_DATA = set(DATA_SUFFIXES) - {"", ".dat", ".bin", ".img"}
"""A file with one of these endings and no header is a cube that cannot be read."""
DOCUMENTS = {
    ".txt", ".csv", ".tsv", ".md", ".log", ".xml", ".xsl", ".json", ".geojson", ".yaml", ".yml",
    ".ini", ".cfg", ".db", ".html", ".pdf", ".doc", ".docx", ".xls", ".xlsx", ".sta", ".enp",
}  # fmt: skip
MOST_FOLDERS = 20_000
SYSTEM_FOLDERS = ("__macosx", "$recycle.bin", "system volume information", "lost+found")
SPECIM_FOLDERS = ("capture", "results", "metadata")

MAPS = "maps.ome.tif"
EXPORTED = (MAPS, "picture.ome.tif", "unassessed.ome.tif")
OUTPUT_FOLDERS = (("run.json", "splits.csv"), (MAPS,), EXPORTED[-1:])
"""The files that mark a folder as a run, and as a slide's results."""

LeftOut = dict[Path, str]


def natural(path: Path) -> list[int | str]:
    """A sort key under which `field2` comes before `field10`."""
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in natural order, without the system's files or our own output."""
    return sorted(sorted(path for path in folder.iterdir() if not _is_clutter(path)), key=natural)


def files_under(folder: Path, unreadable: list[Path] | None = None) -> Iterator[Path]:
    """At any depth, the shallowest first. A folder that links lead to twice is read once.

    A hidden folder is listed, not entered. A subfolder that may not be read is an error, unless
    there is a list for the `unreadable`.
    """
    waiting, seen = [folder], {folder.resolve()}
    for current in waiting:
        try:
            children = entries(current)
        except PermissionError:
            if unreadable is None or current == folder:
                raise
            unreadable.append(current)
            continue
        for path in children:
            if not path.is_dir() or is_file(path) or path.name.startswith("."):
                yield path
            elif path.resolve() not in seen and not folder.resolve().is_relative_to(path.resolve()):
                seen.add(path.resolve())
                waiting.append(path)
        if len(waiting) > MOST_FOLDERS:
            raise InputError(f"{folder}: it is past the limit of {MOST_FOLDERS:,} folders")


def by_identifier(folder: Path) -> dict[str, list[Path]]:
    """A folder's files, by their names without a suffix."""
    files = defaultdict(list)
    for file in entries(folder):
        for name in {file.stem, file.stem.removesuffix(".ome")}:
            files[name].append(file)
    return files


def may_be_slide(file: Path) -> bool:
    known = file.suffix.lower() in (".hdr", *ARRAYS, *PICTURES)
    return not is_document(file) and bool(known or whole_slide(file) or not_read(file))


def series_in(folder: Path) -> Path | None:
    """The main file of a folder that holds one DICOM series, and no other slide."""
    if not folder.is_dir() or is_file(folder):
        return None
    files = [file for file in entries(folder) if not is_document(file)]
    if any(file.is_dir() or file.suffix.lower() in (".hdr", *ARRAYS) for file in files):
        return None
    series = dicom_series(scans := list(filter(whole_slide, files)))
    return series[0][0] if len(series) == 1 and len(series[0]) == len(scans) else None


def is_folder_of_parts(folder: Path) -> bool:
    """Whether its files are the levels of one scan, or bands."""
    with suppress(OSError, InputError):
        files = entries(folder)
        return bool(series_in(folder) or band_stacks(files, Folder(files), ReadOptions()))
    return False


def is_offered(path: Path) -> bool:
    """Whether a path is plainly a slide, and not a picture that another program should get."""
    with suppress(OSError):
        tiled = scan_format(path, alone=True) or is_bag(path)
        return bool(tiled or is_ours(path) or is_folder_of_parts(path))
    return False


def is_document(file: Path) -> bool:
    return file.suffix.lower() in DOCUMENTS or file.name in SIDECARS


def spectral(cubes: Sequence[Cube]) -> bool:
    return any(cube.shape[0] > PICTURE_BANDS for cube in cubes)


def home(file: Path) -> Path:
    """The folder that a file belongs to. Specim spreads one capture over three."""
    above = file.parent.parent
    specim = file.parent.name.lower() in SPECIM_FOLDERS and (above / "capture").is_dir()
    return above if specim else file.parent


def cubes_among(
    files: Sequence[Path], read_options: ReadOptions
) -> tuple[dict[Path, Cube], LeftOut]:
    """The cubes by their files, in the files' order. A file that may be a broken cube raises."""
    files = [file for file in files if not is_document(file)]
    left_out = {file: "hidden" for file in files if file.name.startswith(".")}
    by_folder = defaultdict(list)
    for file in files:
        by_folder[file.parent].append(file)
    listings = {folder: Folder(folder_files) for folder, folder_files in by_folder.items()}
    readable: dict[Path, Cube] = {}
    namesakes: dict[tuple[Path, str], Cube] = {}
    failures: dict[Path, InputError] = {}
    files = _with_stacks(files, by_folder, listings, read_options, readable)
    for suffixes in ({".hdr"}, ARRAYS, PICTURES):
        previews = suffixes is PICTURES and spectral(list(readable.values()))
        used = {file for cube in readable.values() for file in cube.files}
        for file in (f for f in files if suffix_of(f) in suffixes and f not in left_out):
            if file in readable or file.absolute() in used:
                continue
            if reason := "a picture beside spectral cubes" if previews else whole_slide(file):
                left_out[file] = reason
                continue
            key = (home(file), re.sub(r"^reflectance_|\.ome$", "", file.stem.lower()))
            try:
                options = ReadOptions() if suffixes is PICTURES else read_options
                cube = _read_like(namesakes.get(key), file, options, listings[file.parent])
            except NotACube:
                left_out[file] = "not a cube"
            except InputError as error:
                failures[file] = error
            else:
                first = namesakes.setdefault(key, cube)
                if first is cube:
                    readable[file] = cube
                elif first.shape[0] == cube.shape[0] and same_tissue(first, cube):
                    left_out[file] = "a copy of the cube of the same name"
                else:
                    readable[file] = replace(cube, name=file.name)
    if spectral(list(readable.values())):
        pictures = [file for file, cube in readable.items() if not spectral([cube])]
        left_out |= dict.fromkeys(pictures, "a picture beside spectral cubes")
    cubes = {file: readable[file] for file in files if file in readable and file not in left_out}
    return cubes, left_out | _unread(files, listings, cubes, left_out, failures)


def _with_stacks(
    files: Sequence[Path],
    by_folder: dict[Path, list[Path]],
    listings: dict[Path, Folder],
    read_options: ReadOptions,
    readable: dict[Path, Cube],
) -> list[Path]:
    """Put the cubes of band files into `readable`, and keep one file for each.

    Beside a cube in one file, such files are its previews.
    """
    if any(map(_holds_cube, files)):
        return list(files)
    for folder, siblings in by_folder.items():
        shown = [file for file in siblings if not file.name.startswith(".")]
        for cube in band_stacks(shown, listings[folder], read_options):
            readable[folder / cube.path.name] = cube
    merged = {file.absolute() for cube in readable.values() for file in cube.files[1:]}
    return [file for file in files if file.absolute() not in merged]


def _holds_cube(file: Path) -> bool:
    if role_of(file.name):
        return False
    with suppress(InputError):
        if file.suffix.lower() == ".hdr":
            return Header(file).whole("bands") > 1
    return suffix_of(file) in ARRAYS and is_ours(file)


def _is_clutter(path: Path) -> bool:
    """What is hidden counts only if it looks like a cube, or like a folder of them."""
    if path.name.startswith(("._", ".partial-")) or path.name.casefold() in SYSTEM_FOLDERS:
        return True
    if path.name.startswith("."):
        files = path.glob("*") if path.is_dir() else [path]
        return not any(file.suffix.lower() in (".hdr", *ARRAYS, *PICTURES) for file in files)
    return (
        path.is_dir()
        and any(all((path / name).exists() for name in names) for names in OUTPUT_FOLDERS)
        and not any(
            file.suffix.lower() in (".hdr", *ARRAYS) and file.name not in EXPORTED
            for file in path.iterdir()
        )
    )


def _read_like(
    namesake: Cube | None, file: Path, read_options: ReadOptions, listing: Folder
) -> Cube:
    """An array exported from a cube has that cube's bands, along whichever axis shows it."""
    if namesake and file.suffix.lower() in ARRAYS and read_options.band_axis is None:
        check_axes(file, shape := ARRAYS[file.suffix.lower()](file).shape)
        for axis in (axis for axis in range(3) if shape[axis] == namesake.shape[0]):
            with suppress(InputError):
                cube = read_cube(file, replace(read_options, band_axis=axis), listing)
                if same_tissue(namesake, cube):
                    return cube
    return read_cube(file, read_options, listing)


def _unread(
    files: Sequence[Path],
    listings: dict[Path, Folder],
    cubes: dict[Path, Cube],
    left_out: LeftOut,
    failures: dict[Path, InputError],
) -> LeftOut:
    """Account for the remaining files. One that could be a field stops the slide."""
    fields = list(cubes.values())
    sizes = (max(file.stat().st_size for file in cube.files) for cube in fields)
    least = FIELD_SHARE * min(sizes, default=0)
    endings = CAMERA_DATA | {file.suffix.lower() for cube in fields for file in cube.files} - {""}
    unread, used = {}, {file for cube in fields for file in cube.files}
    for file in (file for file in files if file not in cubes and file not in left_out):
        listing, suffix = listings[file.parent], file.suffix.lower()
        data = listing.data_of(file) if suffix == ".hdr" else [file]
        named = derived_kind(file.name) or derived_kind(file.parent.name)
        if file in failures:
            if not (named and data and data[0].stat().st_size < least):
                raise failures[file]
        elif file.absolute() in used or (suffix in DATA_SUFFIXES and listing.header_of(file)):
            continue
        elif (
            suffix in DATA_SUFFIXES
            and not whole_slide(file)
            and (
                (suffix in endings and not named)
                or (file.stat().st_size >= least and (spectral(fields) or (suffix and not fields)))
            )
        ):
            raise InputError(f"{file}: no ENVI header ({file.stem}.hdr) lies beside it")
        unread[file] = whole_slide(file) or not_read(file) or "not readable as a cube"
    return unread
