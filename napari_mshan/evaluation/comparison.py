"""Runs side by side, with paired tests against the first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_mshan.errors import InputError
from napari_mshan.evaluation import intervals, plots
from napari_mshan.evaluation.formatting import METRICS, shown
from napari_mshan.evaluation.metrics import class_auc, scored_classes
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.report import as_png, render
from napari_mshan.evaluation.significance import holm, mcnemar
from napari_mshan.evaluation.summary import current_metrics
from napari_mshan.io.outputs import write_outputs
from napari_mshan.io.tables import table_bytes
from napari_mshan.runs import Run

METHOD = (
    "A slide with no call counts as wrong, in the metrics and in McNemar's exact test, which is by "
    "patient. Each p is against the first run, with Holm's correction. The AUC difference is on "
    "the slides to which both runs gave a probability. Brackets hold 95% intervals."
)


@dataclass(frozen=True)
class Comparison:
    names: list[str]
    predictions: list[Predictions]
    table: list[list[str]]
    """A header row, then a row for each run."""
    caption: str
    cautions: list[list[str]]
    """Each run's warnings."""

    @property
    def warnings(self) -> list[str]:
        runs = zip(self.names, self.cautions, strict=True)
        return [f"{name}: {warning}" for name, run_warnings in runs for warning in run_warnings]

    def write(self, page: Path) -> None:
        """The page, and the table beside it as CSV."""
        figure = Figure((7, 5.5), layout="constrained")
        axes = figure.subplots()
        for name, run_predictions in zip(self.names, self.predictions, strict=True):
            plots.roc(
                axes, run_predictions.labels > 0, 1 - run_predictions.probabilities[:, 0], name
            )
        for text in axes.legend(frameon=False, fontsize=8).get_texts():
            text.set_parse_math(False)
        notes = ["Warnings", *map(" ".join, self.cautions)]
        header, *rows = ([*row, note] for row, note in zip(self.table, notes, strict=True))
        html = render("comparison.html", comparison=self, method=METHOD, plot=as_png(figure))
        files = {page.with_suffix(".csv").name: table_bytes(header, rows), page.name: html.encode()}
        write_outputs(page.parent, files)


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


def compare(runs: Sequence[Run]) -> Comparison:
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
                f"({differing} are in only one). Train both with the same table and seed"
            )
    names = [run.folder.resolve().name for run in runs]
    names = names if len(set(names)) == len(names) else [str(run.folder) for run in runs]
    right = [predictions.calls == predictions.labels for predictions in sets]
    tests = [mcnemar(run_right, right[0], reference.patients) for run_right in right[1:]]
    p_values = ["", *(f"{p:.3g}" for p in holm(tests))]
    table = [
        [
            "Run",
            "AUC",
            *METRICS.values(),
            "No call",
            "AUC difference",
            "McNemar p",
            "Parameters",
            "Seconds a slide",
        ]
    ]
    for name, predictions, stored, p_value in zip(names, sets, metrics, p_values, strict=True):
        estimates = stored["figures"]
        table.append(
            [
                name,
                shown(estimates["auc"]),
                *(shown(estimates["calls"][metric]) for metric in METRICS),
                f"{estimates['no_call']['value']:.1%}",
                "" if predictions is reference else shown(auc_difference(predictions, reference)),
                p_value,
                f"{stored['parameters']:,}",
                f"{stored['seconds_per_slide']:.3f}",
            ]
        )
    simulated = "simulated " * any(run_metrics["simulated"] for run_metrics in metrics)
    slides, patients = len(reference.entries), len(set(reference.patients))
    caption = f"{slides} {simulated}{metrics[0]['kind']} slides of {patients} patients."
    return Comparison(
        names, sets, table, caption, [run_metrics["warnings"] for run_metrics in metrics]
    )


def _in_one_order(predictions: Predictions) -> Predictions:
    return replace(
        predictions,
        entries=sorted(
            predictions.headline().entries, key=lambda e: (e.fingerprint, e.label, e.slide)
        ),
    )


def _identities(predictions: Predictions) -> list[tuple[str, str]]:
    return [(entry.fingerprint, entry.label) for entry in predictions.entries]
