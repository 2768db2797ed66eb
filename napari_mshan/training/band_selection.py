"""Choosing a few bands, and what retraining on them costs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from napari_mshan.errors import InputError, as_path
from napari_mshan.evaluation import plots
from napari_mshan.evaluation.analysis import Analysis, Panel, to_bytes
from napari_mshan.evaluation.model_cohort import ModelCohort, model_cohort
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.scoring import evaluate
from napari_mshan.evaluation.summary import cautions, summarise
from napari_mshan.evaluation.tables import flat
from napari_mshan.io.cohort import Cohort, CohortSource
from napari_mshan.io.outputs import check_outputs, write_outputs
from napari_mshan.io.slide import StrPath
from napari_mshan.models.model import Model
from napari_mshan.progress import Progress, silent
from napari_mshan.runs import Run
from napari_mshan.settings.recipes import Options
from napari_mshan.settings.resolution import Settings
from napari_mshan.training.band_ranking import Ranking, order_table, rank_bands
from napari_mshan.training.sweeps import sweep

OVERVIEW = "fewer-bands.png"


@dataclass(frozen=True, eq=False, repr=False)
class BandSelection(Analysis):
    order: pd.DataFrame
    accuracy: pd.DataFrame | None
    """For each count of bands, after retraining."""
    kind: str
    """The slides that `accuracy` is of."""
    simulated: bool = False
    warnings: tuple[str, ...] = ()

    def describe(self) -> list[str]:
        listed = ", ".join(f"{nm:.0f}" for nm in self.order["wavelength_nm"])
        return [f"Bands in order of choice{' (simulated)' * self.simulated}: {listed} nm"]

    def make_tables(self) -> dict[str, pd.DataFrame]:
        retrained = {} if self.accuracy is None else {"fewer-bands": self.accuracy}
        return {"band-order": self.order} | retrained

    def make_panels(self) -> dict[str, Panel]:
        drawings = {"band-order": self._draw_order, "fewer-bands": self._draw_accuracy}
        return {name: Panel(drawings[name], table) for name, table in self.tables.items()}

    def _draw_order(self, axes: Axes) -> None:
        order = self.order
        axes.bar(order["order"], order["gain"], color="grey", label=" gain")
        axes.plot(order["order"], order["cumulative_gain"], "k.-", label=" cumulative gain")
        colour = plots.OTHER_COLOURS[1]
        axes.plot(order["order"], order["stability"], "D", c=colour, ms=3, label=" stability")
        labels = [f"{nm:.0f}" for nm in order["wavelength_nm"]]
        axes.set_xticks(order["order"], labels, rotation=90 * (len(order) > 10))
        axes.set(xlabel="Wavelength (nm), in order of choice", ylabel="Share", ylim=(0, 1.2))
        plots.legend(axes, ncols=3, loc="upper center", columnspacing=0.8, handlelength=1.2)

    def _draw_accuracy(self, axes: Axes) -> None:
        table = self.tables["fewer-bands"]
        for name, title, colour in zip(
            ("auc", "accuracy"), ("AUC", "Accuracy"), plots.OTHER_COLOURS, strict=False
        ):
            axes.plot(table["bands"], table[name], "o-", label=title, color=colour, markersize=3)
            ends = table[f"{name}_low"], table[f"{name}_high"]
            axes.fill_between(table["bands"], *ends, color=colour, alpha=0.15, linewidth=0)
        axes.set(
            xscale="log",
            xlabel="Bands",
            title=f"{self.kind.capitalize()} slides, with 95% intervals",
        )
        axes.set_xticks(table["bands"], list(map(str, table["bands"])))
        axes.minorticks_off()
        plots.legend(axes)


def select_bands(
    run: StrPath | Model,
    counts: int | Sequence[int],
    cohort: CohortSource | None = None,
    *,
    out: StrPath | None = None,
    retrain: bool = True,
    device: str | None = None,
    progress: Progress = silent,
) -> BandSelection:
    """Rank a run's bands on its training slides, and retrain on the best, for each count.

    The new models are judged on the run's own held-out slides, or on another `cohort`. In a
    cross-validation each fold is judged with bands that were chosen without it. Everything is
    written to `out`, or to the run's `bands/`.
    """
    judged = model_cohort(run, cohort, progress)
    studied = judged if judged.run else model_cohort(judged.model, None, progress)
    model, sizes = studied.model, np.unique(counts)
    assert studied.run
    nm = model.wavelengths
    if nm is None or sizes.dtype.kind not in "iu" or not 2 <= sizes.min() <= sizes.max() < len(nm):
        raise InputError(
            f"{studied.run.folder}: choosing bands needs wavelengths, and counts from 2 to one "
            "fewer than the model has"
        )
    folder = as_path(out, "the path of a folder") if out else studied.run.folder / "bands"
    check_outputs(folder, [OVERVIEW, "fewer-bands.csv", "band-order.csv"])
    external = None if judged.run else judged.table
    retraining = _Retraining(studied, external, folder, device, progress) if retrain else None
    final, folds = rank_bands(studied, int(sizes.max()), device, progress)
    order = order_table(nm, final, folds)
    rows, kind, warnings = [], "", list(studied.warnings)
    if unstable := [f"{band:.0f}" for band in order["wavelength_nm"][order["stability"] < 0.5]]:
        warnings.append(f"Most folds do not choose {', '.join(unstable)} nm, so it may be chance.")
    for count in [*sizes.tolist(), len(nm)] if retraining else []:
        assert retraining
        predictions = retraining.predictions(count, final, folds)
        figures, kind = summarise(predictions), "external" if external else predictions.kind
        estimates = {"auc": figures["auc"], "accuracy": figures["likeliest"]["accuracy"]}
        chosen = _listed(nm, final, count) if count < len(nm) else "all"
        rows.append({"bands": count, **flat(estimates), "wavelengths_nm": chosen})
        warnings += [f"{count} bands: {text}" for text in cautions(predictions)]
    selection = BandSelection(
        order,
        pd.DataFrame(rows) if rows else None,
        kind,
        judged.simulated,
        tuple(warnings),
    )
    overview = {OVERVIEW: to_bytes(selection.plot(), "png")} if rows else {}
    write_outputs(folder, overview | selection.files())
    return selection


@dataclass(frozen=True)
class _Retraining:
    studied: ModelCohort
    external: Cohort | None
    folder: Path
    device: str | None
    progress: Progress

    def __post_init__(self) -> None:
        members, folder = self.studied.members, self._run.folder
        if not (self.external or self._run.read_metrics()["figures"]["slides"]):
            raise InputError(f"{folder}: this run has no test slides to judge fewer bands on")
        rows = self.studied.table.rows
        if [row.slide for row in rows] != [member.row.slide for member in members] or any(
            row.split
            and member.split != "excluded"
            and (row.split == "test") != (member.split == "test")
            for row, member in zip(rows, members, strict=True)
        ):
            raise InputError(f"{folder}: its table's rows or splits have changed since training")

    def predictions(self, count: int, final: Ranking, folds: dict[str, Ranking]) -> Predictions:
        """The held-out ones, with so many bands."""
        model, table = self.studied.model, self.studied.table
        assert model.wavelengths is not None
        if count == len(model.wavelengths):
            return self._judged(self._run, "all-bands")
        if self.external or not model.card.settings.cohort.folds:
            run = self._train(table, f"{count}-bands", _listed(model.wavelengths, final, count))
            return self._judged(run, f"{count}-bands")
        entries = []
        for fold, ranking in folds.items():
            name, bands = (
                f"{count}-bands/{fold.replace(' ', '')}",
                _listed(model.wavelengths, ranking, count),
            )
            tested = self._judged(self._train(self._holding_out(fold), name, bands), name)
            entries += [entry._replace(split=fold) for entry in tested.entries]
        return Predictions(model.classes, entries)

    @property
    def _run(self) -> Run:
        assert self.studied.run
        return self.studied.run

    def _holding_out(self, fold: str) -> Cohort:
        members = [member for member in self.studied.members if member.split.startswith("fold")]
        rows = (
            replace(row, split="test" if split == fold else "train") for row, split, _ in members
        )
        return self.studied.table.with_rows(rows)

    def _train(self, table: Cohort, name: str, bands: str) -> Run:
        options: Options = Settings.from_flat(self._run.read_record()["settings"]).options()
        variant = {name: {"bands": bands, "start_from": None, "folds": None}}
        return sweep(
            table, self.folder, variant, device=self.device, progress=self.progress, **options
        )[0]

    def _judged(self, run: Run, name: str) -> Predictions:
        if self.external:
            out = self.folder / "external" / name
            run = evaluate(run, self.external, out=out, device=self.device, progress=self.progress)
        return Predictions.read(run.predictions, self.studied.model.classes).headline()


def _listed(wavelengths: np.ndarray, ranking: Ranking, count: int) -> str:
    return ",".join(f"{nm:g}" for nm in np.sort(wavelengths[ranking.bands[:count]]))
