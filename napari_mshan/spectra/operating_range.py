"""The focus, thickness, lamp and noise under which a model's answers hold."""

from typing import NamedTuple

import numpy as np

from napari_mshan.io.cube import Modality
from napari_mshan.io.slide import Slide
from napari_mshan.spectra.domain import SlideStatistics

FOCUS, THICKNESS, LAMP, NOISE = range(4)
ORDINARY_TAIL = 6
THICKEST_FIELDS = 0.75
"""Fields hold more or less tissue, so a slide's thickness is this quantile of theirs."""


class Degradation(NamedTuple):
    condition: int
    sign: int
    """Of the condition's change as things get worse."""
    least_spread: float
    advice: str


DEGRADATIONS = {
    "blurred": Degradation(FOCUS, -1, 0.1, "Out of focus: image {} again."),
    "thin": Degradation(
        THICKNESS,
        -1,
        0.07,
        "The section is too thin or too pale for this model: cut or stain it again.",
    ),
    "thick": Degradation(
        THICKNESS,
        1,
        0.07,
        "The section is too thick or too dark for this model: cut or stain it again.",
    ),
    "dim": Degradation(
        LAMP, -1, 0.015, "The lamp is too dim: take a new white reference, and image {} again."
    ),
    "bright": Degradation(
        LAMP, 1, 0.015, "The lamp is too bright: take a new white reference, and image {} again."
    ),
    "noisy": Degradation(NOISE, 1, 0.1, "Too noisy: image {} again, with a longer exposure."),
}


def severities(name: str, slide: Slide, statistics: SlideStatistics) -> np.ndarray:
    """One for each field of a cube, or one for the whole slide. Higher is worse; NaN is unknown."""
    condition, sign, *_ = DEGRADATIONS[name]
    values = np.reshape(statistics.conditions, (-1, len((FOCUS, THICKNESS, LAMP, NOISE))))[
        :, condition
    ]
    if condition != THICKNESS and slide.modality is Modality.SPECTRAL:
        return sign * values
    known = values[np.isfinite(values)]
    share = THICKEST_FIELDS if condition == THICKNESS else 0.5
    return sign * np.array([np.quantile(known, share) if len(known) else np.nan])


def severity(name: str, slide: Slide, statistics: SlideStatistics) -> float:
    """That of the worst field."""
    return float(np.fmax.reduce(severities(name, slide, statistics), initial=np.nan))


def usual_limit(values: np.ndarray, least_spread: float, tail: float = 0) -> float:
    """An upper limit that ordinary slides pass, and that a few bad ones among them do not move.

    A value within `tail` deviations of the median is ordinary, however few are like it.
    """
    median = np.median(values)
    spread = max(least_spread, 1.4826 * np.median(np.abs(values - median)))
    spread *= 1 + 2 / len(values)
    farthest = values[values <= median + tail * spread].max()
    limits = (median + 3 * spread, np.quantile(values, 0.9) + 1.5 * spread, farthest + spread / 2)
    return float(max(limits))
