"""A run's predictions, metrics and one readable page."""

import base64
import json
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from napari_mshan.evaluation import formatting, plots
from napari_mshan.evaluation.evaluator import Evaluator
from napari_mshan.evaluation.faithfulness import mean_faithfulness
from napari_mshan.evaluation.localisation import localisation
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.summary import cautions, held_out_metrics
from napari_mshan.io.outputs import write_outputs
from napari_mshan.io.tables import read_table
from napari_mshan.messages import UNVALIDATED
from napari_mshan.models.calibrator import CLOSE
from napari_mshan.models.model import Model
from napari_mshan.runs import FORMAT_VERSION, Run


def write_report(
    run: Run,
    predictions: Predictions,
    model: Model,
    evaluator: Evaluator,
    *,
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
        "simulated": simulated,
        "warnings": list(dict.fromkeys([*every_warning, *cautions(main)])),
        "sensitivity": promise if card.validated else None,
        **held_out_metrics(predictions),
        "branches": list(branches),
        "localisation": localisation(evaluator.overlaps),
        "weights": card.fusion.weights,
        "parameters": model.parameter_count,
        "seconds_per_slide": evaluator.seconds_per_slide,
        "faithfulness": mean_faithfulness(evaluator.explained),
    }
    page = render(
        "report.html",
        name=run.folder.resolve().name,
        metrics=metrics,
        decisions=formatting.decisions(metrics),
        sections=formatting.sections(metrics),
        plots=as_png(_plots(run, main)),
        facts=facts,
        card=card,
        faithfulness=formatting.faithfulness_table(metrics["faithfulness"]),
        predictions=predictions,
        versions=run.read_record()["versions"] if run.record.exists() else {},
    )
    contents = (predictions.to_bytes(), json.dumps(metrics, indent=1).encode(), page.encode())
    write_outputs(run.folder, dict(zip(report_files(run), contents, strict=True)))


def report_files(run: Run) -> list[str]:
    return [path.name for path in (run.predictions, run.metrics, run.report)]


def render(page: str, **content: Any) -> str:
    pages = Environment(loader=PackageLoader("napari_mshan.evaluation", "pages"), autoescape=True)
    return pages.get_template(page).render(**content)


def as_png(figure: Figure) -> str:
    """For a data URL, so that the page is one file that fetches nothing."""
    return base64.b64encode(plots.to_bytes(figure, "png", 100)).decode()


def _plots(run: Run, predictions: Predictions) -> Figure:
    figure = Figure((9, 7.5), layout="constrained")
    roc, confusion, calibration, curves = figure.subplots(2, 2).flat
    positive, probabilities = predictions.labels > 0, 1 - predictions.probabilities[:, 0]
    plots.roc(roc, positive, probabilities)
    plots.confusion(confusion, predictions.labels, predictions.calls, predictions.classes)
    plots.calibration(calibration, positive, probabilities)
    if run.history.exists():
        plots.learning_curves(curves, read_table(run.history))
    else:
        curves.remove()
    return figure
