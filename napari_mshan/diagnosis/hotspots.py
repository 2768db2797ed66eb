"""Connected patches of evidence, with their outlines."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from contourpy import FillType, contour_generator
from scipy import ndimage
from scipy.spatial.distance import pdist

from napari_mshan.diagnosis.maps import FieldMaps, Grid

MARGIN = 1e-3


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
    pixel_size: float | None

    @property
    def area(self) -> float:
        """Within the outline, in µm², or in pixels where their size is unknown."""
        return self.polygon.area * (self.pixel_size or 1) ** 2

    @cached_property
    def diameter(self) -> float:
        """The greatest distance across the outline, in µm or in pixels."""
        hull = shapely.get_coordinates(self.polygon.convex_hull)
        return float(pdist(hull).max(initial=0)) * (self.pixel_size or 1)

    @property
    def at_edge(self) -> bool:
        """Whether it reaches the edge of what was read, beyond which it may go on."""
        sides = zip(self.cells, self.grid.values.shape, strict=True)
        return any(cells.start == 0 or cells.stop == side for cells, side in sides)

    @cached_property
    def polygon(self) -> shapely.Polygon:
        """The outline, in (x, y)."""
        boundary, *holes = (ring[:, ::-1] for ring in self.outline)
        return shapely.Polygon(boundary, holes)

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
        below, above = self.threshold - MARGIN, self.threshold + MARGIN
        padding = [
            (int(s.start == 0), int(s.stop == side))
            for s, side in zip(self.cells, self.grid.values.shape, strict=True)
        ]
        near = self.grid.values[tuple(np.s_[max(0, s.start - 1) : s.stop + 1] for s in self.cells)]
        # Towards a scan's glass, which is 0, the outline then falls about on the tile's edge.
        mirrored = 2 * self.threshold - self.grid.values[self.cells][self.inside].clip(above).mean()
        around = np.pad(np.where(near == 0, mirrored, near), padding, mode="edge").astype(float)
        # At the edge of the grid it falls outside, and is cut off there.
        around[: padding[0][0]] = around[len(around) - padding[0][1] :] = below
        around[:, : padding[1][0]] = around[:, around.shape[1] - padding[1][1] :] = below
        values = np.where(np.pad(self.inside, 1), around.clip(above), around.clip(max=below))
        contours: Any = contour_generator(z=values, fill_type=FillType.OuterOffset)
        points, offsets = contours.filled(self.threshold, np.inf)
        corner = np.array([s.start for s in self.cells]) - 0.5
        return np.split(
            self._place(np.asarray(points[0])[:, ::-1] + corner),
            np.asarray(offsets[0])[1:-1],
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
        labels, _ = ndimage.label(_lesions(grid.values, threshold))
        for number, cells in enumerate(ndimage.find_objects(labels), 1):
            inside = labels[cells] == number
            values = np.where(inside, grid.values[cells], -np.inf)
            peak = np.unravel_index(values.argmax(), values.shape)
            y, x = (
                float(start + read.start + min((s.start + p + 0.5) * grid.step, len(read) - 0.5))
                for start, read, s, p in zip(origin, grid.window, cells, peak, strict=True)
            )
            field, height = maps.slide.field_at(y, x) or 0, float(values.max())
            place = (origin, grid, cells, inside, threshold, maps.slide.pixel_size)
            hotspots.append(Hotspot(field, height, (y, x), *place))
    # A large nest outranks a speck of about the same height.
    return sorted(hotspots, key=lambda spot: -(spot.peak + 0.1 * np.log(spot.inside.sum())))


def _lesions(values: np.ndarray, threshold: float) -> np.ndarray:
    """The cells above the threshold, joined at corners, with the holes that are not normal tissue.

    Evidence can sag inside a large nest. A hole stays if it is mostly glass or unassessed, which
    are 0, or if its evidence is nearer to that of the tissue outside than to the threshold.
    """
    read = values != 0
    inside = (values > threshold) & read
    if not inside.any():
        return inside
    for left, right in ((np.s_[:-1], np.s_[1:]), (np.s_[1:], np.s_[:-1])):
        corners = inside[:-1, left] & inside[1:, right]
        inside[:-1, right] |= corners & ~inside[1:, left]
    gaps, count = ndimage.label(~inside)
    enclosed = np.ones(count + 1, bool)
    enclosed[np.r_[0, gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]]] = False
    if not enclosed.any():
        return inside
    outside = values[read & ~inside & ~enclosed[gaps]]
    least = (threshold + np.median(outside)) / 2 if outside.size else -np.inf
    sizes, known, totals = (
        np.bincount(gaps.ravel(), w) for w in (None, read.ravel(), values.ravel())
    )
    return inside | (enclosed & (2 * known > sizes) & (totals > least * known.clip(1)))[gaps]
