"""An image as napari takes it: one array if small, and else lazy levels of halving size."""

from dataclasses import replace
from typing import Any

import numpy as np
from napari.utils.notifications import show_error

from napari_mshan.errors import InputError
from napari_mshan.spectra.lazy_image import LazyImage, every

KEPT_SIDE, LAST_SIDE = 1600, 256
"""Levels no longer than the first stay in memory; the second ends the pyramid."""


def pyramid(image: LazyImage, *, stack: bool = False) -> Any:
    """`image` is (y, x, ...), or (band, y, x) for a `stack`, of which no level is kept."""
    sides, lazy = image.shape[1:] if stack else image.shape[:2], _forgiving(image)
    if max(sides) <= KEPT_SIDE:
        return lazy if stack else np.asarray(image)
    steps = [1, 2]
    while max(sides) > LAST_SIDE * steps[-1] and min(sides) >= 8 * steps[-1]:
        steps.append(2 * steps[-1])
    if stack:
        return [lazy[:, every(step), every(step)] for step in steps]
    return [
        np.asarray(image[every(step), every(step)])
        if max(sides) <= KEPT_SIDE * step
        else lazy[every(step), every(step)]
        for step in steps
    ]


def _forgiving(image: LazyImage) -> LazyImage:
    """napari reads levels while it draws, so a file's fault must become a message there."""
    said: set[str] = set()

    def read(*ranges: range) -> np.ndarray:
        try:
            return image.read(*ranges)
        except InputError as error:
            if str(error) not in said:
                said.add(str(error))
                show_error(str(error))
            return np.zeros(list(map(len, ranges)), image.dtype)

    return replace(image, read=read)
