"""A classifier's answer for a whole slide."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, overload

import numpy as np

from napari_mshan.io.annotation import Plane, picture_zoom
from napari_mshan.io.cube import Cube
from napari_mshan.io.slide import Slide
from napari_mshan.spectra.lazy_image import pasted


class Classified(NamedTuple):
    """One field, as the classifier read it."""

    field: Cube
    labels: np.ndarray
    """(y, x). 0 is unclassified."""
    uncertainty: np.ndarray
    """(y, x), from 0 to 255, where two classes tie."""


@dataclass(frozen=True, eq=False)
class LabelMap(Sequence[np.ndarray]):
    """One (y, x) array of labels for each of the slide's fields. 0 is unclassified."""

    slide: Slide
    classes: Mapping[int, str]
    """Each label's name."""
    parts: Sequence[Classified]

    def __len__(self) -> int:
        return len(self.slide.fields)

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, index: slice) -> list[np.ndarray]: ...
    def __getitem__(self, index: int | slice) -> np.ndarray | list[np.ndarray]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        if not self.slide.scan:
            return self.parts[index].labels
        field = self.slide.fields[index]
        rows, columns = field.centres()
        whole = self._pasted("labels", *(range(side.start, side.stop) for side in field.box))
        return whole[
            np.ix_((rows - field.origin[0]).astype(int), (columns - field.origin[1]).astype(int))
        ]

    def picture(self, of: str = "labels") -> np.ndarray:
        """The mosaic of the labels or of the 'uncertainty'. A scan's is reduced."""
        zoom = picture_zoom(self.slide)
        return self._pasted(of, *(range(zoom // 2, n + zoom // 2, zoom) for n in self.slide.shape))

    def planes(self) -> Iterator[Plane]:
        if self.slide.scan:
            yield Plane(
                self.slide.scan.fingerprint, (0, 0), picture_zoom(self.slide), self.picture()
            )
        else:
            yield from (Plane(f.fingerprint, f.origin, 1, labels) for f, labels, _ in self.parts)

    @cached_property
    def areas(self) -> dict[int, float]:
        """By label, with 0: square micrometres, or pixels where their size is unknown."""
        pixels = np.zeros(max(self.classes) + 1)
        for field, labels, _ in self.parts:
            inside = np.ceil(np.subtract(self.slide.shape, field.origin) / field.zoom).astype(int)
            counts = np.bincount(labels[: inside[0], : inside[1]].ravel(), minlength=len(pixels))
            pixels += counts * field.zoom**2
        return {n: float(pixels[n] * (self.slide.pixel_size or 1) ** 2) for n in (*self.classes, 0)}

    def table(self) -> list[tuple[int, str, float, float]]:
        """Each label, its name, its area and its share of all that was read. The last is 0."""
        names, total = {0: "Unclassified", **self.classes}, sum(self.areas.values())
        return [(label, names[label], area, area / total) for label, area in self.areas.items()]

    def _pasted(self, name: str, rows: range, columns: range) -> np.ndarray:
        def read(part: Classified, down: range, across: range) -> np.ndarray:
            y, x = ((np.array(pixels) / part.field.zoom).astype(int) for pixels in (down, across))
            return getattr(part, name).take(y, 0).take(x, 1)

        patches = ((p.field.origin, p.field.extent, partial(read, p)) for p in self.parts)
        return pasted(patches, rows, columns, 0, getattr(self.parts[0], name).dtype)
