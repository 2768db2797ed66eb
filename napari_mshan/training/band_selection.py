"""Choosing a few bands on the training split, and what retraining on them costs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_mshan.diagnosis.pipeline import score
from napari_mshan.errors import InputError
from napari_mshan.evaluation import plots
from napari_mshan.evaluation.cohort_bands import slides_of
from napari_mshan.evaluation.formatting import shown
from napari_mshan.evaluation.summary import current_metrics
from napari_mshan.io.cohort import read_cohort
from napari_mshan.io.outputs import check_outputs, write_outputs
from napari_mshan.io.slide import StrPath
from napari_mshan.io.tables import read_table, table_bytes
from napari_mshan.models.model import load_model
from napari_mshan.progress import Progress, silent, with_progress
from napari_mshan.runs import Run
from napari_mshan.settings.resolution import Settings
from napari_mshan.training.sweeps import sweep

RANKING_SLIDES = 40
FILES = ("fewer-bands.png", "fewer-bands.csv")


def rank_bands(
    run: Run, count: int, cohort: StrPath | None, device: str | None, progress: Progress
) -> list[int]:
    """The model's bands, the most useful first, judged on its training slides alone.

    Each step adds the band that most raises the detectability, `d @ inv(covariance) @ d`, of the
    classes' spectral differences. So bands that cancel nuisance are picked beside the peaks.
    """
    model = load_model(run)
    training = [
        slide
        for row, split, slide in slides_of(run, cohort)
        if split == "train" and row.label != model.classes[0]
    ]
    if not training:
        raise InputError(
            f"{run.folder}: choosing bands needs a run with a training split, not --folds"
        )
    curves: dict[str, list[np.ndarray]] = {}
    for slide in with_progress(
        training[:: -(-len(training) // RANKING_SLIDES)], "Ranking bands", progress
    ):
        if explainer := (result := score(slide, model, device=device)).explainer:
            curves.setdefault(result.target, []).append(explainer.difference())
    rest = np.array([np.mean(slide_curves, axis=0) for slide_curves in curves.values()])
    covariance = np.linalg.inv(model.domain.whitening @ model.domain.whitening.T)
    chosen: list[int] = []
    for _ in range(count):
        gains = (rest**2).sum(axis=0) / np.diag(covariance).clip(1e-20)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        explained = covariance[chosen[-1]] / covariance[chosen[-1], chosen[-1]]
        rest = rest - np.outer(rest[:, chosen[-1]], explained)
        covariance = covariance - np.outer(covariance[chosen[-1]], explained)
    return chosen


def fewer_bands(
    run: Run,
    counts: Sequence[int],
    out: Path,
    cohort: StrPath | None = None,
    *,
    device: str | None = None,
    progress: Progress = silent,
) -> tuple[list[list[str]], list[str]]:
    """Retrain on the best bands for each count.

    Write accuracy against the count, and return it with the runs' warnings.
    """
    check_outputs(out, FILES)
    record, model = run.read_record(), load_model(run)
    if model.wavelengths is None or not all(
        2 <= count < len(model.wavelengths) for count in counts
    ):
        raise InputError(
            f"{run.folder}: choosing bands needs wavelengths, and counts from 2 to one fewer than "
            "the model has"
        )
    if not run.read_metrics()["figures"]["slides"]:
        raise InputError(f"{run.folder}: this run has no test slides to judge fewer bands on")
    rows = read_cohort(cohort or record["cohort"]).rows
    before = [(row["slide"], row["split"] == "test") for row in read_table(run.splits)]
    if [row.slide for row in rows] != [name for name, _ in before] or any(
        row.split and (row.split == "test") != tested
        for row, (_, tested) in zip(rows, before, strict=True)
    ):
        raise InputError(f"{run.folder}: its table's rows or splits have changed since training")
    ranked, counts = rank_bands(run, max(counts), cohort, device, progress), sorted(set(counts))
    lists = [
        ",".join(f"{nm:g}" for nm in np.sort(model.wavelengths[ranked[:count]])) for count in counts
    ]
    variants = {
        f"{count}-bands": {"bands": chosen_bands}
        for count, chosen_bands in zip(counts, lists, strict=True)
    }
    options = Settings.from_flat(record["settings"]).options() | {"start_from": None}
    runs = [
        *sweep(
            cohort or record["cohort"], out, variants, device=device, progress=progress, **options
        ),
        run,
    ]
    counts = [*counts, len(model.wavelengths)]
    metrics = list(map(current_metrics, runs))
    figures_by_run = [run_metrics["figures"] for run_metrics in metrics]
    warnings = [
        f"{n} bands: {w}"
        for n, run_metrics in zip(counts, metrics, strict=True)
        for w in run_metrics["warnings"]
    ]

    figure = Figure((6, 4), layout="constrained")
    axes = figure.subplots()
    scores = {
        "AUC": [run_figures["auc"] for run_figures in figures_by_run],
        "Accuracy": [run_figures["likeliest"]["accuracy"] for run_figures in figures_by_run],
    }
    for name, estimates in scores.items():
        value, low, high = (
            [np.nan if f is None else f[key] for f in estimates] for key in ("value", "low", "high")
        )
        axes.plot(counts, value, "o-", label=name)
        axes.fill_between(counts, low, high, alpha=0.2)
    slides = "Simulated test slides" if run.read_metrics()["simulated"] else "Test slides"
    title = f"{slides}, with 95% intervals"
    axes.set(xscale="log", xlabel="Bands", title=title)
    axes.set_xticks(counts, list(map(str, counts)))
    axes.minorticks_off()
    axes.legend(frameon=False)
    plots.warn_on(figure, metrics[-1]["warnings"])
    columns = (
        map(str, counts),
        *(map(shown, estimates) for estimates in scores.values()),
        [*lists, "all"],
    )
    table = [["Bands", *scores, "Wavelengths (nm)"], *map(list, zip(*columns, strict=True))]
    contents = plots.to_bytes(figure, "png"), table_bytes(table[0], table[1:])
    write_outputs(out, dict(zip(FILES, contents, strict=True)))
    return table, warnings
