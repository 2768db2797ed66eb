"""Predictions as tables of numbers: by fold, class, pair and subgroup, and behind each plot."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats.contingency import crosstab
from sklearn.metrics import roc_curve

from napari_mshan.evaluation.intervals import auc_estimate, proportion
from napari_mshan.evaluation.metrics import NO_CALL
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.summary import summarise
from napari_mshan.io.columns import is_read

MOST_GROUPS, QUANTILES = 8, 3
"""A column of numbers with more values is cut at its quantiles."""
ROC_COLUMNS = ["curve", "false_positive_rate", "sensitivity", "threshold"]
ROC_COLUMNS += ["auc", "auc_low", "auc_high"]


def flat(estimates: Mapping[str, Any]) -> dict[str, float]:
    """Each estimate as three columns."""
    return {
        name + suffix: estimate[key] if estimate else np.nan
        for name, estimate in estimates.items()
        for key, suffix in (("value", ""), ("low", "_low"), ("high", "_high"))
    }


def metrics_row(predictions: Predictions) -> dict[str, Any]:
    """No call counts as wrong."""
    figures = summarise(predictions)
    estimates = {name: figures.get(name) for name in ("auc", "no_call")} | figures.get("calls", {})
    return {name: figures[name] for name in ("slides", "patients")} | flat(estimates)


def by_group(predictions: Predictions, groups: Sequence[str], order: Sequence[str]) -> pd.DataFrame:
    """`groups` has one for each entry."""
    rows = []
    for name in order:
        entries = [e for e, group in zip(predictions.entries, groups, strict=True) if group == name]
        rows.append({"group": name} | metrics_row(replace(predictions, entries=entries)))
    return pd.DataFrame(rows)


def by_fold(predictions: Predictions) -> pd.DataFrame:
    splits = [entry.split for entry in predictions.entries]
    return by_group(
        predictions, splits, sorted(set(splits), key=lambda name: (name[0], len(name), name))
    )


def by_class(predictions: Predictions) -> pd.DataFrame:
    """Each against the rest."""
    labels, calls, patients = predictions.labels, predictions.calls, predictions.patients
    rows = []
    for k, name in enumerate(predictions.classes):
        own, others = labels == k, labels != k
        estimates = {
            "auc": auc_estimate(own, predictions.probabilities[:, k], patients),
            "no_call": proportion(calls[own] == NO_CALL, patients[own]),
            "sensitivity": proportion(calls[own] == k, patients[own]),
            "specificity": proportion(~np.isin(calls[others], (k, NO_CALL)), patients[others]),
            "precision": proportion(own[calls == k], patients[calls == k]),
        }
        counts = {"group": name, "slides": int(own.sum()), "patients": len(set(patients[own]))}
        rows.append(counts | flat(estimates))
    return pd.DataFrame(rows)


def by_pair(predictions: Predictions) -> pd.DataFrame:
    return pd.DataFrame(
        {"group": f"{pair.second} against {pair.first}", "slides": pair.slides}
        | flat({"auc": pair.auc})
        for pair in predictions.pairs
    )


def by_column(predictions: Predictions, cohort: pd.DataFrame, column: str) -> pd.DataFrame:
    """A slide that the table lacks, or an empty cell, goes under '(none)'."""
    by_slide = dict(zip(cohort["slide"], cohort[column], strict=True))
    cells = pd.Series([by_slide.get(entry.slide, "") for entry in predictions.entries], dtype=str)
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    if (
        cells.nunique() > MOST_GROUPS
        and numbers.count() >= 0.8 * (cells != "").sum()
        and not is_read(column)
    ):
        parts = pd.qcut(numbers, QUANTILES, duplicates="drop")
        spans = numbers.groupby(parts, observed=True).agg(lambda v: f"{v.min():g} to {v.max():g}")
        cells, order = parts.map(spans).astype(str).fillna(""), list(spans)
    else:
        order = sorted(set(cells) - {""})
    groups = cells.replace("", "(none)").tolist()
    return by_group(predictions, groups, order + ["(none)"] * ("(none)" in groups))


def grouping_columns(cohort: pd.DataFrame) -> list[str]:
    """Those with a few values, which name nobody."""
    free = (name for name in cohort if name == "batch" or not is_read(name))
    return [
        name for name in free if 2 <= cohort[name].nunique() <= min(MOST_GROUPS, len(cohort) // 2)
    ]


def roc_points(name: str, predictions: Predictions, k: int | None = None) -> pd.DataFrame:
    """Of one class against the rest, or of any disease against the normal class."""
    labels, probabilities = predictions.labels, predictions.probabilities
    positive = labels > 0 if k is None else labels == k
    scores = 1 - probabilities[:, 0] if k is None else probabilities[:, k]
    if not (estimate := auc_estimate(positive, scores, predictions.patients)):
        return pd.DataFrame(columns=ROC_COLUMNS)
    known = ~np.isnan(scores)
    false_rate, true_rate, thresholds = roc_curve(positive[known], scores[known])
    columns = (
        name,
        false_rate,
        true_rate,
        thresholds.clip(max=1),
        *flat({"auc": estimate}).values(),
    )
    return pd.DataFrame(dict(zip(ROC_COLUMNS, columns, strict=True)))


def calibration_bins(predictions: Predictions) -> pd.DataFrame:
    stated, observed = 1 - predictions.probabilities[:, 0], predictions.labels > 0
    slides = pd.DataFrame({"stated": stated, "observed": observed}).dropna()
    bins = slides.groupby(np.digitize(slides["stated"], (0.1, 0.35, 0.65, 0.9)))
    return bins.mean().astype(float).assign(slides=bins.size())


def confusion_counts(predictions: Predictions) -> pd.DataFrame:
    """The last columns hold disease of an uncertain type, if there is any, and no call."""
    classes, calls = predictions.classes, predictions.calls
    columns = [*classes, *["type uncertain"] * bool((calls == len(classes)).any()), "no call"]
    levels = (range(len(classes)), [*range(len(columns) - 1), NO_CALL])
    counts = crosstab(predictions.labels, calls, levels=levels).count
    return pd.DataFrame(counts, pd.Index(classes, name="label"), columns)
