"""Figures of merit, with intervals from resampling patients.

Each function takes slide weights, (..., slide), so that all resamples are computed at once.
Class 0 is the normal class, and -1 stands for no call.
"""

from collections.abc import Sequence

import numpy as np

RESAMPLES = 2000
NO_CALL = -1


def resample_weights(patients: Sequence[str], seed: int = 0) -> np.ndarray:
    """(RESAMPLES, slide): how often each slide's patient was drawn."""
    names, patient_of = np.unique(patients, return_inverse=True)
    chances = np.full(len(names), 1 / len(names))
    return (
        np.random.default_rng(seed)
        .multinomial(len(names), chances, RESAMPLES)[:, patient_of]
        .astype(float)
    )


def interval(resampled: np.ndarray) -> list[float]:
    """The central 95% of the resamples in which the figure is defined."""
    defined = resampled[np.isfinite(resampled)]
    return np.percentile(defined, (2.5, 97.5)).tolist() if len(defined) else [np.nan, np.nan]


def auc(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The chance that a positive outscores a negative, ties counting half. NaN is left out."""
    weights = np.ones(len(scores)) if weights is None else weights
    hits, misses = (np.flatnonzero(side & ~np.isnan(scores)) for side in (positive, ~positive))
    misses = misses[np.argsort(scores[misses])]
    below = np.insert(weights[..., misses].cumsum(axis=-1), 0, 0, axis=-1)
    under = np.searchsorted(scores[misses], scores[hits], "left")
    up_to = np.searchsorted(scores[misses], scores[hits], "right")
    wins = (weights[..., hits] * (below[..., under] + below[..., up_to]) / 2).sum(axis=-1)
    return _ratio(wins, weights[..., hits].sum(axis=-1) * below[..., -1])


def class_auc(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With more than two classes, the mean of each present class against the rest."""
    classes = [1] if probabilities.shape[1] == 2 else np.unique(labels).tolist()
    return np.mean([auc(labels == k, probabilities[:, k], weights) for k in classes], axis=0)


def call_metrics(
    labels: np.ndarray, calls: np.ndarray, classes: int, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """A no-call counts as wrong. With more than two classes F1 is the mean over the classes."""

    def total(where: np.ndarray) -> np.ndarray:
        return weights[..., where].sum(axis=-1)

    scored = [1] if classes == 2 else np.unique(labels).tolist()
    f1 = [
        _ratio(2 * total((labels == k) & (calls == k)), total(labels == k) + total(calls == k))
        for k in scored
    ]
    return {
        "accuracy": _ratio(total(calls == labels), weights.sum(axis=-1)),
        "f1": np.mean(f1, axis=0),
        "sensitivity": _ratio(total((labels > 0) & (calls > 0)), total(labels > 0)),
        "specificity": _ratio(total((labels == 0) & (calls == 0)), total(labels == 0)),
    }


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=whole > 0)
