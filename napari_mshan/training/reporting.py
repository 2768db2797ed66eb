"""The end of a run: testing its model, saving it, and writing the report."""

import numpy as np

from napari_mshan.diagnosis.pipeline import score
from napari_mshan.evaluation.evaluator import Evaluator
from napari_mshan.evaluation.instances import field_outcomes
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.report import write_report
from napari_mshan.io.outputs import write_outputs
from napari_mshan.models.devices import device_text
from napari_mshan.models.model import Model
from napari_mshan.progress import with_progress
from napari_mshan.training.cautions import model_warnings
from napari_mshan.training.context import RunContext
from napari_mshan.training.methods import training_methods
from napari_mshan.training.protocols import TrainingOutcome
from napari_mshan.training.stacking import compare_branches

TIMED_SLIDES = 6


def _compare_out_of_fold(
    context: RunContext, outcome: TrainingOutcome, evaluator: Evaluator
) -> None:
    """Each slide whose fields' classes are known is diagnosed by the model that held it out."""
    cohort, models = context.cohort, {model.name: model for model in outcome.fold_models}
    folds = {entry.slide: entry.split for entry in outcome.entries}
    known = [
        index
        for index, row in enumerate(cohort.rows)
        if folds.get(row.slide) in models and context.knows_fields(index)
    ]
    for index in with_progress(known, "Comparing with outlines", context.progress):
        row = cohort.rows[index]
        result = score(cohort.slides[index], models[folds[row.slide]], device=evaluator.device)
        evaluator.compare(row, result, cohort.outlines.get(index), context.field_labels.get(index))


def finish(context: RunContext, outcome: TrainingOutcome, bounds: dict[int, Model]) -> None:
    """Diagnose the test slides as any user would, then save the model and write the report.

    `bounds` has, by held-out slide, a model that learnt from the fields' true labels.
    """
    cohort, run, folded = context.cohort, context.run, bool(context.settings.cohort.folds)
    evaluator = Evaluator(outcome.model, str(context.fabric.device))
    evaluator.explained += outcome.explained * outcome.model.explainable
    unseen = np.setdiff1d(cohort.where("test"), outcome.builder.known).tolist()
    tested = [
        evaluator.test(
            cohort.rows[i], cohort.slides[i], cohort.outlines.get(i), context.field_labels.get(i)
        )
        for i in with_progress(unseen, "Testing", context.progress)
    ]
    _compare_out_of_fold(context, outcome, evaluator)
    for index in with_progress(list(bounds), "Scoring the upper bound", context.progress):
        result = score(cohort.slides[index], bounds[index], device=evaluator.device)
        evaluator.bounds += field_outcomes(cohort.rows[index], result, context.truth(index))
    if not unseen:  # the timing still needs some slides
        for index in with_progress(
            outcome.builder.known[:TIMED_SLIDES].tolist(), "Testing", context.progress
        ):
            evaluator.diagnose(cohort.slides[index])
    predictions = Predictions(cohort.classes, [*outcome.entries, *tested])
    model = outcome.model.with_card(warnings=model_warnings(context, outcome, predictions))
    write_outputs(run.folder, {run.model.name: model.to_bytes()})
    for fold in outcome.fold_models:  # they share the cohort's faults
        caution = f"This is the model of {fold.name} of a cross-validation, not the final model."
        path = run.fold_model(fold.name).relative_to(run.folder).as_posix()
        write_outputs(
            run.folder, {path: fold.with_card(warnings=[caution, *model.card.warnings]).to_bytes()}
        )
    splits = outcome.splits
    if not folded:
        valid = np.array([i for i, e in zip(unseen, tested, strict=True) if e.probabilities], int)
        splits = ((outcome.held_out, outcome.builder.held_out(outcome.fitted, valid)[0]),)
    write_report(
        run,
        predictions,
        model,
        evaluator,
        cohort.table,
        simulated=any(slide.simulated for slide in cohort.slides),
        warnings=[*cohort.separation.warnings, *context.history.finish()],
        facts=[
            *cohort.summary(splits=not folded),
            outcome.method,
            f"Trained on {device_text(context.fabric.device)}",
        ],
        branches=compare_branches(context, splits),
        methods=training_methods(context, outcome, model),
    )
