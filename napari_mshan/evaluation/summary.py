"""A table of predictions as metrics and as warnings."""

from typing import Any

import numpy as np

from napari_mshan.evaluation.discrimination import TEST_LEVEL
from napari_mshan.evaluation.intervals import proportion
from napari_mshan.evaluation.metrics import NO_CALL, call_metrics, class_auc
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.runs import Run

CHANCE_IN_FORMAT_1 = "The model is no better than chance"


def summarise(predictions: Predictions) -> dict[str, Any]:
    """Counts, and each metric as {'value', 'low', 'high'}; None where it is not defined."""
    labels, calls, patients = predictions.labels, predictions.calls, predictions.patients
    classes, refused = len(predictions.classes), int((predictions.likeliest == NO_CALL).sum())
    counts = {
        "slides": len(labels),
        "patients": len(set(patients)),
        "refused": refused,
        "close": int((calls == NO_CALL).sum()) - refused,
        "type_uncertain": int((calls == classes).sum()),
    }
    if not len(labels):
        return counts
    called = calls != NO_CALL
    return counts | {
        "auc": class_auc(labels, predictions.probabilities, patients),
        "pairs": [
            {"classes": [pair.first, pair.second], "auc": pair.auc} for pair in predictions.pairs
        ],
        "no_call": proportion(~called, patients),
        "calls": call_metrics(labels, calls, classes, patients),
        "called_only": call_metrics(labels[called], calls[called], classes, patients[called]),
        "likeliest": call_metrics(labels, predictions.likeliest, classes, patients),
    }


def held_out_metrics(predictions: Predictions) -> dict[str, Any]:
    """The parts of `metrics.json` that follow from the predictions alone."""
    main, tested = predictions.headline(), predictions.where("test")
    metrics = {"kind": main.kind, "figures": summarise(main)}
    if main.kind != "test" and tested.entries:
        metrics["test_figures"] = summarise(tested)
    return metrics


def cautions(predictions: Predictions) -> list[str]:
    """What a reader must know before trusting the metrics."""
    if not predictions.entries:
        return [
            "No slide was held out for testing, so this run has no metrics. Use `mshan evaluate`."
        ]
    if not predictions.pairs:
        return [
            "The slides with a probability do not cover both kinds of class, so there is no AUC."
        ]
    probabilities, named = predictions.probabilities, len(predictions.classes) > 2
    pair_cautions = [
        pair.caution(predictions.kind, TEST_LEVEL, named=named) for pair in predictions.pairs
    ]
    if np.ptp(probabilities[~np.isnan(probabilities[:, 0])], axis=0).max() < 1e-4:
        pair_cautions.append(
            "The model gives every slide the same answer: training found nothing to use."
        )
    return list(filter(None, pair_cautions))


def current_metrics(run: Run) -> dict[str, Any]:
    """A run's metrics. Those of format 1 have intervals that are too narrow, and are redone."""
    metrics = run.read_metrics()
    if metrics["format_version"] > 1:
        return metrics
    predictions = Predictions.read(run.predictions, metrics["classes"])
    kept = [
        warning for warning in metrics["warnings"] if not warning.startswith(CHANCE_IN_FORMAT_1)
    ]
    warnings = list(dict.fromkeys([*kept, *cautions(predictions.headline())]))
    return metrics | held_out_metrics(predictions) | {"warnings": warnings, "faithfulness": None}
