"""Filling a hole in a field with the tissue around it."""

import numpy as np
from scipy import ndimage


def mirror_sources(hole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hole's pixels, (2, pixel), and their images across its nearest edge."""
    places = np.array(hole.nonzero())
    nearest = ndimage.distance_transform_edt(hole, None, False, True)[:, *places]
    mirrored = np.clip(2 * nearest - places, 0, np.array(hole.shape)[:, None] - 1)
    return places, np.where(hole[*mirrored], nearest, mirrored)
