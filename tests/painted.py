"""Simulated cubes of two tissues, and strokes on them."""

import numpy as np
from scipy import ndimage

from tests.making import write_cube

NM, SHAPE = np.linspace(450, 900, 31), (72, 96)
TRUTH = np.where(np.indices(SHAPE)[1] < 32, 1, 2)
"""The left third absorbs more at 600 nm."""


def peak(nm, width=25):
    return np.exp(-0.5 * ((NM - nm) / width) ** 2)[:, None, None]


def tissue(seed):
    rng = np.random.default_rng(seed)
    density = 1 + 0.5 * ndimage.gaussian_filter(rng.standard_normal(SHAPE), 1.5)
    absorbance = density * (0.2 + 0.3 * peak(520, 80)) + 0.08 * peak(600) * (TRUTH == 1)
    return (np.exp(-absorbance) + rng.normal(0, 0.004, absorbance.shape)).astype(np.float32)


def write_slide(folder, *fields, wavelengths=NM):
    for number, values in enumerate(fields):
        write_cube(folder / f"field{number}", values, wavelengths, pixel_size="{2, 2, units=um}")
    return folder


def strokes(shape=SHAPE):
    """Two of each class, in the first field."""
    labels = np.zeros(shape, np.uint8)
    labels[10:13, 4:26] = labels[50:53, 4:26] = 1
    labels[20:23, 45:90] = labels[60:63, 45:90] = 2
    return labels
