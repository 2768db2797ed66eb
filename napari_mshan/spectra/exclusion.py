"""The bands that spectra and derived layers leave out."""

import re
from collections.abc import Sequence

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.cube import spread
from napari_mshan.spectra.display import Display
from napari_mshan.spectra.quality import bad_bands

CHECKED_FIELDS = 3
NUMBER = r"\d+(?:\.\d+)?"

Exclusion = str | Sequence[float] | None
"""Nanometres, or band numbers where there are none: a list, or text such as '380, 750-780'."""


def excluded_bands(display: Display, wanted: Exclusion) -> tuple[int, ...]:
    """Indices of the display's bands. With None, those that are flagged as dead or noisy."""
    if wanted is None:
        fields = spread(display.slide.fields, CHECKED_FIELDS)
        flags = [np.isin(display.stored_bands(field), bad_bands(field)) for field in fields]
        return tuple(np.flatnonzero(np.mean(flags, axis=0) >= 0.5).tolist())
    text = wanted if isinstance(wanted, str) else ",".join(map(str, np.ravel(wanted)))
    axis, chosen = display.axis, np.zeros(display.count, bool)
    reach = np.diff(axis).max(initial=1) / 2 + 0.5 * (display.wavelengths is not None)
    for item in filter(None, re.split(r"[,;\s]+", re.sub(r"\s*([-–])\s*|nm", r"\1", text))):
        if not (ends := re.fullmatch(rf"({NUMBER})(?:[-–]({NUMBER}))?", item)):
            raise InputError(f"Bands to leave out look like 380, 750-780, and not like {item!r}")
        low, high = sorted((float(ends[1]), float(ends[2] or ends[1])))
        if ends[2]:
            chosen |= (axis >= low - 0.5) & (axis <= high + 0.5)
        elif np.abs(axis - low).min() <= reach:
            chosen[np.abs(axis - low).argmin()] = True
        else:
            raise InputError(f"The slide has no band near {item}")
    if chosen.all():
        raise InputError("That would leave out every band")
    return tuple(np.flatnonzero(chosen).tolist())
