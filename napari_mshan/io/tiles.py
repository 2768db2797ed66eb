"""A scan's fields: the tiles that hold tissue."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import overload

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.cube import Cube
from napari_mshan.io.scan import Scan

TILE, RESOLUTION = 224, 0.5
"""Pixels a side, and the default micrometres a pixel: a 20× objective's."""
MAX_TILES = 500_000
TISSUE_SHARE, BLACK, WHITE = 0.2, 90, 253
STAIN_DENSITY, STAIN_HUE = 0.07, 0.035
"""Tissue absorbs this much more than glass in one colour, and this much less in another."""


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

    @classmethod
    def find(cls, scan: Scan, resolution: float) -> ScanTiles:
        from scipy.ndimage import binary_dilation

        span = max(1, round(TILE * resolution / scan.pixel_size))
        if math.prod(scan.shape) / span**2 > 20 * MAX_TILES:
            raise InputError(f"{scan.path}: at {resolution:g} µm a pixel it has too many tiles")
        tissue, black = stained(scan.overview), scan.overview.max(axis=2) < BLACK
        kept = _shares(tissue, scan, span) >= TISSUE_SHARE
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


def stained(picture: np.ndarray) -> np.ndarray:
    """Which pixels of (y, x, 3) have colour. Glass, shadows and black ink have none."""
    sample = picture[::4, ::4].reshape(-1, 3)
    darkest, lightest = sample.min(axis=1), sample.max(axis=1)
    # Pure white is the padding around what was scanned.
    pale = sample[(darkest > 190) & (darkest < 255) & (lightest - darkest < 25)]
    glass = np.quantile(pale, 0.75, axis=0) if len(pale) else np.full(3, 245.0)
    tables = np.log((glass[:, None] + 16) / (np.arange(256) + 16), dtype=np.float32)
    red, green, blue = (table[picture[..., colour]] for colour, table in enumerate(tables))
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    return (
        (most > STAIN_DENSITY)
        & (most - least > STAIN_HUE * np.maximum(1, 2 * most))
        & (least < 1.7)
    )


def holes(picture: np.ndarray, tissue: np.ndarray, side: float) -> np.ndarray:
    """Where a scan lost part of its tissue: pure white, which touches tissue and is no padding.

    A hole has at least half the area of a tile, which is `side` pixels wide. Where the glass around
    the tissue is itself pure white, a hole is just as likely a lumen, and none is found.
    """
    from scipy import ndimage

    white = picture.min(axis=2) >= WHITE
    if not white.any():
        return white
    beside = ndimage.maximum_filter(tissue, 5) & ~tissue
    regions, count = ndimage.label(white)
    chosen = np.bincount(regions[white], minlength=count + 1) >= side**2 / 2
    chosen &= np.bincount(regions[beside], minlength=count + 1) > 0
    chosen[np.r_[regions[0], regions[-1], regions[:, 0], regions[:, -1]]] = False
    return chosen[regions] & (2 * (beside & white).sum() < (beside & ~white).sum())


def _shares(tissue: np.ndarray, scan: Scan, span: int) -> np.ndarray:
    """How much of each tile is tissue, from a mask of the overview."""
    from PIL import Image

    rows, columns = (-(-side // span) for side in scan.shape)
    width, height = columns * span / scan.overview_step, rows * span / scan.overview_step
    padded = Image.fromarray(tissue.astype(np.float32)).crop(
        (0, 0, int(width) + 1, int(height) + 1)
    )
    return np.asarray(padded.resize((columns, rows), Image.Resampling.BOX, (0, 0, width, height)))
