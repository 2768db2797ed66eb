"""Instance AUC: how well held-out fields are ranked, where their classes are known."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from napari_mshan.diagnosis.result import Result
from napari_mshan.evaluation.intervals import Estimate, auc_estimate
from napari_mshan.io.cohort import Row
from napari_mshan.io.outlines import UNKNOWN, Outlines, field_classes


class FieldOutcomes(NamedTuple):
    """One slide's fields of a known class."""

    patient: str
    diseased: np.ndarray
    scores: np.ndarray


def field_outcomes(row: Row, result: Result, truth: Outlines | None) -> list[FieldOutcomes]:
    """Empty for a slide that was refused."""
    if not result.valid or result.field_scores is None:
        return []
    classes = field_classes(result.slide.fields, truth, row.label == result.model.classes[0])
    known = classes != UNKNOWN
    return [FieldOutcomes(row.patient, classes[known] > 0, result.field_scores[known])]


def instance_metrics(
    slides: Sequence[FieldOutcomes], supervised: Sequence[FieldOutcomes]
) -> dict[str, Any] | None:
    """`supervised` are the same slides, under a model that learnt from true labels."""
    if not (estimate := _auc(slides)):
        return None
    return {
        "fields": sum(len(slide.scores) for slide in slides),
        "diseased": sum(int(slide.diseased.sum()) for slide in slides),
        "auc": estimate,
        "upper_bound": _auc(supervised),
    }


def _auc(slides: Sequence[FieldOutcomes]) -> Estimate | None:
    if not slides:
        return None
    patients, diseased, scores = zip(*slides, strict=True)
    owners = np.repeat(patients, list(map(len, scores)))
    return auc_estimate(np.concatenate(diseased), np.concatenate(scores), owners)
