"""Stored metrics as text, for the terminal, the dock and the report alike."""

import math
from collections.abc import Mapping
from typing import Any

from napari_mshan.messages import rounded_down, sensitivity_caution

VIEWS = {
    "calls": "Calls; no call counts as wrong",
    "called_only": "Called slides only",
    "likeliest": "Likeliest class, with no thresholds",
}
METRICS = {
    "accuracy": "Accuracy",
    "f1": "F1",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
}
OVERLAP = {"pixel_auc": "Pixel AUC", "dice": "Dice", "lesion_sensitivity": "Lesion sensitivity"}
INSTANCES = {"auc": "Instance AUC", "upper_bound": "The same, trained on true labels"}
BRANCHES = {
    "network": "the spectral encoder",
    "mean_spectrum": "the mean spectrum",
    "shape": "the pretrained encoder",
}


def shown(estimate: Mapping[str, Any] | None) -> str:
    if estimate is None:
        return "n/a"
    dash = " to " if estimate["low"] < 0 else "–"
    return f"{estimate['value']:.3f} ({estimate['low']:.3f}{dash}{estimate['high']:.3f})"


def overview(metrics: dict[str, Any], kind: str, simulated: bool) -> list[str]:
    if not metrics["slides"]:
        return []
    slides, refused, close = metrics["slides"], metrics["refused"], metrics["close"]
    pairs, uncertain = metrics["pairs"], metrics["type_uncertain"]
    return [
        f"{slides} {'simulated ' * simulated}{kind} slides of {metrics['patients']} patients.",
        f"AUC {shown(metrics['auc'])}, on the {slides - refused} slides that have a probability.",
        *(
            f"AUC for {pair['classes'][1]} against {pair['classes'][0]}: {shown(pair['auc'])}."
            for pair in pairs * (len(pairs) > 1)
        ),
        f"No call on {(refused + close) / slides:.1%}: {refused} refused, {close} too close."
        + f" Disease of an uncertain type in {uncertain} more." * bool(uncertain),
    ]


def decisions(metrics: dict[str, Any]) -> list[str]:
    """Which class is normal, and the sensitivity of a negative call."""
    lines = [f"The normal class is {metrics['classes'][0]}."]
    if promise := metrics.get("sensitivity"):
        asked, attained = promise["asked"], promise["attained"]
        lines += sensitivity_caution(asked, attained) or [
            f"The held-out patients support a sensitivity of {rounded_down(attained)}, and "
            f"{100 * asked:g}% was asked."
        ]
        if promise["capped"]:
            lines.append(
                f"The negative threshold is at its upper limit, {promise['threshold']:g}, so "
                "asking for less changes nothing."
            )
    return lines


def table(metrics: dict[str, Any]) -> list[list[str]]:
    """A header row, then one row for each metric."""
    if not metrics["slides"]:
        return []
    rows = [
        [title, *(shown(metrics[view][name]) for view in VIEWS)] for name, title in METRICS.items()
    ]
    return [["", *VIEWS.values()], *rows]


def sections(metrics: dict[str, Any]) -> list[tuple[list[str], list[list[str]]]]:
    """The overview and table of each set of held-out slides, and of the other measures."""
    sets = [(metrics["figures"], metrics["kind"]), (metrics.get("test_figures"), "test")]
    held_out = [
        (overview(f, kind, metrics["simulated"]), table(f)) for f, kind in sets if f and f["slides"]
    ]
    parts = (instances(metrics), localisation(metrics), branches(metrics))
    return held_out + [part for part in parts if part[1]]


def instances(metrics: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    if not (figures := metrics.get("instances")):
        return [], []
    return (
        [
            f"The ranking of {figures['fields']:,} {'simulated ' * metrics['simulated']}held-out "
            f"fields, of which {figures['diseased']:,} are diseased."
        ],
        [
            ["Metric", "Value"],
            *([t, shown(figures[key])] for key, t in INSTANCES.items() if figures[key]),
        ],
    )


def localisation(metrics: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    if not (figures := metrics.get("localisation")):
        return [], []
    return (
        [
            f"The evidence against the outlines of {figures['lesions']} lesions, on "
            f"{figures['slides']} {'simulated ' * metrics['simulated']}held-out slides."
        ],
        [["Metric", "Value"], *([title, shown(figures[key])] for key, title in OVERLAP.items())],
    )


def branches(metrics: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """What the model reads, and a table of what each kind of model reached on the same slides."""
    if not (rows := metrics.get("branches")):
        return [], []
    kept = (f"{BRANCHES[name]} ({weight:.0%})" for name, weight in metrics["weights"].items())
    return (
        [f"The model combines, by weight: {', '.join(kept)}."],
        [["Model", "AUC"], *([row["title"], shown(row["auc"])] for row in rows)],
    )


def faithfulness_table(faithfulness: dict[str, Any] | None) -> list[list[str]]:
    names = {
        "maps": "Evidence map",
        "maps_random": "That map, shifted at random",
        "bands": "Spectral attention",
        "bands_random": "Random bands",
    }
    rows = (
        [
            [name, *(f"{value:.3f}" for value in faithfulness[key].values())]
            for key, name in names.items()
        ]
        if faithfulness
        else []
    )
    return rows and [["Order", "Deletion AUC", "Insertion AUC", "Confidence drop"], *rows]


def estimate_in(row: Mapping[str, Any], name: str) -> dict[str, float] | None:
    """From a table's three columns for it."""
    estimate = {"value": row[name], "low": row[f"{name}_low"], "high": row[f"{name}_high"]}
    return None if math.isnan(row[name]) else estimate


def groups_table(frame: Any) -> list[list[str]]:
    """A DataFrame of metrics by group, as text."""
    titles = {"auc": "AUC", **METRICS, "precision": "Precision", "no_call": "No call"}
    titles = {name: title for name, title in titles.items() if name in frame and name != "f1"}
    titles = {name: title for name, title in titles.items() if frame[name].notna().any()}
    return [
        ["", "Slides", *titles.values()],
        *(
            [row["group"], f"{row['slides']:.0f}", *(shown(estimate_in(row, n)) for n in titles)]
            for row in frame.to_dict("records")
        ),
    ]
