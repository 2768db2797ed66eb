"""Hypothesis tests in which the patient, and not the slide, is the unit."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from napari_mshan.evaluation.intervals import Patients, by_patient


def patient_means(values: np.ndarray, patients: Patients) -> np.ndarray:
    counts = np.unique(patients, return_counts=True)[1]
    return (by_patient(values, patients).T / counts).T


def mann_whitney_p(positive: np.ndarray, scores: np.ndarray, patients: Patients) -> float:
    """A one-sided Mann-Whitney test of each patient's mean score in each class."""
    sides = (side & ~np.isnan(scores) for side in (positive, ~positive))
    hits, misses = (patient_means(scores[side], np.asarray(patients)[side]) for side in sides)
    if not (len(hits) and len(misses)):
        return 1.0
    return float(np.nan_to_num(stats.mannwhitneyu(hits, misses, alternative="greater")[1], nan=1))


def mcnemar(right: np.ndarray, other_right: np.ndarray, patients: Patients) -> float:
    """McNemar's exact test, in which all of a patient's slides change sides together.

    With one slide a patient, this is the usual binomial test.
    """
    differences = by_patient(right.astype(int) - other_right, patients).astype(int)
    pmf = np.ones(1)  # of the summed differences that favour the first, under random signs
    for size in np.abs(differences[differences != 0]).tolist():
        pmf = (np.pad(pmf, (0, size)) + np.pad(pmf, (size, 0))) / 2
    lesser = min(differences[differences > 0].sum(), -differences[differences < 0].sum())
    return min(1.0, 2 * float(pmf[: lesser + 1].sum()))


def holm(p_values: Sequence[float]) -> np.ndarray:
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(
        np.array(p_values)[order] * np.arange(len(p_values), 0, -1)
    )
    return corrected.clip(max=1)
