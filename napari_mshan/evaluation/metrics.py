"""Metrics of slides, each with its interval. Class 0 is normal, and -1 stands for no call."""

import numpy as np

from napari_mshan.evaluation.intervals import (
    Estimate,
    auc_estimate,
    auc_influences,
    macro,
    proportion,
)

NO_CALL = -1


def auc(positive: np.ndarray, scores: np.ndarray) -> float:
    """The probability that a positive outscores a negative, ties counting half. NaN is left out."""
    known = positive[~np.isnan(scores)]
    return auc_influences(positive, scores)[0] if known.any() and not known.all() else np.nan


def scored_classes(labels: np.ndarray, classes: int) -> list[int]:
    """Those that AUC and F1 are means over: the positive one of two, or else all that occur."""
    return [1] if classes == 2 else np.unique(labels).tolist()


def class_auc(
    labels: np.ndarray, probabilities: np.ndarray, patients: np.ndarray
) -> Estimate | None:
    """With more than two classes, the mean of each against the rest."""
    classes = scored_classes(labels, probabilities.shape[1])
    return macro([auc_estimate(labels == k, probabilities[:, k], patients) for k in classes])


def call_metrics(
    labels: np.ndarray, calls: np.ndarray, classes: int, patients: np.ndarray
) -> dict[str, Estimate | None]:
    """No call counts as wrong. Any call above 0 counts as finding disease."""

    def share(hits: np.ndarray, among: np.ndarray) -> Estimate | None:
        return proportion(hits[among], patients[among])

    def f1(k: int) -> Estimate | None:
        """F1 rises with the Jaccard index, which is a proportion."""
        missed = (calls == NO_CALL) & (classes == 2)  # on a normal slide, it is a false positive
        if not (jaccard := share(calls == labels, (labels == k) | (calls == k) | missed)):
            return None
        value, low, high = (2 * index / (1 + index) for index in np.array(list(jaccard.values())))
        return Estimate(value=value, low=low, high=high)

    return {
        "accuracy": proportion(calls == labels, patients),
        "f1": macro([f1(k) for k in scored_classes(labels, classes)]),
        "sensitivity": share(calls > 0, labels > 0),
        "specificity": share(calls == 0, labels == 0),
    }
