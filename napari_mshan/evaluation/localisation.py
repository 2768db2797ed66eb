"""How well the evidence of held-out slides matches their outlines."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from napari_mshan.diagnosis.result import Result
from napari_mshan.evaluation.intervals import Estimate, mean_share, proportion
from napari_mshan.evaluation.metrics import auc
from napari_mshan.io.outlines import UNKNOWN, Outlines

MOST_PIXELS = 2_000_000
"""Of a slide. A larger one is scored on a lattice."""


class Overlap(NamedTuple):
    """One slide's. The AUC and Dice are NaN unless both normal and diseased pixels are known."""

    patient: str
    auc: float
    dice: float
    found: list[bool]
    """For each connected lesion, whether any evidence on it is positive."""


def overlap(result: Result, outlines: Outlines, patient: str) -> Overlap | None:
    """None for a slide that was refused, or has no lesion."""
    if not (result.valid and result.evidence_maps):
        return None
    placed = result.evidence_maps.placed
    step = int(np.ceil((sum(np.prod(grid.shape) for _, grid in placed) / MOST_PIXELS) ** 0.5))
    truths, scores, found = [], [], list[bool]()
    for (top, left), grid in placed:
        rows, columns = (range(min(step, side) // 2, side, step) for side in grid.shape)
        classes = outlines.at(top + 0.5 + np.array(rows), left + 0.5 + np.array(columns))
        evidence = grid.enlarged(rows, columns)
        lesions, count = ndimage.label(classes > 0, np.ones((3, 3)))
        found += np.isin(np.arange(1, count + 1), lesions[evidence > 0]).tolist()
        truths.append(classes[classes != UNKNOWN] > 0)
        scores.append(evidence[classes != UNKNOWN])
    if not found:
        return None
    truth, score = np.concatenate(truths), np.concatenate(scores)
    if truth.all():
        return Overlap(patient, np.nan, np.nan, found)
    read = score != 0  # glass, and what could not be assessed, have no evidence either way
    dice = 2 * (truth & (score > 0)).sum() / (truth.sum() + (score > 0).sum())
    return Overlap(patient, auc(truth[read], score[read]), float(dice), found)


def localisation(overlaps: Sequence[Overlap]) -> dict[str, Any] | None:
    """Means over patients, and the share of lesions found, with intervals."""
    if not overlaps:
        return None

    def mean(name: str) -> Estimate | None:
        if not (known := [slide for slide in overlaps if np.isfinite(getattr(slide, name))]):
            return None
        values = np.array([[getattr(slide, name)] for slide in known])
        value, low, high = mean_share(values, np.array([s.patient for s in known]))[:, 0].tolist()
        return Estimate(value=value, low=low, high=high)

    patients = np.array([slide.patient for slide in overlaps for _ in slide.found])
    return {
        "slides": len(overlaps),
        "lesions": len(patients),
        "pixel_auc": mean("auc"),
        "dice": mean("dice"),
        "lesion_sensitivity": proportion(np.concatenate([s.found for s in overlaps]), patients),
    }
