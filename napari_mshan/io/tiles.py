"""A scan's fields: the tiles that hold tissue."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import overload

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.cube import Cube
from napari_mshan.io.scan import Scan
from napari_mshan.io.tissue import BLACK, FAINT, PALE, WHITE, glass_colour, holes, stained

TILE, RESOLUTION = 224, 0.5
"""Pixels a side, and the default micrometres a pixel: a 20× objective's."""
MAX_TILES = 500_000
TISSUE_SHARE, PALE_SHARE = 0.2, 0.6


@dataclass(frozen=True, eq=False)
class ScanTiles(Sequence[Cube]):
    """In reading order. Each is made on access, so a cohort's millions take no memory."""

    scan: Scan
    resolution: float
    """Micrometres a pixel of a tile."""
    span: int
    """The scan's pixels along a tile's side."""
    places: np.ndarray
    """(tile, 2): each one's row and column, among tiles that start at the scan's corner."""
    lost: frozenset[tuple[int, int]] = frozenset()
    """The places at which pure white is missing data."""
    pale: int = 0
    """How many tiles were left out that differ faintly from the glass."""

    @classmethod
    def find(cls, scan: Scan, resolution: float) -> ScanTiles:
        from scipy.ndimage import binary_dilation, uniform_filter

        span = max(1, round(TILE * resolution / scan.pixel_size))
        if math.prod(scan.shape) / span**2 > 20 * MAX_TILES:
            raise InputError(f"{scan.path}: at {resolution:g} µm a pixel it has too many tiles")
        glass, smooth = glass_colour(scan.overview), uniform_filter(scan.overview, (3, 3, 1))
        tissue, black = stained(scan.overview, glass), scan.overview.max(axis=2) < BLACK
        # Fat and pale tissue show only on average, and so must fill most of a tile.
        pale, faint = (
            _shares(stained(smooth, glass, limits), scan, span) >= PALE_SHARE
            for limits in (PALE, FAINT)
        )
        kept = pale | (_shares(tissue, scan, span) >= TISSUE_SHARE)
        if black.any():  # ink that touches the tissue may lie on more of it
            either = _shares(tissue | black, scan, span) >= TISSUE_SHARE
            kept |= either & binary_dilation(kept, np.ones((3, 3), bool))
        lost = _shares(holes(scan.overview, tissue, span / scan.overview_step), scan, span) > 0
        places = np.argwhere(kept | lost)
        if not len(places):
            raise InputError(f"{scan.path}: no stained tissue was found in this scan")
        if len(places) > MAX_TILES:
            raise InputError(
                f"{scan.path}: {len(places):,} tiles of tissue is past the limit of {MAX_TILES:,}"
            )
        return cls(
            scan,
            resolution,
            span,
            places.astype(np.int32),
            frozenset((y, x) for y, x in np.argwhere(lost).tolist()),
            int((faint & ~kept & ~lost).sum()),
        )

    def coarsened(self, resolution: float) -> ScanTiles:
        """The larger tiles that these touch. Unlike `find`, it leaves out no sliver of tissue."""
        span = round(TILE * resolution / self.scan.pixel_size)
        if span < self.span:
            return self.find(self.scan, resolution)
        corners = self.places[:, None] * self.span + (self.span - 1) * np.array([*np.ndindex(2, 2)])
        corners = np.minimum(corners.reshape(-1, 2), np.subtract(self.scan.shape, 1))
        return ScanTiles(self.scan, resolution, span, np.unique(corners // span, axis=0))

    def where(self, kept: np.ndarray) -> ScanTiles:
        return replace(self, places=self.places[kept])

    def __len__(self) -> int:
        return len(self.places)

    @overload
    def __getitem__(self, index: int) -> Cube: ...
    @overload
    def __getitem__(self, index: slice) -> ScanTiles: ...
    def __getitem__(self, index: int | slice) -> Cube | ScanTiles:
        if isinstance(index, slice):
            return replace(self, places=self.places[index])
        top, left = (self.places[index] * self.span).tolist()
        zoom, lost = self.span / TILE, (top // self.span, left // self.span) in self.lost

        def read() -> np.ndarray:
            picture = self.scan.picture((top, left), zoom, (TILE, TILE)).transpose(2, 0, 1)
            return picture * (picture.min(axis=0) < WHITE) if lost else picture

        return Cube(
            files=(self.scan.path,),
            name=f"y{top} x{left}",
            shape=(3, TILE, TILE),
            dtype=np.dtype(np.uint8),
            read=read,
            scale=255,
            ignore_value=0 if lost else None,
            pixel_size=self.resolution,
            origin=(top, left),
            zoom=zoom,
        )


def _shares(tissue: np.ndarray, scan: Scan, span: int) -> np.ndarray:
    """How much of each tile is tissue, from a mask of the overview."""
    from PIL import Image

    rows, columns = (-(-side // span) for side in scan.shape)
    width, height = columns * span / scan.overview_step, rows * span / scan.overview_step
    padded = Image.fromarray(tissue.astype(np.float32)).crop(
        (0, 0, int(width) + 1, int(height) + 1)
    )
    return np.asarray(padded.resize((columns, rows), Image.Resampling.BOX, (0, 0, width, height)))
