"""Mask pictures: a whole number for each pixel."""

from pathlib import Path

import numpy as np
from PIL import Image

from napari_mshan.errors import InputError, naming_errors

MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif")


def read_mask(path: Path) -> np.ndarray:
    """(y, x). A palette gives its indices, a colour 0xRRGGBB, and a clear pixel 0."""
    if path.suffix.lower() not in MASK_SUFFIXES:
        raise InputError(f"{path}: save a mask without loss, as PNG or TIFF")
    try:
        with naming_errors(path), Image.open(path) as picture:
            if getattr(picture, "n_frames", 1) > 1:
                raise InputError(f"{path}: a mask is one picture, and this file holds several")
            values = np.asarray(picture.convert("RGBA") if picture.getbands()[1:] else picture)
    except (Image.DecompressionBombError, SyntaxError) as error:
        raise InputError(f"{path}: {error}") from error
    if values.ndim == 3:
        colours = values[..., :3] * (values[..., 3:] > 0)
        grey = (colours == colours[..., :1]).all()
        return colours[..., 0] if grey else colours @ np.array([2**16, 2**8, 1], np.int32)
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == values.round())).all():
        raise InputError(f"{path}: a mask holds whole numbers")
    return values.astype(np.int32) if values.dtype.kind in "bf" else values
