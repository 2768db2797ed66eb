"""A table of predictions in figures and in words."""

from typing import Any

import numpy as np

from napari_mshan.evaluation.confounds import beats_chance
from napari_mshan.evaluation.metrics import (
    NO_CALL,
    call_metrics,
    class_auc,
    interval,
    resample_weights,
)
from napari_mshan.evaluation.predictions import Predictions


def summarise(predictions: Predictions) -> dict[str, Any]:
    """Counts, and each figure as {'value', 'low', 'high'}; None where it is not defined."""
    labels, calls, classes = predictions.labels, predictions.calls, len(predictions.classes)
    refused = int((predictions.likeliest == NO_CALL).sum())
    counts = {
        "slides": len(labels),
        "patients": len(set(predictions.patients)),
        "refused": refused,
        "close": int((calls == NO_CALL).sum()) - refused,
    }
    if not len(labels):
        return counts
    weights = np.vstack([np.ones(len(labels)), resample_weights(predictions.patients)])
    views = {
        "calls": call_metrics(labels, calls, classes, weights),
        "called_only": call_metrics(labels, calls, classes, weights * (calls != NO_CALL)),
        "likeliest": call_metrics(labels, predictions.likeliest, classes, weights),
    }
    return counts | {
        "auc": estimate(class_auc(labels, predictions.probabilities, weights)),
        "no_call": estimate(weights[:, calls == NO_CALL].sum(axis=1) / weights.sum(axis=1)),
        **{
            view: {name: estimate(v) for name, v in figures.items()}
            for view, figures in views.items()
        },
    }


def estimate(values: np.ndarray) -> dict[str, float] | None:
    """From a figure followed by its resamples."""
    low, high = interval(values[1:])
    return (
        {"value": float(values[0]), "low": low, "high": high}
        if np.isfinite(values[0] + low)
        else None
    )


def cautions(predictions: Predictions, figures: dict[str, Any]) -> list[str]:
    """What a reader must know before trusting the figures."""
    if not figures["slides"]:
        return [
            "No slide was held out for testing, so this run has no figures. Use `mshan evaluate`."
        ]
    labels, chances = predictions.labels, predictions.probabilities
    known = chances[~np.isnan(chances[:, 0])]
    if figures["auc"] is None:
        return [
            "The slides with a probability do not cover both kinds of class, so there is no AUC."
        ]
    found = []
    if len(known) > 1 and np.ptp(known, axis=0).max() < 1e-4:
        found.append("The model gives every slide the same answer: training found nothing to use.")
    scored = [1] if len(predictions.classes) == 2 else np.unique(labels).tolist()
    tests = (beats_chance(labels == k, chances[:, k], 0.025 / len(scored)) for k in scored)
    if figures["auc"]["low"] <= 0.5 or not any(tests):
        found.append(
            f"The model is no better than chance, as far as these {figures['slides']} slides can "
            f"show (AUC {figures['auc']['value']:.2f}). Do not rely on its calls."
        )
    return found
