"""Telling tissue from clear glass, so that an area counts only tissue."""

import numpy as np
from scipy import ndimage

from napari_mshan.io.calibration import calibrated
from napari_mshan.io.cube import Cube, Modality, spread
from napari_mshan.io.scan import Scan
from napari_mshan.io.slide import Slide
from napari_mshan.io.tissue import PALE, glass_colour, stained

CLEAR = 0.04
"""Glass has a transmittance within this of 1, in most bands."""
SAMPLED_BANDS = 7
WIDEST_GAP = 100
"""Micrometres, or pixels where their size is unknown. Fat cells and lumina are narrower."""


def tissue_at(slide: Slide, index: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(y, x): which points of an even lattice lie on tissue, in one field or else in the scan."""
    if slide.modality is Modality.FEATURES or min(len(rows), len(columns)) < 2:
        return np.ones((len(rows), len(columns)), bool)
    if isinstance(scan := slide.scan, Scan):
        picture = scan.overview[np.ix_(rows // scan.overview_step, columns // scan.overview_step)]
        clear = ~stained(picture, glass_colour(scan.overview), PALE)
    else:
        clear = _clear(slide.fields[index], rows, columns)
    width = 2 * round(WIDEST_GAP / (slide.pixel_size or 1) / (rows[1] - rows[0]) / 2) + 1
    # The median comes first, or a speck of dust would turn the glass around it into tissue.
    return ~ndimage.grey_opening(ndimage.uniform_filter(clear.astype(np.float32), 3) > 0.5, width)


def _clear(field: Cube, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    lines = np.s_[rows[0] :: rows[1] - rows[0]]
    planes = np.stack(
        [
            calibrated(field, np.s_[band : band + 1], lines)[0].take(
                np.arange(len(rows)), 0, mode="clip"
            )
            for band in spread(field.bands.tolist(), SAMPLED_BANDS)
        ]
    )[..., columns]
    if field.modality is Modality.PICTURE and len(planes) == 3:
        picture = (255 * np.nan_to_num(planes).clip(0, 1)).astype(np.uint8).transpose(1, 2, 0)
        return ~stained(picture, glass_colour(picture), PALE)
    return (np.abs(planes - 1) < CLEAR).mean(axis=0) > 0.7
