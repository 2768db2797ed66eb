"""Finding a cohort's header row, and the column that holds each thing."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from napari_mshan.errors import InputError
from napari_mshan.io.labels import is_placeholder
from napari_mshan.io.patients import patient_key
from napari_mshan.io.tables import is_workbook

REQUIRED = ("slide", "patient", "label")
OPENING = ("white", "dark", "band_axis", "wavelengths", "scale", "pixel_size")
"""The optional columns that `open_slide` takes."""
HEADINGS = {name: (name.replace("_", ""),) for name in (*REQUIRED, "split", "batch", *OPENING)} | {
    "slide": ("slide", "slideid"),
    "annotations": ("annotations",),
    "accession": tuple(
        noun + ending
        for noun in ("accession", "case")
        for ending in ("", "no", "nr", "number", "id")
    ),
    "patient": (
        *(f"patient{ending}" for ending in ("", "id", "no", "nr", "number", "code")),
        *("subjectid", "participantid", "mrn", "caseid"),
    ),
}
"""Each column's headings, the preferred one first: a patient may have several cases."""
SEARCHED_ROWS = 100

type Headings = Mapping[str, Sequence[str]]


class Table(NamedTuple):
    cells: list[list[str]]
    start: int
    """The index of the header row."""
    columns: dict[str, int]
    notes: list[str]
    """The sheets and the rival columns that were not read."""


def find_table(
    path: Path,
    sheets: Mapping[str, list[list[str]]],
    required: Sequence[str],
    known: Headings = HEADINGS,
) -> Table:
    """The one of a file's `readings` that has the required columns."""
    headers = {name: _best_header(cells, required, known) for name, cells in sheets.items()}
    fitting = [name for name, (_, present) in headers.items() if set(required) <= set(present)]
    if not fitting:
        closest = max((present for _, present in headers.values()), key=len, default={})
        missing = ", ".join(name for name in required if name not in closest)
        kind = "cohort table" if known is HEADINGS else "table of fields"
        needed = "{}, {} and {}".format(*known)
        raise InputError(f"{path}: a {kind} needs the columns {needed}; missing: {missing}")
    filled = [name for name in fitting if any(map(any, sheets[name][headers[name][0] + 1 :]))]
    if is_workbook(path) and len(filled) > 1:
        raise InputError(
            f"{path}: the sheets {' and '.join(map(repr, filled))} each list slides; put all the "
            "rows on one sheet, or save the one that you mean as CSV"
        )
    chosen = (filled or fitting)[0]
    cells, (start, places) = sheets[chosen], headers[chosen]
    notes = [
        f"The sheet {name!r} was not read: the cohort is on {chosen!r}."
        for name, sheet in sheets.items()
        if is_workbook(path) and name not in fitting and any(map(any, sheet))
    ]
    header = cells[start]
    for name, (used, *unused) in places.items():
        for index in unused:
            if _heading(header[index]) in (_heading(header[i]) for i in places[name] if i != index):
                raise InputError(f"{path}: the column '{name}' appears twice")
            if name == "patient":
                _check_nested(path, cells, start, used, index)
            notes.append(
                f"The {name} is read from the column {header[used]!r}, not {header[index]!r}."
            )
    return Table(cells, start, {name: indices[0] for name, indices in places.items()}, notes)


def is_read(heading: str) -> bool:
    """Whether a column is one that the product itself reads."""
    return any(_heading(heading) in spellings for spellings in HEADINGS.values())


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _best_header(
    cells: list[list[str]], required: Sequence[str], known: Headings
) -> tuple[int, dict[str, list[int]]]:
    """The first row with the most of the required columns, and the places of every column."""
    candidates = []
    for start, row in enumerate(cells[:SEARCHED_ROWS]):
        headings = list(map(_heading, row))
        places = {
            name: [
                i for wanted in spellings for i, heading in enumerate(headings) if heading == wanted
            ]
            for name, spellings in known.items()
        }
        candidates.append((start, {name: indices for name, indices in places.items() if indices}))
    return max(candidates, key=lambda pair: len(pair[1].keys() & set(required)), default=(0, {}))


def _check_nested(path: Path, cells: list[list[str]], start: int, used: int, other: int) -> None:
    """Rows that the unused column joins must be one patient's, or a person could be split."""
    patients: dict[str, dict[str, int]] = defaultdict(dict)
    for line, row in enumerate(cells[start + 1 :], start + 2):
        if len(row) > max(used, other) and not is_placeholder(row[other].strip()):
            patients[patient_key(row[other].strip())].setdefault(
                patient_key(row[used].strip()), line
            )
    if max(map(len, patients.values()), default=0) == len(set().union(*patients.values())) > 2:
        return  # every patient has a case 1: the column only counts each one's cases
    if lines := next(
        (list(first_lines.values()) for first_lines in patients.values() if len(first_lines) > 1),
        None,
    ):
        first, second = cells[start][used], cells[start][other]
        raise InputError(
            f"{path}: row {lines[0]} and row {lines[1]} share their {second} but not their "
            f"{first}, so it is not clear which column names the patient; rename the other one"
        )
