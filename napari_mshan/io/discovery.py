"""Finding the slides in a lab's folders, and drafting a cohort table for them."""

from pathlib import Path

from napari_mshan.errors import InputError, naming
from napari_mshan.io.cohort import REQUIRED
from napari_mshan.io.folders import entries, find_fields, spectral
from napari_mshan.io.formats import ARRAYS, is_ours
from napari_mshan.io.labels import meaning
from napari_mshan.io.reading import Reading
from napari_mshan.io.references import role_of
from napari_mshan.io.scan import is_scan
from napari_mshan.io.tables import write_table


def find_slides(path: Path, *, or_itself: bool = False) -> list[Path]:
    """With `or_itself`, a cube, or a folder with cubes directly in it, is the one slide."""
    with naming(path):
        if or_itself and (
            path.is_file() or any(own.is_file() and is_ours(own) for own in entries(path))
        ):
            return [path]
        return _slides_under(path, depth=3)


def draft_cohort(folder: Path) -> tuple[Path, int]:
    """Write `cohort.csv` for a folder of slides, and return it with the number of slides.

    A subfolder named for a class gives the label. Patients are left for the user to fill in: a
    guess could put one person on both sides of a split.
    """
    table = folder / "cohort.csv"
    if table.exists():
        raise InputError(f"{table}: this table exists already, and was left as it is")
    slides = find_slides(folder)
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
    """Scans, folders that open as one slide, and cubes loose in `folder` or in a class's."""
    found = []
    for path in entries(folder):
        if role_of(path.name) or path.name == "runs":
            continue
        if not path.is_dir():
            cube = path.suffix.lower() in (".hdr", *ARRAYS) and is_ours(path)
            found += [path] * (cube or is_scan(path))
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
        fields = find_fields(folder, Reading())
        if any(map(is_scan, entries(folder))):  # pictures beside scans are their previews
            return spectral(fields)
        return bool(fields)
    except InputError:
        return any(path.is_file() and is_ours(path) for path in entries(folder))
