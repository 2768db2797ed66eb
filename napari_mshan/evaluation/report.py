"""A run's predictions, metrics and one readable page."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from napari_mshan.evaluation import figures, wording
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.summary import cautions, summarise
from napari_mshan.evaluation.tester import Tester
from napari_mshan.io.tables import read_table
from napari_mshan.io.writing import write_whole
from napari_mshan.models.model import Model
from napari_mshan.runs import FORMAT_VERSION, Run


def write_report(
    run: Run,
    predictions: Predictions,
    model: Model,
    tester: Tester,
    *,
    simulated: bool,
    warnings: Sequence[str],
    facts: Sequence[str],
) -> None:
    """`warnings` open the page; `facts` describe the cohort and the method."""
    main = predictions.headline()
    folded = any(entry.split.startswith("fold") for entry in main.entries)
    summary = summarise(main)
    metrics: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "classes": predictions.classes,
        "kind": "out-of-fold" if folded else "test",
        "simulated": simulated,
        "warnings": [*warnings, *cautions(main, summary)],
        "figures": summary,
        "parameters": sum(part.numel() for part in model.network.parameters()),
        "seconds_per_slide": tester.seconds_per_slide,
        "faithfulness": tester.faithfulness(),
    }
    if folded and (tested := [entry for entry in predictions.entries if entry.split == "test"]):
        metrics["test_figures"] = summarise(replace(predictions, entries=tested))
    predictions.write(run.predictions)
    write_whole(run.metrics, json.dumps(metrics, indent=1))
    write_whole(
        run.report,
        render(
            "report.html",
            name=run.folder.resolve().name,
            metrics=metrics,
            sections=wording.sections(metrics),
            plots=as_png(_plots(run, main)),
            facts=facts,
            card=model.card,
            faithfulness=wording.faithfulness_table(metrics["faithfulness"]),
            predictions=predictions,
            versions=run.read_record()["versions"] if run.record.exists() else {},
        ),
    )


def render(page: str, **content: Any) -> str:
    pages = Environment(loader=PackageLoader("napari_mshan.evaluation", "pages"), autoescape=True)
    return pages.get_template(page).render(**content)


def as_png(figure: Figure) -> str:
    """For a data URL, so that the page is one file that fetches nothing."""
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100)
    return base64.b64encode(content.getvalue()).decode()


def _plots(run: Run, predictions: Predictions) -> Figure:
    figure = Figure((9, 7.5), layout="constrained")
    roc, confusion, calibration, curves = figure.subplots(2, 2).flat
    positive, chances = predictions.labels > 0, 1 - predictions.probabilities[:, 0]
    figures.roc(roc, positive, chances)
    figures.confusion(confusion, predictions.labels, predictions.calls, predictions.classes)
    figures.calibration(calibration, positive, chances)
    if run.history.exists():
        figures.learning_curves(curves, read_table(run.history))
    else:
        curves.remove()
    return figure
