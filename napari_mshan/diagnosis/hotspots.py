"""Connected patches of evidence, with their outlines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from contourpy import FillType, contour_generator
from scipy import ndimage

from napari_mshan.diagnosis.maps import Grid


@dataclass(frozen=True, eq=False)
class Hotspot:
    """Positions are (y, x) in its field, with (0, 0) at the corner of the first pixel."""

    field: int
    peak: float
    """Its highest evidence."""
    centre: tuple[float, float]
    """Where that is."""
    grid: Grid
    cells: tuple[slice, slice]
    inside: np.ndarray
    threshold: float

    @property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The top left corner, and the size."""
        start, stop = (
            self._place(np.array([getattr(s, end) for s in self.cells]))
            for end in ("start", "stop")
        )
        return start, stop - start

    @cached_property
    def outline(self) -> list[np.ndarray]:
        """Closed rings, each (point, 2): the boundary, then any holes."""
        below = self.threshold - 1
        around = np.pad(self.grid.values, 1, constant_values=below)[
            tuple(np.s_[s.start : s.stop + 2] for s in self.cells)
        ]
        values = np.where(np.pad(self.inside, 1), around, np.minimum(around, self.threshold - 1e-3))
        contours: Any = contour_generator(z=values, fill_type=FillType.OuterOffset)
        points, offsets = contours.filled(self.threshold, np.inf)
        largest = int(np.argmax([len(own) for own in points]))
        corner = np.array([s.start for s in self.cells]) - 0.5
        return np.split(
            self._place(np.asarray(points[largest])[:, ::-1] + corner),
            np.asarray(offsets[largest])[1:-1],
        )

    def _place(self, cells: np.ndarray) -> np.ndarray:
        start, stop = (
            [getattr(read, end) for read in self.grid.window] for end in ("start", "stop")
        )
        return np.clip(cells * self.grid.step + start, start, stop)


def find_hotspots(grids: Sequence[Grid], threshold: float) -> list[Hotspot]:
    """The strongest first."""
    found = []
    for field, grid in enumerate(grids):
        labels, _ = ndimage.label(grid.values > threshold)
        for number, cells in enumerate(ndimage.find_objects(labels), 1):
            inside = labels[cells] == number
            values = np.where(inside, grid.values[cells], -np.inf)
            peak = np.unravel_index(values.argmax(), values.shape)
            y, x = (
                read.start + min((s.start + p + 0.5) * grid.step, len(read) - 0.5)
                for read, s, p in zip(grid.window, cells, peak, strict=True)
            )
            found.append(
                Hotspot(
                    field, float(values.max()), (float(y), float(x)), grid, cells, inside, threshold
                )
            )
    # A large nest outranks a speck of about the same height.
    return sorted(found, key=lambda spot: -(spot.peak + 0.1 * np.log(spot.inside.sum())))
