"""Finding the slides in a lab's folders, and drafting a cohort table for them."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.columns import REQUIRED
from napari_mshan.io.contents import entries, files_under, is_document, series_in, spectral
from napari_mshan.io.cube import Cube
from napari_mshan.io.folders import find_fields, merge_twins
from napari_mshan.io.formats import (
    ARRAYS,
    PICTURES,
    is_file,
    is_ours,
    read_cube,
    suffix_of,
    whole_slide,
)
from napari_mshan.io.labels import meaning
from napari_mshan.io.read_options import ReadOptions
from napari_mshan.io.roles import is_reference, role_of, words_of
from napari_mshan.io.tables import write_table
from napari_mshan.io.vendor_scans import dicom_series
from napari_mshan.messages import listed

Folders = Literal["slides", "classes"]
"""What a folder of loose cubes is: one slide, or a class in which each cube is a slide."""
MOST_CLASSES = 12
FIELD_NAME = re.compile(r"(field|fov|roi)[\W_]*\d", re.I)
NUMBERED_CLASS = re.compile(
    r"((class|grade|g|type|stage|group|label|gleason)[\W_]*)?\d|\d[\W_]+[^\W\d]+", re.I
)


class UnclearFolders(InputError):
    """Only the user can say whether some folders are slides or classes."""

    def __init__(self, folders: list[Path]) -> None:
        self.question = (
            f"{listed([folder.name for folder in folders])} could each be one slide, or a class "
            "in which each cube is a slide."
        )
        super().__init__(
            f"{folders[0].parent}: {self.question} Say which with --folders slides or --folders "
            "classes"
        )


@dataclass
class Discovery:
    folder: Path
    labels: dict[Path, str] = field(default_factory=dict)
    """Each slide, and the class that its folders name or ''."""
    left_out: list[Path] = field(default_factory=list)
    unreadable: list[Path] = field(default_factory=list)
    parts: set[Path] = field(default_factory=set)
    """The files and folders that belong to a slide which another file stands for."""

    @property
    def notes(self) -> list[str]:
        causes = {"as part of no slide": self.left_out, "with no right to read": self.unreadable}
        return [
            f"Left out, {cause}: {listed([self._named(path) for path in paths], len(paths))}."
            for cause, paths in causes.items()
            if paths
        ]

    def _named(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()


def find_slides(folder: Path, unclear: Folders | None = None, *, sure: bool = False) -> Discovery:
    """Scans, folders that open as one slide, and cubes loose in `folder` or in a class's.

    `unclear` settles folders that could be slides or classes. If `sure`, it overrules their names.
    """
    discovery = Discovery(folder)
    with naming_errors(folder):
        files = [
            file for file in files_under(folder, discovery.unreadable) if not is_document(file)
        ]
        _search(
            folder,
            "",
            discovery,
            {parent for file in files for parent in file.parents},
            unclear,
            sure,
        )
    stems = {
        (slide.parent, slide.stem) for slide in discovery.labels if slide.suffix.lower() == ".hdr"
    }
    discovery.left_out = [
        file
        for file in files
        if discovery.labels.keys().isdisjoint((file, *file.parents))
        and discovery.parts.isdisjoint((file, *file.parents))
        and (
            file.suffix.lower() in (*ARRAYS, *PICTURES)
            or stems.isdisjoint((file.parent, name) for name in (file.stem, file.name))
        )
        and not role_of(file.name)
    ]
    return discovery


def draft_cohort(folder: Path, folders: Folders | None = None) -> tuple[Path, Discovery]:
    """Write `cohort.csv` for a folder of slides, and return it with what was found.

    A subfolder named for a class gives the label. Patients are left for the user to fill in: a
    guess could put one person on both sides of a split.
    """
    table = folder / "cohort.csv"
    if table.exists():
        raise InputError(f"{table}: this table exists already, and was left as it is")
    discovery = find_slides(folder, folders, sure=bool(folders))
    if not discovery.labels:
        raise InputError(
            " ".join([f"{folder}: no slides were found in this folder.", *discovery.notes])
        )
    rows = [
        (slide.relative_to(folder).as_posix(), "", label)
        for slide, label in discovery.labels.items()
    ]
    write_table(table, REQUIRED, rows)
    return table, discovery


def _search(
    folder: Path,
    label: str,
    discovery: Discovery,
    filled: set[Path],
    unclear: Folders | None,
    sure: bool,
) -> None:
    """`filled` are the folders with files under them, each reached by one path."""
    children = entries(folder)
    series = dicom_series(path for path in children if whole_slide(path))
    discovery.parts |= {file for files in series for file in files[1:]}
    discovery.parts |= {p.with_suffix("") for p in children if p.suffix.lower() == ".mrxs"}
    children = [path for path in children if path not in discovery.parts]
    bags = {sub: _fields_of(sub) for sub in children if sub in filled and not is_file(sub)}
    classes = _class_folders({} if label else bags, unclear, sure)
    loose = _loose_slides(
        [path for path in children if is_file(path)], discovery, pictures=not bags
    )
    for path in children:
        inner_label = path.name if path in classes or _class_named(path.name) else label
        if path in loose:
            discovery.labels[path] = label
        elif path in bags and (path in classes or bags[path] is None):
            _search(path, inner_label, discovery, filled, unclear, sure)
        elif path in bags:
            discovery.labels[path] = inner_label


def _class_named(name: str) -> bool:
    return name[0].isalpha() and bool(meaning(name))


def _class_folders(
    bags: dict[Path, list[Cube] | None], unclear: Folders | None, sure: bool
) -> set[Path]:
    """Which of some sibling folders are classes. The others are slides, or hold slides."""
    if sure:
        return set(bags) if unclear == "classes" else set()
    # Each slide numbers its fields afresh. Numbers that run on across folders count slides.
    names = [cube.name for fields in bags.values() for cube in fields or []]
    afresh = sum(map(bool, bags.values())) == 1 or len(set(names)) < len(names)
    doubtful = {
        sub: fields or []
        for sub, fields in bags.items()
        if (NUMBERED_CLASS.fullmatch(sub.name) or not re.search(r"\d", sub.name))
        and not (afresh and fields and all(FIELD_NAME.match(cube.name) for cube in fields))
    }
    if any(_class_named(sub.name) for sub in doubtful):
        # One usual word does not make classes of `Smith` and `Jones`, or a slide of `tumour_2023`.
        others = [sub for sub, fields in bags.items() if fields and not _class_named(sub.name)]
        hinted = [
            s for s in others if any(map(_class_named, words_of(s.name))) and len(bags[s] or []) > 1
        ]
        guessed = [sub for sub in others if sub in doubtful]
        unsure = [sub for sub in hinted if sub not in doubtful] + guessed * (
            len(guessed) > 1 or afresh
        )
        if unsure and not unclear:
            raise UnclearFolders(unsure)
        return set(doubtful) - set(unsure)
    several = [sub for sub, fields in doubtful.items() if len(fields) > 1]
    if not (several and 1 < len(bags) <= MOST_CLASSES) or unclear:
        return set()
    raise UnclearFolders(several)


def _fields_of(folder: Path) -> list[Cube] | None:
    """None if it is no slide. A broken slide has none, and is listed so that checking finds it."""
    if series_in(folder):
        return []
    try:
        fields = find_fields(folder, ReadOptions()).fields
    except InputError, PermissionError:
        return [] if any(is_file(path) and is_ours(path) for path in entries(folder)) else None
    if any(map(whole_slide, files_under(folder))) and not spectral(fields):  # the scans' previews
        return None
    return fields or None


def _loose_slides(files: list[Path], discovery: Discovery, *, pictures: bool) -> set[Path]:
    """Scans and cubes, without references and twins; or failing those, perhaps pictures."""
    files = [file for file in files if not file.name.startswith(".")]
    slides = {
        file
        for file in files
        if whole_slide(file) or (suffix_of(file) in (".hdr", *ARRAYS) and is_ours(file))
    }
    if pictures and not slides:
        slides = {file for file in files if file.suffix.lower() in (*PICTURES, ".tif", ".tiff")}
    cubes = {}
    for file in slides:
        with suppress(InputError):
            cubes[file] = read_cube(file, ReadOptions())
    described = {part for cube in cubes.values() for part in cube.files[1:]}
    discovery.parts |= (parts := {file for file in slides if file.absolute() in described})
    slides, cubes = slides - parts, {file: cubes[file] for file in cubes.keys() - parts}
    roles = {file: role for file in slides if (role := role_of(file.name))}
    plain = [cubes[file] for file in files if file in cubes and file not in roles]
    for file, role in roles.items():
        with suppress(InputError):  # where it is unclear, the user sees it in the table
            if file not in cubes or is_reference(cubes[file], role, plain):
                slides.remove(file)
    return slides - {field.raw.path for field in merge_twins(plain) if field.raw}
