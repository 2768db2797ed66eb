"""Runs side by side, with paired tests against the first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from napari_mshan.errors import InputError, as_path
from napari_mshan.evaluation import intervals, plots
from napari_mshan.evaluation.analysis import Analysis, Panel, data_url, render
from napari_mshan.evaluation.formatting import METRICS, estimate_in, shown
from napari_mshan.evaluation.metrics import class_auc, scored_classes
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.significance import holm, mcnemar
from napari_mshan.evaluation.summary import current_metrics
from napari_mshan.evaluation.tables import flat, roc_points
from napari_mshan.io.outputs import write_outputs
from napari_mshan.io.slide import StrPath
from napari_mshan.runs import Run

ESTIMATES = {"auc": "AUC", **METRICS, "auc_difference": "AUC difference"}
METHOD = (
    "A slide with no call counts as wrong, in the metrics and in McNemar's exact test, which is by "
    "patient. Each p is against the first run, with Holm's correction. The AUC difference is on "
    "the slides to which both runs gave a probability. Brackets hold 95% intervals."
)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Analysis):
    frame: pd.DataFrame
    """A row for each run."""
    predictions: list[Predictions]
    caption: str
    simulated: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def table(self) -> list[list[str]]:
        """The frame as text, under a header row."""
        rows = [
            ["Run", *ESTIMATES.values(), "No call", "McNemar p", "Parameters", "Seconds a slide"]
        ]
        for row in self.frame.to_dict("records"):
            first = len(rows) == 1
            cells = [shown(estimate_in(row, name)) for name in ESTIMATES]
            rows.append(
                [
                    row["run"],
                    *cells[:-1],
                    "" if first else cells[-1],
                    f"{row['no_call']:.1%}",
                    "" if first else f"{row['mcnemar_p']:.3g}",
                    f"{row['parameters']:,}",
                    f"{row['seconds_per_slide']:.3f}",
                ]
            )
        return rows

    def describe(self) -> list[str]:
        title = f"Comparison of {len(self.frame)} runs, on {self.caption}"
        return [title, *(f"Warning: {warning}" for warning in self.warnings)]

    def make_tables(self) -> dict[str, pd.DataFrame]:
        return {"comparison": self.frame}

    def make_panels(self) -> dict[str, Panel]:
        names = list(self.frame["run"])
        points = pd.concat(map(roc_points, names, self.predictions, strict=True), ignore_index=True)
        areas = self.frame[["run", "auc", "auc_low", "auc_high"]]

        def forest(axes: Axes) -> None:
            plots.estimates(axes, areas, names, "auc")
            axes.set_xlabel("AUC, with its 95% interval")

        curves = partial(plots.roc, points=points, colours=plots.other_colours(names))
        return {
            "comparison-roc": Panel(curves, points, 3.2),
            "comparison-auc": Panel(forest, areas, 1 + 0.16 * len(names)),
        }

    def write(self, page: Path) -> None:
        """The page, and beside it the table and the panels, named after it."""
        files = self.files()
        urls = {name: data_url(files[f"{name}.svg"]) for name in self.panels}
        html = render("comparison.html", comparison=self, method=METHOD, plots=urls)
        named = {name.replace("comparison", page.stem, 1): file for name, file in files.items()}
        write_outputs(page.parent, named | {page.name: html.encode()})


def auc_difference(one: Predictions, reference: Predictions) -> intervals.Estimate | None:
    sums = one.probabilities + reference.probabilities
    both = ~np.isnan(sums).any(axis=1)
    labels, patients = reference.labels[both], reference.patients[both]
    paired = [predictions.probabilities[both] for predictions in (one, reference)]
    first, second = (class_auc(labels, run_probabilities, patients) for run_probabilities in paired)
    if not (first and second):
        return None
    classes = scored_classes(labels, len(reference.classes))
    a, b = (
        intervals.by_patient(
            np.sum(
                [
                    intervals.auc_influences(labels == k, run_probabilities[:, k])[1]
                    for k in classes
                ],
                axis=0,
            ),
            patients,
        )
        for run_probabilities in paired
    )
    # With a few patients the correlation is itself uncertain, so it is shrunk towards 0.
    correlation = a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-15) * (1 - 2 / len(a))
    return intervals.difference(first, second, correlation)


def compare(*folders: StrPath | Sequence[StrPath]) -> Comparison:
    """Runs or evaluations with the same held-out slides, one by one or in a list."""
    given = (
        run for part in folders for run in (part if isinstance(part, list | tuple) else [part])
    )
    runs = [Run(as_path(run, "a run or its path")) for run in given]
    if len(runs) < 2:
        raise InputError("A comparison needs two runs or more")
    metrics = [current_metrics(run) for run in runs]
    sets = [
        _in_one_order(Predictions.read(run.predictions, run_metrics["classes"]))
        for run, run_metrics in zip(runs, metrics, strict=True)
    ]
    reference = sets[0]
    for run, predictions in zip(runs, sets, strict=True):
        if not predictions.entries:
            raise InputError(f"{run.folder}: this run has no held-out slides to compare on")
        if (
            _identities(predictions) != _identities(reference)
            or predictions.classes != reference.classes
        ):
            differing = len(set(_identities(predictions)) ^ set(_identities(reference)))
            raise InputError(
                f"{run.folder}: its test slides or labels differ from those of {runs[0].folder} "
                f"({differing} are in only one). Train both with the same table and split seed"
            )
    names = [run.folder.resolve().name for run in runs]
    names = names if len(set(names)) == len(names) else [str(run.folder) for run in runs]
    right = [predictions.calls == predictions.labels for predictions in sets]
    tests = [mcnemar(run_right, right[0], reference.patients) for run_right in right[1:]]
    rows = []
    for name, predictions, stored, p in zip(
        names, sets, metrics, [np.nan, *holm(tests)], strict=True
    ):
        figures = stored["figures"]
        gap = None if predictions is reference else auc_difference(predictions, reference)
        estimates = {"auc": figures["auc"], **figures["calls"], "no_call": figures["no_call"]}
        rows.append(
            {"run": name, **flat(estimates | {"auc_difference": gap}), "mcnemar_p": p}
            | {key: stored[key] for key in ("parameters", "seconds_per_slide")}
            | {"warnings": " ".join(stored["warnings"])}
        )
    simulated = "simulated " * any(run_metrics["simulated"] for run_metrics in metrics)
    slides, patients = len(reference.entries), len(set(reference.patients))
    caption = f"{slides} {simulated}{metrics[0]['kind']} slides of {patients} patients."
    pairs = zip(names, metrics, strict=True)
    warnings = tuple(f"{name}: {text}" for name, stored in pairs for text in stored["warnings"])
    return Comparison(pd.DataFrame(rows), sets, caption, bool(simulated), warnings)


def _in_one_order(predictions: Predictions) -> Predictions:
    return replace(
        predictions,
        entries=sorted(
            predictions.headline().entries, key=lambda e: (e.fingerprint, e.label, e.slide)
        ),
    )


def _identities(predictions: Predictions) -> list[tuple[str, str]]:
    return [(entry.fingerprint, entry.label) for entry in predictions.entries]
