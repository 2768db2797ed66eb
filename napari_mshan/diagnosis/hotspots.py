"""Connected patches of evidence, with their outlines."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from contourpy import FillType, contour_generator
from scipy import ndimage

from napari_mshan.diagnosis.maps import FieldMaps, Grid


@dataclass(frozen=True, eq=False)
class Hotspot:
    """Positions are (y, x) in the mosaic or the scan, from its first pixel's corner."""

    field: int
    """The one that holds its peak."""
    peak: float
    """Its highest evidence."""
    centre: tuple[float, float]
    """Where that is."""
    origin: tuple[int, int]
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
        return start.astype(int), np.ceil(stop - start).astype(int)

    @cached_property
    def outline(self) -> list[np.ndarray]:
        """Closed rings, each (point, 2): the boundary, then any holes."""
        below = self.threshold - 1
        padding = [
            (int(s.start == 0), int(s.stop == side))
            for s, side in zip(self.cells, self.grid.values.shape, strict=True)
        ]
        near = self.grid.values[tuple(np.s_[max(0, s.start - 1) : s.stop + 1] for s in self.cells)]
        # Towards a scan's glass, which is 0, the outline then falls about on the tile's edge.
        mirrored = 2 * self.threshold - self.grid.values[self.cells][self.inside].mean()
        around = np.pad(np.where(near == 0, mirrored, near), padding, constant_values=below)
        values = np.where(np.pad(self.inside, 1), around, np.minimum(around, self.threshold - 1e-3))
        contours: Any = contour_generator(z=values, fill_type=FillType.OuterOffset)
        points, offsets = contours.filled(self.threshold, np.inf)
        largest = int(np.argmax([len(ring) for ring in points]))
        corner = np.array([s.start for s in self.cells]) - 0.5
        return np.split(
            self._place(np.asarray(points[largest])[:, ::-1] + corner),
            np.asarray(offsets[largest])[1:-1],
        )

    def _place(self, cells: np.ndarray) -> np.ndarray:
        start, stop = (
            [getattr(read, end) for read in self.grid.window] for end in ("start", "stop")
        )
        return np.clip(cells * self.grid.step + start, start, stop) + self.origin


def find_hotspots(maps: FieldMaps, threshold: float) -> list[Hotspot]:
    """The strongest first."""
    hotspots = []
    for origin, grid in maps.placed:
        labels, _ = ndimage.label((grid.values > threshold) & (grid.values != 0))
        for number, cells in enumerate(ndimage.find_objects(labels), 1):
            inside = labels[cells] == number
            values = np.where(inside, grid.values[cells], -np.inf)
            peak = np.unravel_index(values.argmax(), values.shape)
            y, x = (
                float(start + read.start + min((s.start + p + 0.5) * grid.step, len(read) - 0.5))
                for start, read, s, p in zip(origin, grid.window, cells, peak, strict=True)
            )
            field, height = maps.slide.field_at(y, x) or 0, float(values.max())
            hotspots.append(Hotspot(field, height, (y, x), origin, grid, cells, inside, threshold))
    # A large nest outranks a speck of about the same height.
    return sorted(hotspots, key=lambda spot: -(spot.peak + 0.1 * np.log(spot.inside.sum())))
