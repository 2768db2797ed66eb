"""Classes drawn on a slide, tied to its fields' values and not to their names or order."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from napari_mshan.errors import InputError
from napari_mshan.io.cube import Cube
from napari_mshan.io.slide import Slide

LARGEST_LABEL = 2**16 - 1
AREAS = ("rectangle", "polygon", "ellipse")
"""The kinds of napari shape that enclose tissue."""
SCAN_SIDE = 4096
"""The most cells along a side of the picture on which a scan is painted and its map shown."""


class Plane(NamedTuple):
    """A field's labels, or a whole scan's."""

    fingerprint: str
    origin: tuple[int, int]
    zoom: int
    """The slide's pixels along a side of each label."""
    labels: np.ndarray


@dataclass(frozen=True, eq=False)
class Annotation:
    planes: Mapping[str, np.ndarray]
    """(y, x) integers, by the fingerprint of a field or a scan. 0 is unlabelled."""

    @classmethod
    def of(cls, slide: Slide, mosaic: ArrayLike) -> Annotation:
        """From labels on the mosaic. A scan's may be smaller by a whole factor."""
        labels = _whole_numbers(slide, np.asarray(mosaic))
        cells = np.divide(slide.shape, _zoom(slide, labels))
        if np.abs(cells - labels.shape).max() >= 1:
            raise InputError(
                f"{slide.path}: the labels are {labels.shape} and the slide's mosaic is "
                f"{slide.shape}, as (y, x)"
            )
        parts = [labels] if slide.scan else [labels[field.box] for field in slide.fields]
        planes: dict[str, np.ndarray] = {}
        for fingerprint, part in zip(slide.fingerprints, parts, strict=True):
            if part.any():  # a field may be there twice
                planes[fingerprint] = np.maximum(part, planes.get(fingerprint, part))
        return cls(planes)

    def placed(self, slide: Slide) -> Iterator[Plane]:
        """The planes that belong to this slide."""
        for key, field in zip(slide.fingerprints, slide.kinds, strict=True):
            if (labels := self.planes.get(key)) is not None:
                yield Plane(
                    key, (0, 0) if slide.scan else field.origin, _zoom(slide, labels), labels
                )

    def mosaic(self, slide: Slide) -> np.ndarray:
        """(y, x) uint8, with one label for each square of `picture_zoom` pixels."""
        canvas = np.zeros([-(-side // picture_zoom(slide)) for side in slide.shape], np.uint8)
        for _, (top, left), _, labels in self.placed(slide):
            canvas[top:, left:][: len(labels), : labels.shape[1]] = labels
        return canvas

    def on(self, slide: Slide, field: Cube) -> np.ndarray | None:
        """(y, x), in the field's own pixels, or None if nothing is drawn there."""
        labels = self.planes.get(slide.scan.fingerprint if slide.scan else field.fingerprint)
        if slide.scan and labels is not None:
            rows, columns = (
                (centres // _zoom(slide, labels)).astype(int) for centres in field.centres()
            )
            inside = np.outer(rows < len(labels), columns < labels.shape[1])
            labels = labels[np.ix_(rows % len(labels), columns % labels.shape[1])] * inside
        return labels if labels is not None and labels.any() else None


def picture_zoom(slide: Slide) -> int:
    """A scan is too large to paint on at its own resolution."""
    return max(2, -(-max(slide.shape) // SCAN_SIDE)) if slide.scan else 1


def shape_outline(kind: str, corners: np.ndarray) -> np.ndarray:
    """napari holds an ellipse as the corners of its box."""
    if kind != "ellipse":
        return corners
    turn = np.linspace(0, 2 * np.pi, 90)[:, None]
    axes = np.cos(turn) * (corners[1] - corners[0]) + np.sin(turn) * (corners[3] - corners[0])
    return corners.mean(axis=0) + axes / 2


def _zoom(slide: Slide, labels: np.ndarray) -> int:
    return max(1, round(max(slide.shape) / max(labels.shape))) if slide.scan else 1


def _whole_numbers(slide: Slide, labels: np.ndarray) -> np.ndarray:
    numbers = labels.ndim == 2 and labels.size and labels.dtype.kind in "biuf"
    if numbers and labels.min() >= 0 and labels.max() <= LARGEST_LABEL:
        whole = labels.astype(np.min_scalar_type(int(labels.max())), copy=False)
        if labels.dtype.kind != "f" or (whole == labels).all():
            return whole
    raise InputError(
        f"{slide.path}: its labels must be a (y, x) array of whole numbers from 0 to "
        f"{LARGEST_LABEL}, where 0 is unlabelled"
    )
