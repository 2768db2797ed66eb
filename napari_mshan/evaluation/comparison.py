"""Runs side by side, with paired tests against each one's parent, or else the first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from napari_mshan.errors import InputError, as_path
from napari_mshan.evaluation import plots
from napari_mshan.evaluation.analysis import Analysis, Panel, data_url, render
from napari_mshan.evaluation.formatting import BRANCHES, INSTANCES, estimate_in, shown
from napari_mshan.evaluation.metrics import NO_CALL
from napari_mshan.evaluation.paired import paired_tests, seed_means
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.significance import holm
from napari_mshan.evaluation.summary import current_metrics
from napari_mshan.evaluation.tables import flat, roc_points
from napari_mshan.io.outputs import write_outputs
from napari_mshan.io.slide import StrPath
from napari_mshan.runs import Run
from napari_mshan.settings.recipes import OWN_ENCODER_PARENTS, PARENTS

HEADINGS = (
    *("Run", "AUC", "SD over seeds", "Against", "AUC difference", "Likeliest class right"),
    *("McNemar p", "No call", "Its p", "Wrong call", "Parameters", "Seconds a slide"),
)
INSTANCE_HEADINGS = ("Run", "Instance AUC", "SD over seeds", "Trained on true labels")
COST_HEADINGS = (
    "Run",
    "Through",
    "Tiles",
    "Parameters",
    "Encoder GFLOPs",
    "Aggregator GFLOPs",
    "Memory (MB)",
)
SHOWN_BAG_SIZES = (256, 1024)
METHOD = (
    "An ablation is tested against its parent, and any other run against the first. "
    "Discrimination is judged on the slides to which both gave a probability: by the AUC "
    "difference, and by McNemar's exact test of the likeliest class. No call has the same test of "
    "its own. Tests are by patient, with Holm's correction. Brackets hold 95% intervals, and "
    "figures are means over any seeds."
)


class Variant(NamedTuple):
    """A run, or the runs of a sweep that differ only in their seed."""

    folder: Path
    metrics: list[dict[str, Any]]
    predictions: list[Predictions]

    @classmethod
    def read(cls, folder: Path) -> Variant:
        runs = Run(folder).repeats
        metrics = list(map(current_metrics, runs))
        sets = [Predictions.read(run.predictions, metrics[0]["classes"]) for run in runs]
        return cls(folder, metrics, list(map(_in_one_order, sets)))

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(text for stored in self.metrics for text in stored["warnings"]))

    def summary(self) -> dict[str, Any]:
        rows = []
        for stored, predictions in zip(self.metrics, self.predictions, strict=True):
            figures, calls = stored["figures"], predictions.calls
            wrong = (calls != NO_CALL) & (calls != predictions.labels)
            wrong &= (calls < len(predictions.classes)) | (predictions.labels == 0)
            estimates = {"auc": figures["auc"], **figures["calls"], "no_call": figures["no_call"]}
            instances = stored.get("instances") or {}
            estimates |= {f"instance_{key}": instances.get(key) for key in INSTANCES}
            rows.append(
                flat(estimates | {"likeliest_accuracy": figures["likeliest"]["accuracy"]})
                | {"wrong_call": wrong.mean()}
                | {key: stored[key] for key in ("parameters", "seconds_per_slide")}
            )
        means = seed_means(rows)
        spread = pd.DataFrame(rows)[["auc", "instance_auc"]].std().add_suffix("_sd").to_dict()
        return means | spread | {"seeds": len(rows), "parameters": round(means["parameters"])}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Analysis):
    frame: pd.DataFrame
    """A row for each run."""
    predictions: list[Predictions]
    """Of each run's first seed."""
    baselines: pd.DataFrame
    """The AUC of each linear model, which has no tiles."""
    cost: pd.DataFrame
    """Of the runs of a sweep, by bag size."""
    caption: str
    simulated: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def table(self) -> list[list[str]]:
        """The frame as text, under a header row."""
        rows = [list(HEADINGS)]
        for row in self.frame.to_dict("records"):
            tested = bool(row["against"])
            rows.append(
                [
                    row["run"],
                    shown(estimate_in(row, "auc")),
                    f"{row['auc_sd']:.3f}" * (row["seeds"] > 1),
                    row["against"],
                    shown(estimate_in(row, "auc_difference")) * tested,
                    shown(estimate_in(row, "likeliest_accuracy")),
                    f"{row['mcnemar_p']:.3g}" * tested,
                    f"{row['no_call']:.1%}",
                    f"{row['no_call_p']:.3g}" * tested,
                    f"{row['wrong_call']:.1%}",
                    f"{row['parameters']:,}",
                    f"{row['seconds_per_slide']:.3f}",
                ]
            )
        for row in self.baselines.to_dict("records"):
            rows.append([row["run"], shown(estimate_in(row, "auc")), *[""] * (len(HEADINGS) - 2)])
        return rows

    @property
    def text_tables(self) -> list[list[list[str]]]:
        """That table, then those of instance AUC and of cost, where there are any."""
        instances = [
            [
                row["run"],
                shown(estimate_in(row, "instance_auc")),
                f"{row['instance_auc_sd']:.3f}" * (row["seeds"] > 1),
                shown(estimate_in(row, "instance_upper_bound")),
            ]
            for row in self.frame.dropna(subset="instance_auc").to_dict("records")
        ]
        cost = [
            [run, BRANCHES[branch], f"{size:,}", f"{parameters:,}", *(f"{x:.3g}" for x in rest)]
            for run, branch, _, size, parameters, *rest in self.cost.to_numpy().tolist()
            if size in SHOWN_BAG_SIZES
        ]
        others = ((INSTANCE_HEADINGS, instances), (COST_HEADINGS, cost))
        return [self.table, *([list(headings), *rows] for headings, rows in others if rows)]

    def describe(self) -> list[str]:
        title = f"Comparison of {len(self.frame)} runs, on {self.caption}"
        return [title, *(f"Warning: {warning}" for warning in self.warnings)]

    def make_tables(self) -> dict[str, pd.DataFrame]:
        tables = {"comparison": self.frame, "comparison-baselines": self.baselines}
        return tables | ({"comparison-cost": self.cost} if len(self.cost) else {})

    def make_panels(self) -> dict[str, Panel]:
        names = list(self.frame["run"])
        points = pd.concat(map(roc_points, names, self.predictions, strict=True), ignore_index=True)
        areas = pd.concat([self.frame[self.baselines.columns], self.baselines])

        def forest(axes: Axes) -> None:
            plots.estimates(axes, areas, list(areas["run"]), "auc")
            axes.set_xlabel("AUC, with its 95% interval")

        colours = dict(zip(names, plots.OTHER_COLOURS, strict=False))  # any more are grey
        curves = partial(plots.roc, points=points, colours=colours)
        return {
            "comparison-roc": Panel(curves, points, 3.2),
            "comparison-auc": Panel(forest, areas, 1 + 0.16 * len(areas)),
        }

    def write(self, page: Path) -> None:
        """The page, and beside it the table and the panels, named after it."""
        files = self.files()
        urls = {name: data_url(files[f"{name}.svg"]) for name in self.panels}
        html = render("comparison.html", comparison=self, method=METHOD, plots=urls)
        named = {name.replace("comparison", page.stem, 1): file for name, file in files.items()}
        write_outputs(page.parent, named | {page.name: html.encode()})


def compare(*folders: StrPath | Sequence[StrPath]) -> Comparison:
    """Runs or evaluations with the same held-out slides, one by one or in a list."""
    given = (
        run for part in folders for run in (part if isinstance(part, list | tuple) else [part])
    )
    paths = [as_path(run, "a run or its path") for run in given]
    if len(paths) < 2:
        raise InputError("A comparison needs two runs or more")
    variants = list(map(Variant.read, paths))
    _check_same_slides(variants)
    names = [path.resolve().name for path in paths]
    names = names if len(set(names)) == len(names) else list(map(str, paths))
    rows = [{"run": names[0], **variants[0].summary(), "against": ""}]
    for name, variant in zip(names[1:], variants[1:], strict=True):
        kin = (OWN_ENCODER_PARENTS.get(name), PARENTS.get(name), names[0])
        parent = next(names.index(other) for other in kin if other in names)
        tests = paired_tests(variant.predictions, variants[parent].predictions)
        rows.append({"run": name, **variant.summary(), "against": names[parent], **tests})
    frame = pd.DataFrame(rows).assign(warnings=[" ".join(v.warnings) for v in variants])
    for column in ("mcnemar_p", "no_call_p"):
        frame[column] = [np.nan, *holm(frame[column].tolist()[1:])]
    first = [variant.predictions[0] for variant in variants]
    simulated = "simulated " * any(variant.metrics[0]["simulated"] for variant in variants)
    slides, patients = len(first[0].entries), len(set(first[0].patients))
    caption = f"{slides} {simulated}{variants[0].metrics[0]['kind']} slides of {patients} patients."
    pairs = zip(names, variants, strict=True)
    warnings = tuple(f"{name}: {text}" for name, variant in pairs for text in variant.warnings)
    cost = _cost(dict(zip(names, paths, strict=True)))
    return Comparison(frame, first, _baselines(variants), cost, caption, bool(simulated), warnings)


def _cost(folders: dict[str, Path]) -> pd.DataFrame:
    files = {name: Run(folder).repeats[0].cost for name, folder in folders.items()}
    tables = {name: pd.read_csv(file) for name, file in files.items() if file.exists()}
    return pd.concat(tables, names=["run"]).reset_index(level=0) if tables else pd.DataFrame()


def _check_same_slides(variants: Sequence[Variant]) -> None:
    first = variants[0].predictions[0]
    for folder, _, seeds in variants:
        for predictions in seeds:
            if not predictions.entries:
                raise InputError(f"{folder}: this run has no held-out slides to compare on")
            own, wanted = _identities(predictions), _identities(first)
            if own != wanted or predictions.classes != first.classes:
                raise InputError(
                    f"{folder}: its test slides or labels differ from those of "
                    f"{variants[0].folder} ({len(set(own) ^ set(wanted))} are in only one). Train "
                    "both with the same table and split seed"
                )


def _baselines(variants: Sequence[Variant]) -> pd.DataFrame:
    """Each from the first run that fitted it."""
    rows = [
        {"run": branch["title"], **flat({"auc": branch["auc"]})}
        for variant in variants
        for branch in variant.metrics[0].get("branches") or ()
        if branch["name"].startswith("linear")
    ]
    return pd.DataFrame(rows, columns=["run", "auc", "auc_low", "auc_high"]).drop_duplicates("run")


def _in_one_order(predictions: Predictions) -> Predictions:
    return replace(
        predictions,
        entries=sorted(
            predictions.headline().entries, key=lambda e: (e.fingerprint, e.label, e.slide)
        ),
    )


def _identities(predictions: Predictions) -> list[tuple[str, str]]:
    return [(entry.fingerprint, entry.label) for entry in predictions.entries]
