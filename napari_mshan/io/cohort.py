"""The cohort table: one row for each slide."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.scan import NoPixelSize
from napari_mshan.io.slide import Slide, StrPath, open_slide
from napari_mshan.io.tables import from_text, readings
from napari_mshan.progress import Progress, counted

REQUIRED = ("slide", "patient", "label")
OPENING = ("white", "dark", "band_axis", "wavelengths", "scale", "pixel_size")
"""The optional columns that `open_slide` takes."""
COLUMNS = {name.replace("_", ""): name for name in (*REQUIRED, "split", "batch", *OPENING)}
ALIASES = {"slideid": "slide", "caseid": "patient", "patientid": "patient"}
SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val",
          "test": "test", "testing": "test"}  # fmt: skip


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


@dataclass(frozen=True)
class Cohort:
    """A table's rows, and the faults that the table alone shows."""

    path: Path
    rows: tuple[Row, ...]
    problems: tuple[str, ...]

    def locate(self, cell: str) -> Path:
        path = self.path.parent / Path(cell.replace("\\", "/")).expanduser()
        header = path.with_name(path.name + ".hdr") if path.name else path
        return header if not path.exists() and header.exists() else path

    def options(self, row: Row) -> dict[str, Any]:
        """A row's optional columns, for `open_slide`."""
        given = {key: getattr(row, key) for key in OPENING if getattr(row, key)}
        ranged = re.fullmatch(r"[\d.\s]+:[\d.\s]+", row.wavelengths)
        files = given.keys() & {"white", "dark", "" if ranged else "wavelengths"}
        return given | {key: str(self.locate(given[key])) for key in files}

    def open(self, row: Row, pixel_size: float | None = None) -> Slide:
        """`pixel_size` is for a slide that neither the row nor the files give one."""
        try:
            slide = open_slide(self.locate(row.slide), **self.options(row))
        except NoPixelSize:
            slide = open_slide(self.locate(row.slide), pixel_size=pixel_size)
        return slide if slide.pixel_size else replace(slide, pixel_size=pixel_size)

    def open_all(
        self, pixel_size: float | None, progress: Progress
    ) -> tuple[dict[Row, Slide], list[str]]:
        """The slides that open, and every problem of the table and of its slides."""
        opened: dict[Row, Slide] = {}
        owners: dict[object, Row] = {}
        problems = list(self.problems)
        for row in counted([row for row in self.rows if row.slide], "Checking slides", progress):
            try:
                slide = opened[row] = self.open(row, pixel_size)
                # The fingerprints catch a copy under another name, which would leak across splits.
                keys = [slide.fingerprint, *_identities(slide)]
            except InputError as error:
                problems.append(f"row {row.line}: {error}")
                continue
            earlier = (owners[key] for key in keys if key in owners)
            if first := next((own for own in earlier if _same_data(opened[own], slide)), None):
                problems.append(
                    f"row {row.line}: the slide {row.slide!r} is listed twice; row {first.line} "
                    f"({first.slide!r}) holds the same data"
                )
            owners |= dict.fromkeys(keys, first or row)
        return opened, problems

    def refusal(self, problems: Sequence[str]) -> InputError:
        count = f"{len(problems)} problem{'s' * (len(problems) > 1)}"
        return InputError(f"{self.path}: {count}:" + "".join(f"\n  {line}" for line in problems))


def read_cohort(path: StrPath, required: Sequence[str] = REQUIRED) -> Cohort:
    path = Path(path).expanduser().absolute()
    if path.is_dir() and (path / "cohort.csv").exists():
        path /= "cohort.csv"
    if path.is_dir():
        raise InputError(f"{path}: a folder with no cohort.csv; `mshan cohort FOLDER` writes one")
    table, start, columns = _find_header(path, required)
    rows, problems = [], []
    for line, cells in enumerate(table[start + 1 :], start + 2):
        values = {name: _clean(cells[i]) if i < len(cells) else "" for name, i in columns.items()}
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
            r"^(\d+)[.,]0+$", r"\1", " ".join(values["label"].rstrip(".").split())
        )
        rows.append(Row(line, **values))
    if not rows:
        raise InputError(f"{path}: the table lists no slides")
    rows = _one_spelling(_one_spelling(rows, "label"), "patient")
    return Cohort(path, tuple(rows), (*problems, *_split_problems(rows)))


def _identities(slide: Slide) -> set[Path]:
    return {field.path.resolve() for field in slide.kinds}


def _same_data(one: Slide, other: Slide) -> bool:
    """Fingerprints only sample, so slides that differ in one small patch are told apart here."""
    if one.scan or not _identities(one).isdisjoint(_identities(other)):
        return True
    pairs = zip(
        *(sorted(own.fields, key=lambda f: f.fingerprint) for own in (one, other)), strict=True
    )
    return all(
        a.shape == b.shape
        and all(
            np.array_equal(a.data[i], b.data[j], equal_nan=True)
            for i, j in zip(a.bands, b.bands, strict=False)
        )
        for a, b in pairs
    )


def _find_header(
    path: Path, required: Sequence[str]
) -> tuple[list[list[str]], int, dict[str, int]]:
    """The reading of the file that has a header row, that row, and each column's position."""
    closest: dict[str, int] = {}
    for table in readings(path):
        for start, cells in enumerate(table[:100]):
            names = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
            columns = {ALIASES[name]: i for i, name in enumerate(names) if name in ALIASES}
            columns |= {COLUMNS[name]: i for i, name in enumerate(names) if name in COLUMNS}
            if set(required) <= set(columns):
                if twice := [name for name in columns if names.count(names[columns[name]]) > 1]:
                    raise InputError(f"{path}: the column '{twice[0]}' appears twice")
                return table, start, columns
            closest = max(closest, columns, key=len)
    missing = ", ".join(name for name in required if name not in closest)
    raise InputError(
        f"{path}: a cohort table needs the columns slide, patient and label; missing: {missing}"
    )


def _clean(cell: str) -> str:
    return from_text(re.sub("[\u200b\ufeff\0\x1a]", "", cell).strip())


def _one_spelling(rows: list[Row], column: str) -> list[Row]:
    """Give values that differ only in letter case their commonest spelling."""

    def key(value: str) -> str:
        return unicodedata.normalize("NFKC", value).casefold()

    counts = Counter(getattr(row, column) for row in rows)
    spelling = {key(value): value for value in sorted(counts, key=lambda v: (counts[v], v))}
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
    for patient, own in by_patient.items():
        if len({row.split for row in own}) > 1:
            places = ", ".join(f"row {row.line} ({row.split})" for row in own)
            problems.append(f"{places}: the patient {patient!r} is in more than one split")
    return problems
