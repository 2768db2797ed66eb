"""The labels that `mshan teach` learns from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.annotation import Annotation, picture_zoom
from napari_mshan.io.geojson import read_geojson
from napari_mshan.io.masks import read_mask
from napari_mshan.io.outline_files import GEOJSON_SUFFIXES, named_values
from napari_mshan.io.outlines import Outlines, Shape
from napari_mshan.io.slide import Slide
from napari_mshan.teaching.strokes import MOST_CLASSES, Strokes


def read_labels(
    slides: Sequence[Slide], files: Sequence[Path], names: str | None
) -> tuple[Sequence[Slide], Annotation, dict[int, str]]:
    """The slides, their labels and the labels' names."""
    pairs = named_values(names)
    if not all(map(str.isdecimal, pairs)):
        raise InputError(f"{names!r} must pair numbers with names, as in 1=tumour,2=stroma")
    classes = {int(label): name for label, name in pairs.items()}
    if len(files) == 1 and files[0].suffix.lower() == ".npz":
        strokes = Strokes.load(files[0])
        slides = slides or [source.open() for source in strokes.sources]
        return slides, Annotation(strokes.planes), strokes.classes | classes
    if len(files) != len(slides):
        raise InputError(f"{len(slides)} slides need as many --labels, or one strokes file")
    planes: dict[str, np.ndarray] = {}
    for slide, path in zip(slides, files, strict=True):
        drawn = path.suffix.lower() in GEOJSON_SUFFIXES
        mosaic = _painted(slide, path, classes) if drawn else read_mask(path)
        planes |= Annotation.of(slide, mosaic).planes
    return slides, Annotation(planes), classes


def _painted(slide: Slide, path: Path, classes: dict[int, str]) -> np.ndarray:
    """`classes` gains the names that are new."""
    shapes = []
    for geometry, name in sorted(read_geojson(path, slide)[0], key=lambda d: -d.geometry.area):
        if not name:
            raise InputError(f"{path}: an outline has no class")
        labels = {known: label for label, known in classes.items()}
        label = labels.get(name, max(classes, default=0) + 1)
        if label > MOST_CLASSES:
            raise InputError(f"{path}: a classifier has at most {MOST_CLASSES} classes")
        classes[label] = name
        shapes.append(Shape(geometry, label))
    zoom = picture_zoom(slide)
    centres = (np.arange(0, side, zoom) + zoom / 2 for side in slide.shape)
    return Outlines(shapes, 0, False, [path]).at(*centres)
