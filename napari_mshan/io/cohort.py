"""The cohort table: one row for each slide."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_mshan.errors import InputError, naming
from napari_mshan.io.folders import entries, find_fields
from napari_mshan.io.formats import ARRAYS, is_ours
from napari_mshan.io.labels import meaning
from napari_mshan.io.reading import Reading
from napari_mshan.io.references import role_of
from napari_mshan.io.slide import Slide, StrPath, open_slide
from napari_mshan.io.tables import from_text, readings, write_table
from napari_mshan.progress import Progress, counted

REQUIRED = ("slide", "patient", "label")
COLUMNS = {
    name: name for name in (*REQUIRED, "split", "batch", "white", "dark", "wavelengths", "scale")
}
ALIASES = {"bandaxis": "band_axis", "slideid": "slide", "caseid": "patient", "patientid": "patient"}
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

    def open(self, row: Row, pixel_size: float | None = None) -> Slide:
        white, dark = (self.locate(cell) if cell else None for cell in (row.white, row.dark))
        ranged = not row.wavelengths or re.fullmatch(r"[\d.\s]+:[\d.\s]+", row.wavelengths)
        slide = open_slide(
            self.locate(row.slide),
            white=white,
            dark=dark,
            band_axis=row.band_axis or None,
            wavelengths=(row.wavelengths or None) if ranged else self.locate(row.wavelengths),
            scale=row.scale or None,
        )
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
                keys = [
                    slide.fingerprint,
                    *(f.path.resolve() for f in slide.fields),
                ]
            except InputError as error:
                problems.append(f"row {row.line}: {error}")
                continue
            if first := next((owners[key] for key in keys if key in owners), None):
                problems.append(
                    f"row {row.line}: the slide {row.slide!r} is listed twice; row {first.line} "
                    f"({first.slide!r}) holds the same data"
                )
            owners |= dict.fromkeys(keys, first or row)
        return opened, problems

    def refusal(self, problems: Sequence[str]) -> InputError:
        count = f"{len(problems)} problem{'s' * (len(problems) > 1)}"
        return InputError(f"{self.path}: {count}:" + "".join(f"\n  {line}" for line in problems))


def read_cohort(path: StrPath) -> Cohort:
    path = Path(path).expanduser().absolute()
    if path.is_dir() and (path / "cohort.csv").exists():
        path /= "cohort.csv"
    if path.is_dir():
        raise InputError(f"{path}: a folder with no cohort.csv; `mshan cohort FOLDER` writes one")
    table, start, columns = _find_header(path)
    rows, problems = [], []
    for line, cells in enumerate(table[start + 1 :], start + 2):
        values = {name: _clean(cells[i]) if i < len(cells) else "" for name, i in columns.items()}
        if not any(values.values()) or cells == table[start]:
            continue
        problems += [f"row {line}: the {name} is empty" for name in REQUIRED if not values[name]]
        if "".join(cells[len(table[start]) :]).strip():
            problems.append(
                f"row {line}: it has more cells than the header; quote any comma in a name"
            )
        if split := values.get("split"):
            values["split"] = SPLITS.get(split.casefold(), split)
        values["label"] = re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(values["label"].split()))
        rows.append(Row(line, **values))
    if not rows:
        raise InputError(f"{path}: the table lists no slides")
    rows = _one_spelling(_one_spelling(rows, "label"), "patient")
    return Cohort(path, tuple(rows), (*problems, *_split_problems(rows)))


def draft_cohort(folder: Path) -> tuple[Path, int]:
    """Write `cohort.csv` for a folder of slides, and return it with the number of slides.

    A subfolder named for a class gives the label. Patients are left for the user to fill in: a
    guess could put one person on both sides of a split.
    """
    table = folder / "cohort.csv"
    if table.exists():
        raise InputError(f"{table}: this table exists already, and was left as it is")
    with naming(folder):
        slides = _slides_under(folder, depth=3)
    if not slides:
        raise InputError(f"{folder}: no slides were found in this folder")
    relative = [slide.relative_to(folder) for slide in slides]
    labels = [
        next((part for part in path.parts[:-1] if _class_named(part)), "") for path in relative
    ]
    write_table(
        table,
        REQUIRED,
        [(p.as_posix(), "", label) for p, label in zip(relative, labels, strict=True)],
    )
    return table, len(slides)


def _slides_under(folder: Path, depth: int) -> list[Path]:
    """Folders that open as one slide, and loose cubes in `folder` or in one named for a class."""
    found = []
    for path in entries(folder):
        if role_of(path.name) or path.name == "runs":
            continue
        if not path.is_dir():
            found += [path] * (path.suffix.lower() in (".hdr", *ARRAYS) and is_ours(path))
        elif not _class_named(path.name) and _is_slide(path):
            found.append(path)
        elif depth:
            found += _slides_under(path, depth - 1)
    return found


def _class_named(name: str) -> bool:
    return name[0].isalpha() and bool(meaning(name))


def _is_slide(folder: Path) -> bool:
    """A broken slide counts too, so that checking the table reports it."""
    try:
        return bool(find_fields(folder, Reading()))
    except InputError:
        return any(path.is_file() and is_ours(path) for path in entries(folder))


def _find_header(path: Path) -> tuple[list[list[str]], int, dict[str, int]]:
    """The reading of the file that has a header row, that row, and each column's position."""
    closest: dict[str, int] = {}
    for table in readings(path):
        for start, cells in enumerate(table[:100]):
            names = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
            columns = {ALIASES[name]: i for i, name in enumerate(names) if name in ALIASES}
            columns |= {name: i for i, name in enumerate(names) if name in COLUMNS}
            if set(REQUIRED) <= set(columns):
                if twice := [name for name in columns if names.count(names[columns[name]]) > 1]:
                    raise InputError(f"{path}: the column '{twice[0]}' appears twice")
                return table, start, columns
            closest = max(closest, columns, key=len)
    missing = ", ".join(name for name in REQUIRED if name not in closest)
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
