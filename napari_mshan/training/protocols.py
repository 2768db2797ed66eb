"""The two ways to get a model and honest predictions: one split, or cross-validation."""

import json
import math
from typing import Any, NamedTuple

import numpy as np

from napari_mshan.diagnosis.decision import Decision, Findings, decide
from napari_mshan.diagnosis.pipeline import score
from napari_mshan.evaluation.evaluator import EXPLAINED_SLIDES, explain
from napari_mshan.evaluation.faithfulness import Scores
from napari_mshan.evaluation.predictions import SlidePrediction
from napari_mshan.io.writing import write_whole
from napari_mshan.models.model import Model, load_model
from napari_mshan.settings.resolution import Settings
from napari_mshan.training.builder import FINAL, Fitted, ModelBuilder
from napari_mshan.training.context import RunContext
from napari_mshan.training.schedule import Epoch
from napari_mshan.training.splits import SHARES
from napari_mshan.training.stacking import HeldOut, calibrate, candidates, finalised
from napari_mshan.training.validated_cohort import ValidatedCohort

ENOUGH_VALIDATION_PATIENTS, INNER_FOLDS = 20, 3
"""With fewer patients of either kind, one of them would decide a threshold."""
TRAIN_AND_VAL = (SHARES["train"], SHARES["val"])


class TrainingOutcome(NamedTuple):
    model: Model
    builder: ModelBuilder
    fitted: Fitted
    """Every branch of the final fit, kept or not."""
    method: str
    held_out: HeldOut
    """What the model was calibrated on."""
    entries: tuple[SlidePrediction, ...] = ()
    """The out-of-fold predictions."""
    splits: tuple[tuple[HeldOut, HeldOut], ...] = ()
    """For each fold, the other folds' slides and its own."""
    fold_models: tuple[Model, ...] = ()
    explained: tuple[Scores, ...] = ()
    """The faithfulness of some out-of-fold explanations."""


class _Fold(NamedTuple):
    held: HeldOut
    findings: list[Findings]
    explained: list[Scores]


def plan_folds(cohort: ValidatedCohort, settings: Settings) -> list[np.ndarray]:
    """The slides that each fit before the final one holds out."""
    if settings.cohort.folds:
        return cohort.divide(cohort.development, [1] * settings.cohort.folds)
    train, val = cohort.where("train"), cohort.where("val")
    kinds = (val[(cohort.labels[val] > 0) == diseased] for diseased in (False, True))
    if min(map(cohort.patients, kinds)) >= ENOUGH_VALIDATION_PATIENTS:
        return []
    return [
        f
        for f in cohort.divide(train, [1] * INNER_FOLDS)
        if len(f) and len(set(cohort.labels[np.setdiff1d(train, f)])) == len(cohort.classes)
    ]


def fold_split(cohort: ValidatedCohort, held: np.ndarray) -> list[np.ndarray]:
    """The training and validation slides of the fold that holds these out."""
    return cohort.divide(np.setdiff1d(cohort.development, held), TRAIN_AND_VAL)


def one_split(context: RunContext, folds: list[np.ndarray]) -> TrainingOutcome:
    """Train on the training split. Inner folds add held-out predictions for the thresholds."""
    train, val = context.cohort.where("train"), context.cohort.where("val")
    builder, parts = ModelBuilder(context, FINAL, train, val, context.branches), []
    for number, held in enumerate(folds, 1):
        fitted = builder.fit(f"inner {number}", np.setdiff1d(train, held), keep_val=True)
        parts.append(_usable(*builder.held_out(fitted, held)))
    fitted = builder.fit(FINAL, train, keep_val=True)
    held_out = HeldOut.joined([*parts, _usable(*builder.held_out(fitted, val))])
    source = "validation and out-of-fold training" if folds else "validation"
    count = len(held_out.of_rows(context.cohort).indices)
    method = f"Calibration and thresholds were fitted on {count} {source} slides"
    model = builder.with_range(finalised(context, builder.model(fitted), held_out))
    return TrainingOutcome(model, builder, fitted, method, held_out)


def cross_validation(context: RunContext, folds: list[np.ndarray]) -> TrainingOutcome:
    """Each fold gets its own basis, domain and branches, and is calibrated on the other folds."""
    cohort, names = context.cohort, [f"fold {number}" for number in range(1, len(folds) + 1)]
    results = [_fold(context, name, held) for name, held in zip(names, folds, strict=True)]
    usable = [_usable(fold.held, fold.findings) for fold in results]
    held_out = HeldOut.joined(usable)
    kept = calibrate(context, held_out, candidates(context))[0].weights
    train, val = cohort.divide(cohort.development, TRAIN_AND_VAL)
    builder = ModelBuilder(context, FINAL, train, val, kept)
    fitted = builder.fit(FINAL, train, keep_val=False)
    model = builder.with_range(finalised(context, builder.model(fitted), held_out))
    measured = {key: getattr(model.card, key) for key in ("lesion_area", "band_loss")}
    entries, splits, models = [], [], []
    for number, (name, fold) in enumerate(zip(names, results, strict=True)):
        others = HeldOut.joined(usable[:number] + usable[number + 1 :])
        splits.append((others, usable[number]))
        fusion, calibrator = calibrate(context, others, candidates(context))
        held = fold.held.of_rows(cohort)
        slides = zip(held.indices, fusion.fused(held.logits), fold.findings, strict=False)
        for index, logits, findings in slides:
            decision = decide(logits, findings, fusion, calibrator, model.card.lesion_area)
            entries.append(_entry(cohort, index, name, decision))
        if (path := context.run.work / f"{name}.safetensors").exists():
            models.append(finalised(context, load_model(path), others).with_card(**measured))
    method = (
        f"Each of the {len(folds)} folds had its own basis and domain check, and was calibrated "
        "on the other folds' predictions. The final model was calibrated on all of them"
    )
    return TrainingOutcome(
        model,
        builder,
        fitted,
        method,
        held_out,
        tuple(entries),
        tuple(splits),
        tuple(models),
        tuple(scores for fold in results for scores in fold.explained),
    )


def _usable(held: HeldOut, findings: list[Findings]) -> HeldOut:
    return held.where(np.array([not slide.refusal for slide in findings], bool))


def _entry(cohort: ValidatedCohort, index: int, fold: str, decision: Decision) -> SlidePrediction:
    row, (reasons, call, probabilities) = cohort.rows[index], decision
    return SlidePrediction(
        row.slide,
        row.patient,
        row.label,
        fold,
        "" if call is None else cohort.classes[call],
        " ".join(reasons),
        cohort.slides[index].fingerprint,
        None if probabilities is None else probabilities.tolist(),
    )


def _fold(context: RunContext, name: str, held: np.ndarray) -> _Fold:
    path = context.run.work / f"{name}.json"
    if not context.fabric.broadcast(path.exists()):
        cohort, before = context.cohort, set(context.history.fits)
        train, val = fold_split(cohort, held)
        builder = ModelBuilder(context, name, train, val, context.branches)
        fitted = builder.fit(name, train, keep_val=False, held=held)
        if context.fabric.is_global_zero:
            histories = {
                fit: epochs for fit, epochs in context.history.fits.items() if fit not in before
            }
            builder.model(fitted).save(path.with_suffix(".safetensors"))
            write_whole(path, json.dumps(_scored(builder, fitted, held) | {"histories": histories}))
        builder.data.drop_cache()
    stored = json.loads(path.read_bytes())
    if "found" in stored:  # format 1, which has one branch
        logits, refusals = zip(*stored["found"], strict=True)
        stored |= {"findings": [[refusal] for refusal in refusals]}
        stored |= {"logits": {"network": logits}, "histories": {name: stored["history"]}}
    for fit, epochs in stored["histories"].items():
        context.history.fits[fit] = [Epoch(*epoch) for epoch in epochs]
    by_branch = {branch: np.array(rows) for branch, rows in stored["logits"].items()}
    findings = [Findings(*slide) for slide in stored["findings"]]
    areas = np.array([slide.area for slide in findings])
    indices = context.cohort.with_counterexamples(held)
    return _Fold(HeldOut(indices, by_branch, areas), findings, stored.get("explained", []))


def _scored(builder: ModelBuilder, fitted: Fitted, held: np.ndarray) -> dict[str, Any]:
    """A fold's logits and findings, and the faithfulness of a few of its explanations."""
    context, cohort, model = builder.context, builder.context.cohort, builder.model(fitted)
    scored, findings = builder.held_out(fitted, held)
    explained: list[Scores] = []
    if fitted.network:
        network = Fitted(fitted.network)
        validation = builder.held_out(network, builder.val)[0]
        model = model.calibrated(*calibrate(context, validation, [["network"]]))
        most = math.ceil(EXPLAINED_SLIDES / (context.fits - 1))
        for index in held[cohort.labels[held] > 0].tolist():
            if len(explained) < most:
                result = score(cohort.slides[index], model, device=str(context.fabric.device))
                explain(explained, cohort.rows[index], result, most)
    stored = {branch: rows.tolist() for branch, rows in scored.logits.items()}
    return {"logits": stored, "findings": findings, "explained": explained}
