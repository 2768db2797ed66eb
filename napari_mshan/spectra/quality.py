"""Faults of a field that need no model to find."""

import numpy as np

from napari_mshan.io.cube import Cube


def saturated_share(cube: Cube) -> float:
    """The share of sampled pixels that sit at the sensor's ceiling.

    Noise makes the highest value rare, so several bands of one pixel at that very value mean
    clipping, whatever the camera's bit depth.
    """
    source = cube.raw or cube
    values = source.sample()[source.bands]
    ceiling = np.max(values, initial=-np.inf, where=~np.isnan(values))
    clipped = values == ceiling
    # One stuck band is a bad band, not an overexposed field.
    return float((clipped.sum(axis=0) >= min(3, len(values))).mean())
