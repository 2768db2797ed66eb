"""Pyramidal TIFF files, written without the code under test."""

import io

import numpy as np
import tifffile
from PIL import Image

TILE, GLASS, PAGE_TILE = 224, 242, 256


def assembled(tiles, places, grid):
    """Tiles on glass, at (row, column) of a grid."""
    canvas = np.full((grid[0] * TILE, grid[1] * TILE, 3), GLASS, np.uint8)
    for tile, (row, column) in zip(tiles, places, strict=True):
        canvas[row * TILE : (row + 1) * TILE, column * TILE : (column + 1) * TILE] = tile
    return canvas


def write_scan(path, picture, pixel_size=0.5):
    """In JPEG tiles, as scanners write them, with levels a quarter of the size of the last."""
    per_cm = pixel_size and (1e4 / pixel_size,) * 2
    with tifffile.TiffWriter(path) as file:
        for level in range(4):
            file.write(
                _jpeg_tiles(picture),
                shape=picture.shape,
                dtype=np.uint8,
                tile=(PAGE_TILE, PAGE_TILE),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                subfiletype=int(level > 0),
                resolution=per_cm and tuple(np.divide(per_cm, 4**level)),
                resolutionunit="centimeter" if per_cm else None,
                metadata=None,
            )
            if max(picture.shape) <= 2 * PAGE_TILE:
                break
            bands = (picture[top : top + 1024] for top in range(0, len(picture), 1024))
            picture = np.vstack([Image.fromarray(band).reduce(4) for band in bands])
    return path


def _jpeg_tiles(picture):
    for top in range(0, picture.shape[0], PAGE_TILE):
        for left in range(0, picture.shape[1], PAGE_TILE):
            part = picture[top : top + PAGE_TILE, left : left + PAGE_TILE]
            padding = [(0, PAGE_TILE - side) for side in part.shape[:2]]
            content = io.BytesIO()
            Image.fromarray(np.pad(part, [*padding, (0, 0)], "edge")).save(
                content, "JPEG", quality=85
            )
            yield content.getvalue()


def stained_tile(rng, tumour):
    """Simulated: pink stroma with a few dark nuclei, or with many."""
    nuclei = rng.random((TILE // 8, TILE // 8)) < (0.45 if tumour else 0.05)
    colours = np.where(nuclei[..., None], (90, 50, 140), (230, 160, 200))
    noisy = colours + rng.normal(0, 8, (*nuclei.shape, 1))
    return noisy.clip(0, 255).astype(np.uint8).repeat(8, 0).repeat(8, 1)


def simulated_scan(seed, places, tumours=(), grid=(3, 4)):
    rng = np.random.default_rng(seed)
    return assembled([stained_tile(rng, place in tumours) for place in places], places, grid)
