"""A diseased slide without its disease, which trains and calibrates as a normal slide.

Whatever comes with the disease but lies outside its outlines is then found in both classes.
"""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from scipy import ndimage

from napari_mshan.io.bag import BagTiles
from napari_mshan.io.calibration import calibrated, quantity
from napari_mshan.io.cube import Cube
from napari_mshan.io.outlines import Outlines
from napari_mshan.io.slide import Slide
from napari_mshan.io.tiles import ScanTiles
from napari_mshan.spectra.mirroring import mirror_sources

MARGIN = 3
"""Pixels around an outline, which is never exact."""
MOST_REPLACED = 0.5
TILE_POINTS = 16
"""A scan's tile is looked up at this many points a side."""


def counterexample(slide: Slide, outlines: Outlines) -> Slide | None:
    """Tiles that touch an outline go. In a field, the tissue around it is mirrored over it."""
    if not outlines.complete:
        return None
    if isinstance(tiles := slide.fields, ScanTiles | BagTiles):
        clear = [not outlines.at(*_lattice(tile)).any() for tile in tiles]
        return replace(slide, fields=tiles.where(np.array(clear))) if any(clear) else None
    fields = []
    for field in slide.fields:
        if not (share := _hole(field, outlines).mean()):
            fields.append(field)
        elif share <= MOST_REPLACED:
            fields.append(_without_disease(field, outlines))
    return replace(slide, fields=fields) if fields else None


def _lattice(tile: Cube) -> list[np.ndarray]:
    spans = zip(tile.origin, tile.extent, strict=True)
    return [start + (np.arange(TILE_POINTS) + 0.5) * side / TILE_POINTS for start, side in spans]


def _hole(field: Cube, outlines: Outlines) -> np.ndarray:
    return ndimage.maximum_filter(outlines.on(field) != 0, 2 * MARGIN + 1)


def _without_disease(field: Cube, outlines: Outlines) -> Cube:
    mirrored = replace(field, read=partial(_mirrored, field, outlines), raw=None)
    if not (field.white or field.dark):
        return mirrored
    scale = 1 if quantity(field) == "transmittance" else None
    return replace(
        mirrored,
        dtype=np.dtype("f4"),
        scale=scale,
        ignore_value=None,
        white=None,
        dark=None,
        gains=None,
    )


@lru_cache(maxsize=3)
def _mirrored(field: Cube, outlines: Outlines) -> np.ndarray:
    """A reference differs from pixel to pixel, so it is applied first."""
    values = calibrated(field) if field.white or field.dark else np.array(field.data)
    places, sources = mirror_sources(_hole(field, outlines))
    values[:, *places] = values[:, *sources]
    return values
