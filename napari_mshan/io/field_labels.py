"""A table of fields and their classes."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import shapely

from napari_mshan.errors import InputError
from napari_mshan.io.cohort import Cohort, clean_cell
from napari_mshan.io.columns import HEADINGS, find_table
from napari_mshan.io.cube import Cube
from napari_mshan.io.labels import class_of, is_placeholder, meaning
from napari_mshan.io.outlines import UNKNOWN, Outlines, Shape
from napari_mshan.io.slide import Slide
from napari_mshan.io.tables import readings

COLUMNS = {"slide": HEADINGS["slide"], "field": ("field",), "label": ("label", "positive")}


def read_field_labels(
    path: Path, cohort: Cohort, slides: Sequence[Slide], classes: Sequence[str]
) -> dict[int, Outlines]:
    """By the index of a cohort's row, with each labelled field as one outline.

    The table may list more slides than the cohort does. Their paths are read as the cohort's are.
    """
    place = cache(lambda name: _key(str(cohort.locate(name))))
    cells, start, columns, _ = find_table(path, readings(path), list(COLUMNS), COLUMNS)
    listed: dict[str, list[tuple[int, str, str]]] = defaultdict(list)
    for line, row in enumerate(cells[start + 1 :], start + 2):
        slide, field, label = (clean_cell("".join(row[columns[key] :][:1])) for key in COLUMNS)
        if not is_placeholder(label):
            listed[place(slide)].append((line, field, label))
    outlines = {
        index: _outlines(path, entries, slides[index], classes.index(row.label), classes)
        for index, row in enumerate(cohort.rows)
        if (entries := listed.get(place(row.slide)))
    }
    if not outlines:
        raise InputError(f"{path}: it labels none of the cohort's slides; name them as that does")
    return outlines


def _key(name: str) -> str:
    return name.replace("\\", "/").casefold()


def _outlines(
    path: Path, entries: list[tuple[int, str, str]], slide: Slide, own: int, classes: Sequence[str]
) -> Outlines:
    fields = {_key(field.name): field for field in slide.fields}
    labels: dict[Cube, int] = {}
    for line, name, text in entries:
        where = f"{path}: row {line}"
        if not (field := fields.get(_key(name)) or fields.get(_key(name.rpartition(".")[0]))):
            raise InputError(f"{where}: {slide.name} has no field called {name!r}")
        if known := class_of(text, classes):
            label = classes.index(known)
        elif kind := meaning(text):
            label = (own or 1) * (kind == "positive")
        else:
            raise InputError(f"{where}: the label {text!r} is none of the cohort's classes, 0 or 1")
        if label and not own:
            raise InputError(f"{where}: a diseased field is on {slide.name}, which is {classes[0]}")
        if labels.setdefault(field, label) != label:
            raise InputError(f"{where}: an earlier row gives this field another label")
    shapes = [Shape(shapely.box(*field.bounds), label) for field, label in labels.items()]
    return Outlines(shapes, UNKNOWN, len(labels) == len(fields), [path])
