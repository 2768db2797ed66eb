"""A field's spatial structure on a small grid, whatever its size, format and scale of values."""

import numpy as np

from napari_mshan.io.cube import PICTURE_BANDS, Cube

CELLS, POINTS, BANDS = 17, 4, 12
"""The grid's side, the pixels sampled along each cell's side, and the bands sampled."""
BLANK_CONTRAST, BLANK_PICTURE_CONTRAST = 0.002, 0.012
"""Blank glass has less contrast than this. A picture has too few bands to average out noise."""
SIGNAL_TO_NOISE = 1.5
SAME_TISSUE = 0.7
"""The correlation that confirms what two files' names suggest: that they show one field."""


def thumbnail(cube: Cube) -> np.ndarray:
    """(band, CELLS, CELLS): local means of a few bands, corrected by the cube's references."""
    bands = cube.bands[_spread(len(cube.bands), min(BANDS, len(cube.bands)))]

    def means(source: Cube) -> np.ndarray:
        return _cell_means(source, bands) / ((cube.unit and source.unit) or 1)

    dark = means(cube.dark) if cube.dark else 0
    values = means(cube) - dark
    if not cube.white:
        return values
    span = means(cube.white) - dark
    return np.divide(values, span, out=np.zeros_like(values), where=span > 0)


def brightness(cube: Cube) -> np.ndarray:
    """(y, x) float32: the mean of three bands, corrected by the references; NaN where missing."""
    bands = cube.bands[_spread(len(cube.bands), 3)]

    def values(source: Cube) -> np.ndarray:
        stored = source.data[bands].astype(np.float32)
        stored[~np.isfinite(stored) | (stored == source.ignore_value)] = np.nan
        if source.shape[1:] != cube.shape[1:]:  # a reference of one line
            stored = stored.mean(axis=1, keepdims=True)
        return stored / ((cube.unit and source.unit) or 1)

    dark = values(cube.dark) if cube.dark else 0
    span = values(cube.white) - dark if cube.white else 1
    return ((values(cube) - dark) / np.where(span > 0, span, np.float32("nan"))).mean(axis=0)


def detail(picture: np.ndarray, offset: float = 0.0) -> np.ndarray:
    """The mixed second differences of a thumbnail's log brightness, (CELLS - 1, CELLS - 1).

    They cancel a gain, smooth vignetting and a line scanner's stripes. `offset` is added first, so
    that the noise of a dark frame does not pass for contrast.
    """
    brightness = picture.mean(axis=0)
    if brightness.mean() < brightness.std() and brightness.min() < 0 and not offset:  # centred
        brightness = brightness - brightness.min() + 4 * brightness.std()
    brightness = brightness.clip(0)
    logarithm = np.log(brightness + max(offset, 0.01 * brightness.mean(), 1e-30))
    return np.diff(np.diff(logarithm, axis=0), axis=1) / 2


def contrast(details: np.ndarray) -> float:
    """The 90th percentile of their size, which a few specks of dust do not move."""
    return float(np.sort(np.abs(details), axis=None)[details.size * 9 // 10])


def is_blank(picture: np.ndarray) -> bool:
    """Whether a thumbnail holds only noise. Alternate bands share their tissue, but not noise."""
    if len(picture) <= PICTURE_BANDS:
        return contrast(detail(picture)) < BLANK_PICTURE_CONTRAST
    even, odd = detail(picture[::2]), detail(picture[1::2])
    return contrast(even + odd) < max(2 * BLANK_CONTRAST, SIGNAL_TO_NOISE * contrast(even - odd))


def orientations(picture: np.ndarray) -> np.ndarray:
    """(8, cell): a thumbnail's `detail` at unit length, then flipped and transposed in each way.

    It is clipped softly, so that an edge that all fields share cannot outweigh their tissue.
    """
    details = detail(picture)
    unit = np.tanh(2 * details / (contrast(details) + 1e-12))
    unit /= np.linalg.norm(unit) + 1e-12
    flips = [unit, -unit[::-1], -unit[:, ::-1], unit[::-1, ::-1]]
    return np.array([*flips, *(flip.T for flip in flips)]).reshape(8, -1)


def correlations(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """(8,): how alike two thumbnails' structure is, as they lie and in each other orientation."""
    return orientations(one) @ orientations(other)[0]


def same_tissue(one: Cube, other: Cube) -> bool:
    """Whether two cubes show one field. Two blank cubes do."""
    first, second = thumbnail(one), thumbnail(other)
    alike = correlations(first, second).max() >= SAME_TISSUE
    return bool(alike or (is_blank(first) and is_blank(second)))


def _cell_means(cube: Cube, bands: np.ndarray) -> np.ndarray:
    """A missing value counts as its band's mean."""
    mesh = np.ix_(bands, *(_spread(side, CELLS * POINTS) for side in cube.shape[1:]))
    values = cube.data[mesh].astype(np.float64)
    missing = ~np.isfinite(values)
    if cube.ignore_value is not None:
        missing |= values == cube.ignore_value
    if missing.any():
        means = np.ma.array(values, mask=missing).mean(axis=(1, 2), keepdims=True).filled(0)
        values = np.where(missing, means, values)
    pooling = np.eye(CELLS).repeat(POINTS, axis=1) / POINTS
    return pooling @ values @ pooling.T


def _spread(length: int, count: int) -> np.ndarray:
    return ((np.arange(count) + 0.5) * length / count).astype(int)
