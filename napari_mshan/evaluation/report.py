"""A run's predictions, metrics and one readable page."""

import json
from collections.abc import Sequence
from typing import Any

from napari_mshan.evaluation import formatting
from napari_mshan.evaluation.analysis import data_url, render
from napari_mshan.evaluation.evaluator import Evaluator
from napari_mshan.evaluation.faithfulness import mean_faithfulness
from napari_mshan.evaluation.instances import instance_metrics
from napari_mshan.evaluation.localisation import localisation
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.run_analysis import RunAnalysis
from napari_mshan.evaluation.summary import cautions, held_out_metrics
from napari_mshan.io.cohort import Cohort
from napari_mshan.io.outputs import write_outputs
from napari_mshan.messages import UNVALIDATED
from napari_mshan.models.calibrator import CLOSE
from napari_mshan.models.model import Model
from napari_mshan.runs import FORMAT_VERSION, Run, cohort_copy, cohort_origin

STATISTICS = (
    "A slide with no call counts as wrong, and a slide that the model refused is left out of the "
    "AUC. The 95% intervals allow for several slides from one patient: Clopper-Pearson at an "
    "effective sample size for proportions, and a score interval on Hanley and McNeil's variance, "
    "widened to DeLong's where that is larger, for the AUC."
)


def write_report(
    run: Run,
    predictions: Predictions,
    model: Model,
    evaluator: Evaluator,
    cohort: Cohort,
    *,
    methods: str,
    simulated: bool,
    warnings: Sequence[str],
    facts: Sequence[str],
    branches: Sequence[dict[str, Any]] = (),
) -> None:
    """`warnings` open the page; `facts` describe the cohort and the method."""
    main, card = predictions.headline(), model.card
    promise = {
        "asked": card.settings.calibration.sensitivity,
        "attained": card.calibrator.sensitivity,
        "threshold": card.calibrator.negative_below,
        "capped": card.calibrator.negative_below == CLOSE[0],
    }
    every_warning = [*[UNVALIDATED] * (not card.validated), *warnings, *card.warnings]
    metrics: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "classes": predictions.classes,
        **({} if run.record.exists() else cohort_origin(cohort) | {"model": model.source}),
        "simulated": simulated,
        "warnings": list(dict.fromkeys([*every_warning, *cautions(main)])),
        "sensitivity": promise if card.validated else None,
        **held_out_metrics(predictions),
        "branches": list(branches),
        "localisation": localisation(evaluator.overlaps),
        "instances": instance_metrics(evaluator.fields, evaluator.bounds),
        "weights": card.fusion.weights,
        "parameters": model.parameter_count,
        "seconds_per_slide": evaluator.seconds_per_slide,
        "faithfulness": mean_faithfulness(evaluator.explained),
    }
    analysis = RunAnalysis(run, metrics=metrics, predictions=predictions, cohort=cohort)
    figures = analysis.files(["svg"])
    groups = analysis.tables["metrics"].groupby("by", sort=False) if main.entries else ()
    methods = f"{methods} {STATISTICS}"
    page = render(
        "report.html",
        name=run.folder.resolve().name,
        metrics=metrics,
        decisions=formatting.decisions(metrics),
        sections=formatting.sections(metrics),
        plots={name: data_url(figures[f"{name}.svg"]) for name in analysis.panels},
        groups={by: formatting.groups_table(rows) for by, rows in groups if by != "all"},
        methods=methods,
        facts=facts,
        card=card,
        faithfulness=formatting.faithfulness_table(metrics["faithfulness"]),
        predictions=predictions,
        versions=run.read_record()["versions"] if run.record.exists() else {},
    )
    del figures["slides.csv"]  # which is the predictions again
    files = {f"{run.figures.name}/{name}": content for name, content in figures.items()}
    if (copy := cohort_copy(cohort)) and not run.record.exists():
        files[run.cohort.name] = copy
    texts = (f"{methods}\n", json.dumps(metrics, indent=1), page)
    contents = (predictions.to_bytes(), *(text.encode() for text in texts))
    write_outputs(run.folder, files | dict(zip(report_files(run), contents, strict=True)))


def report_files(run: Run) -> list[str]:
    return [path.name for path in (run.predictions, run.methods, run.metrics, run.report)]
