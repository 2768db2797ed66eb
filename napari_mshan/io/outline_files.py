"""Reading and checking what a cohort's `annotations` column names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import shapely

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.cohort import Cohort, Row
from napari_mshan.io.cube import Cube
from napari_mshan.io.geojson import read_geojson
from napari_mshan.io.labels import class_key, class_of
from napari_mshan.io.masks import MASK_SUFFIXES, read_mask
from napari_mshan.io.outlines import UNKNOWN, MaskPicture, Outlines, Shape
from napari_mshan.io.scan import Scan
from napari_mshan.io.slide import Slide
from napari_mshan.messages import listed

GEOJSON_SUFFIXES = (".geojson", ".json")
IGNORE = "ignore"
"""What `mask_classes` calls a value or a name whose class is not known."""


def cohort_outlines(
    table: Cohort, slides: Mapping[Row, Slide], classes: Sequence[str], mask_classes: str | None
) -> tuple[dict[Row, Outlines], list[str]]:
    """The outlines of the rows that have any, and their problems."""
    try:
        names = {key: _label(name, classes) for key, name in named_values(mask_classes).items()}
    except InputError as error:
        return {}, [f"--mask-classes: {error}"] * any(row.annotations for row in slides)
    outlines, problems = {}, []
    for row, slide in slides.items():
        if row.annotations and (own := class_of(row.label, classes)):
            reader = _Reader(slide, classes.index(own), classes, names)
            try:
                outlines[row] = reader.read(table.locate(row.annotations))
            except InputError as error:
                problems.append(f"row {row.line}: {error}")
    return outlines, problems


def named_values(text: str | None) -> dict[str, str]:
    """From `1=tumour,2=normal`. The keys are spelt as `class_key` does."""
    pairs = [part.partition("=") for part in (text or "").split(",") if part.strip()]
    if not all(key.strip() and name.strip() for key, _, name in pairs):
        raise InputError(f"{text!r} must pair values with names, as in 1=tumour,2=normal")
    return {class_key(key.strip()): name.strip() for key, _, name in pairs}


def _label(name: str, classes: Sequence[str]) -> int:
    if known := class_of(name, classes):
        return classes.index(known)
    if class_key(name) == IGNORE:
        return UNKNOWN
    raise InputError(
        f"the class {name!r} is none of the cohort's ({listed(classes)}); --mask-classes can say "
        f"which it is, as in {name}={classes[0]} or {name}={IGNORE}"
    )


@dataclass(frozen=True)
class _Reader:
    slide: Slide
    label: int
    classes: Sequence[str]
    names: Mapping[str, int]

    def read(self, path: Path) -> Outlines:
        with naming_errors(path):
            files = self._by_field(path) if path.is_dir() else {path: None}
        kinds = {file.suffix.lower() in GEOJSON_SUFFIXES for file in files}
        if len(kinds) > 1:
            raise InputError(f"{path}: it holds both masks and GeoJSON; keep one kind")
        outlines, labels = self._shapes(files) if kinds.pop() else self._masks(files)
        if not self.label and (diseases := [self.classes[n] for n in labels if n > 0]):
            raise InputError(f"{path}: {diseases[0]} is outlined on a {self.classes[0]} slide")
        if self.label and self.label not in labels and (outlines.complete or not labels):
            raise InputError(
                f"{path}: no {self.classes[self.label]} is outlined, which is the slide's label; "
                "leave the cell empty for a slide that has no outlines"
            )
        return outlines

    def _by_field(self, folder: Path) -> dict[Path, Cube | None]:
        fields: dict[str, Cube | None] = {self.slide.name.casefold(): None}
        if not self.slide.scan:
            fields |= {field.name.casefold(): field for field in self.slide.fields}
        files: dict[Path, Cube | None] = {}
        for file in sorted(folder.rglob("[!.]*")):
            if file.suffix.lower() not in (*MASK_SUFFIXES, *GEOJSON_SUFFIXES, ".jpg", ".jpeg"):
                continue
            name = file.relative_to(folder).with_suffix("").as_posix().casefold()
            name = name if name in fields else re.sub(r"[ _-](mask|labels)$", "", name)
            if name not in fields:
                raise InputError(f"{file}: the slide has no field of this name")
            if fields[name] in files.values():
                raise InputError(f"{file}: another file in this folder is for the same field")
            files[file] = fields[name]
        if not files:
            raise InputError(f"{folder}: it holds no mask picture and no GeoJSON")
        return files

    def _shapes(self, files: Mapping[Path, Cube | None]) -> tuple[Outlines, set[int]]:
        shapes, complete = [], True
        for path, field in files.items():
            drawn, claimed = read_geojson(path, self.slide)
            complete &= claimed
            unnamed = not any(name for _, name in drawn)
            left, top, *_ = bounds = self._bounds(field)
            for geometry, name in drawn:
                geometry = shapely.transform(geometry, partial(np.add, (left, top)))
                if not (name or unnamed):
                    raise InputError(f"{path}: some outlines have a class, and some have none")
                if geometry.area and not self._lies_on(geometry, bounds):
                    x, y = geometry.centroid.coords[0]
                    raise InputError(
                        f"{path}: the outline around x={x:.0f}, y={y:.0f} lies off the slide, "
                        f"which is {self.slide.shape[1]} by {self.slide.shape[0]} pixels"
                    )
                shapes += [Shape(geometry, self._named(path, name))] if geometry.area else []
        # An outline within another is the more exact.
        shapes.sort(key=lambda shape: -shape.geometry.area)
        labels = {shape.label for shape in shapes}
        complete &= 0 not in labels
        background = 0 if complete else UNKNOWN
        covered = [Shape(shapely.box(*self._bounds(f)), background) for f in files.values()]
        return Outlines([*covered, *shapes], UNKNOWN, complete, list(files)), labels

    def _named(self, path: Path, name: str) -> int:
        if not name:
            return self.label or 1
        if class_key(name) in self.names:
            return self.names[class_key(name)]
        try:
            return _label(name, self.classes)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def _lies_on(self, geometry: shapely.Geometry, bounds: tuple[int, int, int, int]) -> bool:
        """A hand may overshoot the edge a little."""
        fields = [None] if self.slide.scan else self.slide.fields
        return (geometry & shapely.box(*bounds)).area >= geometry.area / 2 and any(
            geometry.intersects(shapely.box(*self._bounds(field))) for field in fields
        )

    def _masks(self, files: Mapping[Path, Cube | None]) -> tuple[Outlines, set[int]]:
        values, bounds = set[int](), {}
        for path, field in files.items():
            bounds[path] = self._covered(path, mask := read_mask(path), field)
            values.update(np.unique(mask).tolist())
        drawn = sorted(values - {0})
        labels = {value: self.names.get(str(value), self.label or 1) for value in drawn}
        if drawn[1:] and (
            unnamed := [str(value) for value in drawn if str(value) not in self.names]
        ):
            raise InputError(
                f"{next(iter(files))}: the masks hold several values; say what {listed(unnamed)} "
                f"mean with --mask-classes, as in {drawn[0]}={self.classes[1]}"
            )
        # Where some value stands for normal tissue, 0 is what nobody labelled.
        marks_normal = any(key.isdigit() and label == 0 for key, label in self.names.items())
        named = any(str(value) in self.names for value in drawn)
        zero = self.names.get("0", UNKNOWN if marks_normal and named else 0)
        mapping = tuple(sorted((labels | {0: zero}).items()))
        masks = [
            MaskPicture(partial(_classes, path, mapping, path.stat().st_mtime_ns), bounds[path])
            for path in files
        ]
        return Outlines(masks, UNKNOWN, zero == 0, list(files)), set(labels.values())

    def _covered(
        self, path: Path, mask: np.ndarray, field: Cube | None
    ) -> tuple[int, int, int, int]:
        """A scan's mask may be reduced, and QuPath's covers only the scan's bounds."""
        boxes, scan = [self._bounds(field)], self.slide.scan
        if isinstance(scan, Scan):
            top, left, height, width = scan.bounds
            boxes.insert(0, (left, top, left + width, top + height))
        for left, top, right, bottom in boxes:
            shape = (bottom - top, right - left)
            zoom = max(1, max(shape) / max(mask.shape)) if scan else 1
            if np.abs(np.divide(shape, zoom) - mask.shape).max() <= bool(scan):
                return left, top, right, bottom
        raise InputError(
            f"{path}: the mask is {mask.shape[1]} by {mask.shape[0]} pixels, and its "
            f"{'field' if field else 'slide'} is {shape[1]} by {shape[0]}"
        )

    def _bounds(self, field: Cube | None) -> tuple[int, int, int, int]:
        """The left, top, right and bottom of a field, or of the whole slide."""
        return field.bounds if field else (0, 0, self.slide.shape[1], self.slide.shape[0])


@lru_cache(maxsize=2)
def _classes(path: Path, mapping: tuple[tuple[int, int], ...], _modified: int) -> np.ndarray:
    values, labels = np.array(mapping).T
    return labels.astype(np.int8)[values.searchsorted(read_mask(path))]
