"""The cohort table: one row for each slide."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_mshan.errors import InputError, as_path
from napari_mshan.io.columns import OPENING, REQUIRED, find_table
from napari_mshan.io.contents import by_identifier, may_be_slide
from napari_mshan.io.cube import Cube
from napari_mshan.io.formats import PICTURES, whole_slide
from napari_mshan.io.labels import class_key, is_placeholder, split_classes
from napari_mshan.io.patients import patient_key, placeholders
from napari_mshan.io.scan import NoPixelSize
from napari_mshan.io.slide import Slide, StrPath, open_slide
from napari_mshan.io.tables import frame_cells, from_text, readings
from napari_mshan.io.tiff import TIFF_SUFFIXES
from napari_mshan.messages import listed
from napari_mshan.progress import Progress, with_progress

if TYPE_CHECKING:
    from pandas import DataFrame

type CohortSource = StrPath | DataFrame | Cohort

SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val",
          "test": "test", "testing": "test"}  # fmt: skip
COMPANIONS = (*TIFF_SUFFIXES, *PICTURES)


@dataclass(frozen=True)
class Row:
    line: int
    """The row's number, as a spreadsheet shows it."""
    slide: str
    patient: str
    label: str
    split: str = ""
    batch: str = ""
    white: str = ""
    dark: str = ""
    band_axis: str = ""
    wavelengths: str = ""
    scale: str = ""
    pixel_size: str = ""
    annotations: str = ""
    accession: str = ""


@dataclass(frozen=True)
class Cohort:
    """A table's rows, and the faults that the table alone shows."""

    path: Path
    rows: tuple[Row, ...]
    problems: tuple[str, ...]
    notes: tuple[str, ...] = ()
    """What was merged or left unread."""
    cells: Sequence[Sequence[str]] = field(default=(), compare=False, repr=False)
    """The header, then each of the `rows`, with every column as it was given."""
    folder: Path | None = None
    """What paths are relative to, for a table that began as a DataFrame."""
    _listings: dict[Path, dict[str, list[Path]]] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        return "a DataFrame" if self.folder else f"{self.path.parent.name}/{self.path.name}"

    def to_frame(self) -> DataFrame:
        """Every column that has a heading, as text. Those that training reads are as it does."""
        import pandas as pd

        header, *cells = self.cells
        frame = pd.DataFrame(
            [[*row, *[""] * len(header)][: len(header)] for row in cells], dtype=str
        )
        frame = frame.set_axis(list(header), axis=1).loc[:, lambda f: ~f.columns.duplicated()]
        read = {
            name: [getattr(row, name) for row in self.rows]
            for name in (*REQUIRED, *["batch"] * any(row.batch for row in self.rows))
        }
        others = [name for name in frame if name and name.casefold() not in read]
        return pd.concat([pd.DataFrame(read), frame[others]], axis=1)

    def with_rows(self, rows: Iterable[Row]) -> Cohort:
        """A table of these rows alone, with the columns that training reads."""
        header = [part.name for part in fields(Row)][1:]
        cells = [header, *([getattr(row, name) for name in header] for row in rows)]
        return _parsed(Path("DataFrame"), {"": cells}, REQUIRED, self.folder or self.path.parent)

    def locate(self, cell: str) -> Path:
        path = self._resolved(cell)
        header = path.with_name(path.name + ".hdr") if path.name else path
        return header if not path.exists() and header.exists() else path

    def _resolved(self, cell: str) -> Path:
        return (self.folder or self.path.parent) / Path(cell.replace("\\", "/")).expanduser()

    def slide_path(self, row: Row) -> Path:
        """An identifier with no suffix, as in CLAM's tables, finds its one file."""
        path = self._resolved(row.slide)
        if (index := Path(f"{path}.mrxs")).is_file():  # whose data lies in a folder of its name
            return index
        if path.exists() or not path.parent.is_dir():
            return path
        if path.parent not in self._listings:
            self._listings[path.parent] = by_identifier(path.parent)
        matches = [f for f in self._listings[path.parent].get(path.name, []) if may_be_slide(f)]
        if any(file.suffix.lower() == ".hdr" for file in matches):  # with its data, or a preview
            matches = [f for f in matches if f.suffix.lower() not in COMPANIONS or whole_slide(f)]
        if len(matches) > 1:
            names = " and ".join(file.name for file in matches)
            raise InputError(f"{path}: {names} could each be this slide; give one with its suffix")
        return matches[0] if matches else path

    def options(self, row: Row) -> dict[str, Any]:
        """A row's optional columns, for `open_slide`."""
        given = {key: getattr(row, key) for key in OPENING if getattr(row, key)}
        ranged = re.fullmatch(r"[\d.\s]+:[\d.\s]+", row.wavelengths)
        files = given.keys() & {"white", "dark", "" if ranged else "wavelengths"}
        return given | {key: str(self.locate(given[key])) for key in files}

    def open(self, row: Row, pixel_size: float | None = None) -> Slide:
        """`pixel_size` is for a slide that neither the row nor the files give one."""
        try:
            slide = open_slide(self.slide_path(row), **self.options(row))
        except NoPixelSize:
            slide = open_slide(self.slide_path(row), pixel_size=pixel_size)
        return slide if slide.pixel_size else replace(slide, pixel_size=pixel_size)

    def open_all(
        self, pixel_size: float | None, progress: Progress
    ) -> tuple[dict[Row, Slide], list[str]]:
        """The slides that open, and every problem of the table and of its slides."""
        opened: dict[Row, Slide] = {}
        owners: dict[object, Row] = {}
        problems = list(self.problems)
        for row in with_progress(
            [row for row in self.rows if row.slide], "Checking slides", progress
        ):
            try:
                slide = opened[row] = self.open(row, pixel_size)
                # The fingerprints catch a copy under another name.
                keys = [slide.fingerprint, *_identities(slide)]
            except InputError as error:
                problems.append(f"row {row.line}: {error}")
                continue
            earlier = (owners[key] for key in keys if key in owners)
            if first := next((owner for owner in earlier if same_data(opened[owner], slide)), None):
                problems.append(listed_twice(row, first))
            owners |= dict.fromkeys(keys, first or row)
        return opened, problems

    def left_out(self, slides: Mapping[Row, Slide]) -> list[str]:
        """The files in the slides' folders that were not read, by row."""
        notes = [f"Row {row.line}: {note}" for row, slide in slides.items() for note in slide.notes]
        more = [f"And {len(notes) - 5} more like these: see `mshan info`."] * (len(notes) > 5)
        return [" ".join(notes[:5] + more)] * bool(notes)

    def label_problems(self, positive: str | None, normal: str | None) -> list[str]:
        """Labels that would make a class of their own by mistake. A named one is a class."""
        rows = defaultdict(list)
        for row in self.rows:
            rows[row.label].append(row)
        meant = {class_key(name.strip()) for name in (positive, normal) if name}
        unknown = [
            text for text in rows if text and is_placeholder(text) and class_key(text) not in meant
        ]
        problems = [
            f"{lines(rows[label])}: the label {label!r} names no class; give the real one, or "
            "remove the row"
            for label in unknown
        ]
        for pair in split_classes(
            [label for label in rows if label and label not in unknown], normal
        ):
            rare, common = sorted(pair, key=lambda label: len(rows[label]))
            problems.append(
                f"{lines(rows[rare])}: the label {rare!r} may mean the same as {common!r}; use one "
                "word for one class, and clearly different words for two"
            )
        return problems

    def refusal(self, problems: Sequence[str]) -> InputError:
        count = f"{len(problems)} problem{'s' * (len(problems) > 1)}"
        return InputError(f"{self.path}: {count}:" + "".join(f"\n  {line}" for line in problems))


def read_cohort(
    source: CohortSource, required: Sequence[str] = REQUIRED, folder: Path | None = None
) -> Cohort:
    """The paths in a DataFrame are relative to the working directory."""
    if isinstance(source, Cohort):
        return source
    if hasattr(source, "to_records"):
        path, folder, sheets = Path("DataFrame"), Path.cwd(), {"": frame_cells(source)}
    else:
        path = as_path(source, "a cohort: the path of a table, or a DataFrame").absolute()
        if path.is_dir() and (path / "cohort.csv").exists():
            path /= "cohort.csv"
        if path.is_dir():
            raise InputError(
                f"{path}: a folder with no cohort.csv; `mshan cohort FOLDER` writes one"
            )
        sheets = readings(path)
    return _parsed(path, sheets, required, folder)


def _parsed(
    path: Path, sheets: Mapping[str, list[list[str]]], required: Sequence[str], folder: Path | None
) -> Cohort:
    table, start, columns, notes = find_table(path, sheets, required)
    rows, problems = [], []
    for line, cells in enumerate(table[start + 1 :], start + 2):
        values = {
            name: clean_cell(cells[i]) if i < len(cells) else "" for name, i in columns.items()
        }
        if not any(values.values()) or cells == table[start]:
            continue
        values = dict.fromkeys(REQUIRED, "") | values
        problems += [f"row {line}: the {name} is empty" for name in required if not values[name]]
        if "".join(cells[len(table[start]) :]).strip():
            problems.append(
                f"row {line}: it has more cells than the header; quote any comma in a name"
            )
        if split := values.get("split"):
            values["split"] = SPLITS.get(split.casefold(), split)
        values["label"] = re.sub(
            r"^(\d+)[.,]0+$", r"\1", " ".join(re.sub(r"(?<=\w)\.+$", "", values["label"]).split())
        )
        rows.append(Row(line, **values))
    if not rows:
        raise InputError(f"{path}: the table lists no slides")
    for name in sorted(placeholders([row.patient for row in rows])):
        if "patient" in required:
            problems.append(
                f"{lines([row for row in rows if row.patient == name])}: the patient {name!r} "
                "names nobody; give each person an identifier of their own"
            )
        else:
            rows = [replace(row, patient="") if row.patient == name else row for row in rows]
    for column, key in (("label", class_key), ("patient", patient_key)):
        rows = _one_spelling(rows, column, key, notes)
    given = [
        list(map(clean_cell, table[line])) for line in (start, *(row.line - 1 for row in rows))
    ]
    return Cohort(
        path, tuple(rows), (*problems, *_split_problems(rows)), tuple(notes), given, folder
    )


def lines(rows: Sequence[Row]) -> str:
    return ", ".join(f"row {row.line}" for row in rows)


def listed_twice(row: Row, first: Row) -> str:
    return (
        f"row {row.line}: the slide {row.slide!r} is listed twice; row {first.line} "
        f"({first.slide!r}) holds the same data"
    )


def same_data(one: Slide, other: Slide) -> bool:
    """Whether one is a copy of the other, up to the scale of its values. Every pixel counts."""
    if not _identities(one).isdisjoint(_identities(other)):
        return True
    if one.scan or other.scan:
        return one.fingerprint == other.fingerprint
    if one.fingerprint == other.fingerprint:
        pairs = [sorted(slide.fields, key=lambda f: f.fingerprint) for slide in (one, other)]
    else:
        pairs = [list(one.fields), list(other.fields)]
    return len(pairs[0]) == len(pairs[1]) and all(map(_proportional, *pairs, strict=True))


def _proportional(one: Cube, other: Cube) -> bool:
    if one.shape != other.shape:
        return False
    totals = [np.nansum(np.abs(cube.sample())) or 1.0 for cube in (one, other)]
    return all(
        np.allclose(one.data[i] / totals[0], other.data[j] / totals[1], 1e-5, 0, equal_nan=True)
        for i, j in zip(one.bands, other.bands, strict=False)
    )


def _identities(slide: Slide) -> set[Path]:
    return {cube.path.resolve() for cube in slide.kinds}


def clean_cell(cell: str) -> str:
    return from_text(re.sub("[\u200b\ufeff\0\x1a]", "", cell).strip())


def _one_spelling(
    rows: list[Row], column: str, key: Callable[[str], str], notes: list[str]
) -> list[Row]:
    """Give values with one key their commonest spelling, and note those that change."""
    counts = Counter(getattr(row, column) for row in rows)
    spelling = {key(value): value for value in sorted(counts, key=lambda v: (counts[v], v))}
    merged = [
        f"{value!r} as {spelling[key(value)]!r}"
        for value in counts
        if value.casefold() != spelling[key(value)].casefold()
    ]
    notes += [f"In the {column} column, these are read as one: {listed(merged, 10)}."] * bool(
        merged
    )
    return [replace(row, **{column: spelling[key(getattr(row, column))]}) for row in rows]


def _split_problems(rows: list[Row]) -> list[str]:
    if not any(row.split for row in rows):
        return []
    problems = [
        f"row {row.line}: the split must be train, val or test, not {row.split!r}"
        for row in rows
        if row.split not in SPLITS
    ]
    by_patient = defaultdict(list)
    for row in rows:
        if row.patient and row.split in SPLITS:
            by_patient[row.patient].append(row)
    for patient, patient_rows in by_patient.items():
        if len({row.split for row in patient_rows}) > 1:
            places = ", ".join(f"row {row.line} ({row.split})" for row in patient_rows)
            problems.append(f"{places}: the patient {patient!r} is in more than one split")
    return problems
