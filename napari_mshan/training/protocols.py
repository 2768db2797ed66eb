"""The two ways to get a model and honest predictions: one split, or cross-validation."""

import json
import math
from typing import NamedTuple

import numpy as np

from napari_mshan.diagnosis.pipeline import score
from napari_mshan.evaluation.evaluator import EXPLAINED_SLIDES, explain
from napari_mshan.evaluation.faithfulness import Scores
from napari_mshan.evaluation.predictions import SlidePrediction
from napari_mshan.io.outputs import write_outputs
from napari_mshan.io.writing import write_whole
from napari_mshan.models.calibrator import Calibrator
from napari_mshan.models.model import Model
from napari_mshan.progress import with_progress
from napari_mshan.settings.resolution import Settings
from napari_mshan.training.builder import FINAL, ModelBuilder, RunContext
from napari_mshan.training.schedule import Epoch
from napari_mshan.training.splits import SHARES
from napari_mshan.training.validated_cohort import ValidatedCohort

ENOUGH_VALIDATION_PATIENTS, INNER_FOLDS = 20, 3
TRAIN_AND_VAL = (SHARES["train"], SHARES["val"])


class TrainingOutcome(NamedTuple):
    model: Model
    builder: ModelBuilder
    entries: list[SlidePrediction]
    """The out-of-fold predictions, if any."""
    method: str
    held_out: np.ndarray
    logits: np.ndarray
    """The slides that the model was calibrated on, and their held-out logits."""
    explained: list[Scores]
    """The faithfulness of some out-of-fold explanations."""


def plan_folds(cohort: ValidatedCohort, settings: Settings) -> list[np.ndarray]:
    """The slides that each fit before the final one holds out."""
    if settings.cohort.folds:
        return cohort.divide(cohort.development, [1] * settings.cohort.folds)
    val, given = cohort.where("val"), any(row.split == "val" for row in cohort.rows)
    complete = len(set(cohort.labels[val] > 0)) == 2
    if complete and (given or cohort.patients(val) >= ENOUGH_VALIDATION_PATIENTS):
        return []
    train = cohort.where("train")
    folds = cohort.divide(train, [1] * INNER_FOLDS)
    return [
        f
        for f in folds
        if len(f) and len(set(cohort.labels[np.setdiff1d(train, f)])) == len(cohort.classes)
    ]


def one_split(context: RunContext, folds: list[np.ndarray]) -> TrainingOutcome:
    """Train on the training split. Inner folds add held-out predictions for the thresholds."""
    cohort = context.cohort
    train, val = cohort.where("train"), cohort.where("val")
    builder = ModelBuilder(context, FINAL, train, val)
    logits = [
        builder.held_out(builder.fit(f"inner {number}", np.setdiff1d(train, held)), held)
        for number, held in enumerate(folds, 1)
    ]
    network = builder.fit(FINAL, train)
    held_out = np.concatenate([*folds, val])
    scores = np.concatenate([*logits, builder.held_out(network, val)])
    source = "validation and out-of-fold training" if folds else "validation"
    method = f"Calibration and thresholds were fitted on {len(held_out)} {source} slides"
    model = builder.model(network, scores, held_out)
    return TrainingOutcome(model, builder, [], method, held_out, scores, [])


def cross_validation(context: RunContext, folds: list[np.ndarray]) -> TrainingOutcome:
    """Each fold gets its own basis, domain and network, and is calibrated on the other folds."""
    cohort, everything = context.cohort, np.concatenate(folds)
    fold_results = [_fold(context, f"fold {number}", held) for number, held in enumerate(folds, 1)]
    logits = np.array([slide_logits for fold, _ in fold_results for slide_logits, _ in fold])
    refusals = [reason for fold, _ in fold_results for _, reason in fold]
    labels = cohort.labels[everything]
    fold_of = np.repeat(np.arange(len(folds)), [len(held) for held in folds])
    usable = np.array([not reason for reason in refusals])

    entries = []
    for number in range(len(folds)):
        others = usable & (fold_of != number)
        patients = cohort.owners(everything[others])
        calibrator = Calibrator.fit(
            logits[others], labels[others], patients, context.settings.calibration.sensitivity
        )
        for place in np.flatnonzero(fold_of == number):
            row = cohort.rows[everything[place]]
            entry = SlidePrediction(
                row.slide,
                row.patient,
                row.label,
                f"fold {number + 1}",
                "",
                refusals[place],
                cohort.slides[everything[place]].fingerprint,
                None,
            )
            if usable[place]:
                probabilities = calibrator.probabilities(logits[place])
                call = calibrator.call(probabilities)
                entry = entry._replace(
                    call="" if call is None else cohort.classes[call],
                    reason=" ".join(calibrator.reasons(probabilities)),
                    probabilities=probabilities.tolist(),
                )
            entries.append(entry)

    train, val = cohort.divide(cohort.development, TRAIN_AND_VAL)
    builder = ModelBuilder(context, FINAL, train, val)
    model = builder.model(builder.fit(FINAL, train), logits[usable], everything[usable])
    method = (
        f"{len(folds)} folds by patient, each with its own basis and domain check, and calibrated "
        "on the other folds' predictions. The final model is calibrated on all of them"
    )
    explained = [scores for _, fold_scores in fold_results for scores in fold_scores]
    return TrainingOutcome(
        model, builder, entries, method, everything[usable], logits[usable], explained
    )


def _fold(
    context: RunContext, name: str, held: np.ndarray
) -> tuple[list[tuple[list[float], str]], list[Scores]]:
    """Each held-out slide's logits, and why it was refused or ''; and some's faithfulness."""
    cohort, path = context.cohort, context.run.work / f"{name}.json"
    if not context.fabric.broadcast(path.exists()):
        train, val = cohort.divide(np.setdiff1d(cohort.development, held), TRAIN_AND_VAL)
        builder = ModelBuilder(context, name, train, val)
        network = builder.fit(name, train)
        model = builder.model(network, builder.held_out(network, val), val)
        if context.fabric.is_global_zero:
            diagnoses, most = [], math.ceil(EXPLAINED_SLIDES / (context.fits - 1))
            explained: list[Scores] = []
            for index in with_progress(held.tolist(), f"Diagnosing {name}", context.progress):
                result = score(cohort.slides[index], model, device=str(context.fabric.device))
                logits = (
                    [0.0] * len(cohort.classes) if result.logits is None else result.logits.tolist()
                )
                diagnoses.append((logits, "" if result.valid else " ".join(result.reasons)))
                explain(explained, cohort.rows[index], result, most)
            kept = context.run.fold_model(name).relative_to(context.run.folder).as_posix()
            caution = f"This is the model of {name} of a cross-validation, not the final model."
            write_outputs(context.run.folder, {kept: model.with_warnings([caution]).to_bytes()})
            stored = {
                "found": diagnoses,
                "history": context.histories[name],
                "explained": explained,
            }
            write_whole(path, json.dumps(stored))
        builder.drop_cache()
    stored = json.loads(path.read_bytes())
    context.histories[name] = [Epoch(*epoch) for epoch in stored["history"]]
    return stored["found"], stored.get("explained", [])
