"""The cohort table: one row for each slide."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_mshan.errors import InputError, naming
from napari_mshan.io.folders import entries
from napari_mshan.io.labels import meaning
from napari_mshan.io.references import role_of
from napari_mshan.io.slide import Slide, StrPath, open_slide
from napari_mshan.io.tables import from_text, readings, write_table
from napari_mshan.progress import Progress, counted

REQUIRED = ("slide", "patient", "label")
COLUMNS = {name: name for name in (*REQUIRED, "split", "batch", "white", "dark")}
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
        slide = open_slide(self.locate(row.slide), white=white, dark=dark)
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
                    tuple(sorted(f.fingerprint for f in slide.fields)),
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
        next((part for part in path.parts[:-1] if part[0].isalpha() and meaning(part)), "")
        for path in relative
    ]
    write_table(
        table,
        REQUIRED,
        [(p.as_posix(), "", label) for p, label in zip(relative, labels, strict=True)],
    )
    return table, len(slides)


def _slides_under(folder: Path, depth: int) -> list[Path]:
    found = []
    for path in entries(folder):
        if path.suffix.lower() == ".hdr" and not role_of(path.name):
            found.append(path)
        elif path.is_dir() and not role_of(path.name):
            inner = _slides_under(path, depth - 1) if depth else []
            is_slide = all(
                p.is_file()
                or p.name == "capture"
                or (p / "capture").is_dir()
                or any(p.glob("[rR]aw.hdr"))
                for p in inner
            )
            is_class = path.name[0].isalpha() and meaning(path.name)
            found += [path] if inner and is_slide and not is_class else inner
    return found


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
