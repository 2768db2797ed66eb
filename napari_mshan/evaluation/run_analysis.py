"""A run's held-out predictions, as tables and panels."""

from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from napari_mshan.errors import InputError
from napari_mshan.evaluation import formatting, plots, tables
from napari_mshan.evaluation.analysis import Analysis, Panel
from napari_mshan.evaluation.predictions import TEXT, Predictions
from napari_mshan.evaluation.summary import current_metrics
from napari_mshan.io.cohort import Cohort
from napari_mshan.io.tables import read_table
from napari_mshan.runs import Run

GROUPINGS = {"fold": tables.by_fold, "class": tables.by_class, "pair": tables.by_pair}


class RunAnalysis(Analysis):
    """From the run's files, or, before those are written, from what they will hold."""

    def __init__(self, run: Run, **parts: Any) -> None:
        self.run = run
        vars(self).update(parts)
        if parts or run.metrics.exists():
            self.simulated, self.warnings = self.metrics["simulated"], self.metrics["warnings"]

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return current_metrics(self.run)

    @cached_property
    def predictions(self) -> Predictions:
        return Predictions.read(self.run.predictions, self.metrics["classes"])

    @cached_property
    def cohort(self) -> Cohort:
        return self.run.read_cohort()

    def describe(self) -> list[str]:
        if not self.run.metrics.exists():
            return [f"Run {self.run.folder}, not finished"]
        overview = formatting.overview(
            self.metrics["figures"], self.metrics["kind"], self.simulated
        )
        return [f"Run {self.run.folder}", *overview, *(f"Warning: {w}" for w in self.warnings)]

    def metrics_by(self, column: str) -> pd.DataFrame:
        main = self.predictions.headline()
        if column in GROUPINGS:
            return GROUPINGS[column](self.predictions if column == "fold" else main)
        cohort = self.cohort.to_frame()
        names = {name.casefold(): name for name in cohort}
        if (name := names.get(str(column).strip().casefold())) is None:
            raise InputError(
                f"{self.cohort.path}: it has no column {column!r}. Choose from "
                f"{', '.join([*GROUPINGS, *cohort])}"
            )
        return tables.by_column(main, cohort, name)

    def make_tables(self) -> dict[str, pd.DataFrame]:
        predictions, main = self.predictions, self.predictions.headline()
        slides = pd.DataFrame([entry[: len(TEXT)] for entry in predictions.entries], columns=TEXT)
        slides[[f"p({name})" for name in predictions.classes]] = predictions.probabilities
        if not main.entries:
            return {"slides": slides}
        parts = {"all": pd.DataFrame([{"group": main.kind} | tables.metrics_row(main)])}
        parts |= {name: self.metrics_by(name) for name in list(GROUPINGS)[main.kind == "test" :]}
        with suppress(InputError):  # the table may have moved
            cohort = self.cohort.to_frame()
            for name in tables.grouping_columns(cohort):
                parts.setdefault(name, tables.by_column(main, cohort, name))
        metrics = pd.concat(parts, names=["by"]).reset_index(level=0).reset_index(drop=True)
        return {"slides": slides, "metrics": metrics}

    def make_panels(self) -> dict[str, Panel]:
        main, panels = self.predictions.headline(), {}
        if main.entries:
            counts, bins = tables.confusion_counts(main), tables.calibration_bins(main)
            panels = {
                "roc": _roc(main),
                "confusion": Panel(partial(plots.confusion, counts=counts), counts.reset_index()),
                "calibration": Panel(partial(plots.calibration, bins=bins), bins),
            }
            groups = self.tables["metrics"].dropna(subset="auc")
            groups = groups[~groups["by"].isin(("class", "pair") * (len(main.classes) == 2))]
            if len(groups) > 1:
                panels["subgroups"] = Panel(
                    partial(_forest, groups), groups, max(2, 0.7 + 0.14 * len(groups))
                )
        if self.run.history.exists() and (history := read_table(self.run.history)):
            draw = partial(plots.learning_curves, history=history)
            panels["learning"] = Panel(draw, epochs := pd.read_csv(self.run.history))
            curves = epochs.reindex(columns=["fit", "epoch", "val_instance_auc"]).dropna()
            if len(curves):
                bound = (self.metrics.get("instances") or {}).get("upper_bound")
                draw = partial(
                    plots.instance_curves, history=curves, upper_bound=bound and bound["value"]
                )
                panels["instance-auc"] = Panel(draw, curves)
        return panels


def _roc(predictions: Predictions) -> Panel:
    colours, classes = plots.class_colours(predictions.classes), predictions.classes
    if len(classes) > 2:
        curves = [tables.roc_points(name, predictions, k) for k, name in enumerate(classes)]
    else:
        splits = [entry.split for entry in predictions.entries]
        curves = [tables.roc_points(classes[1], predictions)]
        for fold in sorted(set(splits) - {"test"}):
            own = [entry for entry in predictions.entries if entry.split == fold]
            curves.append(tables.roc_points(fold, Predictions(classes, own)))
    points = pd.concat(curves, ignore_index=True)
    return Panel(partial(plots.roc, points=points, colours=colours), points, 3.2)


def _forest(groups: pd.DataFrame, axes: Axes) -> None:
    names = [
        f"{group if by in ('all', *GROUPINGS) else f'{by}: {group}'} (n={slides})"
        for by, group, slides in groups[["by", "group", "slides"]].to_numpy()
    ]
    plots.estimates(axes, groups, names, "auc")
    axes.set_xlabel("AUC, with its 95% interval")
