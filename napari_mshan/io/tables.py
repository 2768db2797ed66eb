"""Tables as spreadsheets save them, in and out. Every cell is text."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.writing import write_whole

MAX_TABLE_BYTES = 50_000_000
FORMULA = re.compile(r"['\s]*[=+\-@\t\r]")
EXCEL_ENCODINGS = [
    "utf_8",
    "utf_16",
    "cp1252",
    "cp1250",
    "cp1251",
    "gb18030",
    "cp932",
    "cp949",
    "cp950",
]


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def readings(path: Path) -> dict[str, list[list[str]]]:
    """The ways to read a file as rows: by the name of each sheet, or by each usual delimiter."""
    with naming_errors(path):
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path}: a table may hold at most {MAX_TABLE_BYTES // 10**6} MB")
        if is_workbook(path):
            return _sheets(path)
        matches = from_bytes(path.read_bytes(), cp_isolation=EXCEL_ENCODINGS, threshold=1)
    match = max(matches, key=lambda m: "utf_8" in m.could_be_from_charset, default=None)
    if match is None:
        raise InputError(f"{path}: not a table; save it as CSV or .xlsx")
    text = str(match).lstrip("\ufeff")
    try:
        return {
            mark: list(
                csv.reader(io.StringIO(text, newline=""), delimiter=mark, skipinitialspace=True)
            )
            for mark in ",;\t"
        }
    except csv.Error as error:
        raise InputError(f"{path}: not a readable table ({error})") from error


def _sheets(path: Path) -> dict[str, list[list[str]]]:
    import openpyxl  # slow to import, and most tables are CSV

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > 4 * MAX_TABLE_BYTES:
                raise InputError(f"{path}: the workbook expands past the limit of 200 MB")
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        for sheet in book:
            sheet.reset_dimensions()
        return {
            s.title: [[_shown(c.value, c.number_format) for c in row] for row in s.iter_rows()]
            for s in book
        }
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(f"{path}: not a readable .xlsx workbook") from error


def frame_cells(frame: Any) -> list[list[str]]:
    """A pandas DataFrame as the rows of a table. An index that has a name is a column."""
    if any(name and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    for cell in (cell for row in rows for cell in row):
        if getattr(cell, "shape", ()):
            raise InputError("A cohort's cells hold text, numbers and paths, not slides or arrays")
    return [[_shown(cell, None) for cell in row] for row in (list(frame.columns), *rows)]


def frame_bytes(frame: Any) -> bytes:
    """A DataFrame as CSV, without its index. What is missing is left empty."""
    return table_bytes(frame.columns, frame.astype(object).where(frame.notna(), None).to_numpy())


def _shown(value: object, number_format: str | None) -> str:
    """A cell as Excel shows it, so that 7 under the format 000 stays 007."""
    if isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0:
        return str(int(value)).zfill(
            len(number_format) if number_format and not number_format.strip("0") else 0
        )
    return "" if value is None else str(value)


def as_text(cell: object) -> object:
    """Keep a spreadsheet from running users' text as a formula."""
    risky = isinstance(cell, str) and FORMULA.match(cell)
    return f"'{cell}" if risky else cell


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def table_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([as_text(cell) for cell in row] for row in (header, *rows))
    # Excel reads UTF-8 only after a byte-order mark, which trips other readers when not needed.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_whole(path, table_bytes(header, rows))


def read_table(path: Path) -> list[dict[str, str]]:
    """Read back what `write_table` wrote."""
    with naming_errors(path), path.open(newline="", encoding="utf-8-sig") as file:
        return [{key: from_text(cell) for key, cell in row.items()} for row in csv.DictReader(file)]
