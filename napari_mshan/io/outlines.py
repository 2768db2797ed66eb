"""A slide's outlined classes, as training and scoring read them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from napari_mshan.io.cube import Cube

UNKNOWN = -1
LABELLED_SHARE, FIELD_SAMPLES = 0.05, 64


class Shape(NamedTuple):
    """In the slide's pixels, as (x, y) from its corner."""

    geometry: shapely.Geometry
    label: int

    def draw(self, canvas: np.ndarray, ys: np.ndarray, xs: np.ndarray) -> None:
        left, top, right, bottom = self.geometry.bounds
        rows, columns = _between(ys, top, bottom), _between(xs, left, right)
        shapely.prepare(self.geometry)
        inside = shapely.contains_xy(self.geometry, xs[columns], ys[rows, None])
        canvas[rows, columns][inside] = self.label

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        return self.geometry.bounds


class MaskPicture(NamedTuple):
    """It is read on each use, so that a cohort's thousands take no memory."""

    read: Callable[[], np.ndarray]
    """(y, x) classes."""
    bounds: tuple[float, float, float, float]
    """Its left, top, right and bottom in the slide."""

    def draw(self, canvas: np.ndarray, ys: np.ndarray, xs: np.ndarray) -> None:
        (left, top, right, bottom), labels = self.bounds, self.read()
        rows, columns = _between(ys, top, bottom), _between(xs, left, right)
        down = ((ys[rows] - top) * len(labels) / (bottom - top)).astype(int)
        across = ((xs[columns] - left) * labels.shape[1] / (right - left)).astype(int)
        canvas[rows, columns] = labels[np.ix_(down, across)]


@dataclass(frozen=True, eq=False)
class Outlines:
    parts: Sequence[Shape | MaskPicture]
    """A later one covers an earlier one."""
    background: int
    """The class of all else: normal, or `UNKNOWN`."""
    complete: bool
    """Whether all the disease is outlined, wherever the class is known."""
    files: Sequence[Path]

    def at(self, ys: np.ndarray, xs: np.ndarray) -> np.ndarray:
        """(y, x) classes or `UNKNOWN`, at rising positions in the slide."""
        canvas = np.full((len(ys), len(xs)), self.background, np.int8)
        left, top, right, bottom = self._bounds.T
        near = (left <= xs[-1]) & (right >= xs[0]) & (top <= ys[-1]) & (bottom >= ys[0])
        for index in np.flatnonzero(near).tolist():
            self.parts[index].draw(canvas, ys, xs)
        return canvas

    def on(
        self, field: Cube, step: int = 1, window: tuple[range, range] | None = None
    ) -> np.ndarray:
        """One class for each square of `step` of a field's pixels, or of those in a `window`."""
        return self.at(*field.centres(step, window))

    @cached_property
    def digest(self) -> str:
        contents = b"".join(file.name.encode() + file.read_bytes() for file in self.files)
        return hashlib.blake2b(contents, digest_size=8).hexdigest()

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.array([part.bounds for part in self.parts]).reshape(-1, 4)


def known_labels(masks: Sequence[np.ndarray]) -> np.ndarray:
    """A slide's tiles' labels, from their pixels'. A mere sliver of disease leaves one unknown."""
    diseased = [mask[mask > 0] for mask in masks]
    most = max(map(len, diseased))
    labels = np.full(len(masks), UNKNOWN)
    for index, (mask, pixels) in enumerate(zip(masks, diseased, strict=True)):
        if len(pixels) > min(LABELLED_SHARE * mask.size, most / 2):
            labels[index] = np.bincount(pixels).argmax()
        elif not len(pixels) and 2 * (mask == 0).sum() > mask.size:
            labels[index] = 0
    return labels


def field_classes(fields: Sequence[Cube], outlines: Outlines | None, normal: bool) -> np.ndarray:
    """Each field's class, or `UNKNOWN`. All those of a `normal` slide are normal."""
    if normal or not outlines:
        return np.full(len(fields), 0 if normal else UNKNOWN)
    return known_labels([outlines.on(f, -(-max(f.shape[1:]) // FIELD_SAMPLES)) for f in fields])


def _between(positions: np.ndarray, start: float, stop: float) -> slice:
    return slice(*positions.searchsorted([start, stop]))
