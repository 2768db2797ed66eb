"""`train`: from a cohort table to a run folder."""

import shutil
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.diagnosis.pipeline import score
from napari_mshan.errors import as_path
from napari_mshan.evaluation.evaluator import Evaluator
from napari_mshan.evaluation.instances import field_outcomes
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.report import report_files, write_report
from napari_mshan.io.cohort import CohortSource
from napari_mshan.io.cube import Modality
from napari_mshan.io.field_labels import read_field_labels
from napari_mshan.io.outputs import check_outputs, write_outputs
from napari_mshan.io.slide import StrPath
from napari_mshan.io.writing import require_space
from napari_mshan.models.devices import Budget, releasing
from napari_mshan.models.model import Model
from napari_mshan.models.preprocessor import Preprocessor
from napari_mshan.progress import Progress, silent, with_progress
from napari_mshan.runs import Run
from napari_mshan.settings.recipes import Options
from napari_mshan.settings.resolution import Settings, resolve
from napari_mshan.training import run_state
from napari_mshan.training.bag_features import BagFeatures
from napari_mshan.training.builder import FINAL
from napari_mshan.training.cache import bytes_needed
from napari_mshan.training.cautions import model_warnings
from napari_mshan.training.cohort_features import CohortFeatures
from napari_mshan.training.context import RunContext
from napari_mshan.training.methods import training_methods
from napari_mshan.training.processes import launch
from napari_mshan.training.protocols import TrainingOutcome, cross_validation, one_split, plan_folds
from napari_mshan.training.sharing import SharedWork
from napari_mshan.training.stacking import compare_branches
from napari_mshan.training.upper_bound import TRUE_LABELS, fit_on_true_labels
from napari_mshan.training.validated_cohort import ValidatedCohort, prepare
from napari_mshan.user_cache import cache_folder

SPARE_BYTES = 50_000_000
"""For checkpoints, the model and the report."""
TIMED_SLIDES = 6


def train(
    cohort: CohortSource,
    out: StrPath,
    *,
    resume: bool = False,
    device: str | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Run:
    """Train and evaluate a model. `options` are the settings that `mshan train --help` lists.

    With `resume`, a stopped run goes on with the settings that it began with.
    """
    return run_training(cohort, out, options, resume=resume, device=device, progress=progress)


def run_training(
    table: CohortSource,
    out: StrPath,
    options: dict[str, Any],
    *,
    resume: bool,
    inherit: bool = True,
    device: str | None,
    progress: Progress,
    announce: Callable[[list[str]], None] = lambda lines: None,
    common: Options | None = None,
    shared: SharedWork | None = None,
) -> Run:
    """`announce` is told how the cohort was read, before any training.

    Without `inherit`, a run resumes only if `options` alone give its settings. A sweep gives its
    runs `common` settings and `shared` work.
    """
    run, fabric = Run(as_path(out, "the path of a new run folder")), launch(device)
    first = fabric.is_global_zero
    progress = progress if first else silent
    options = plain_options(options)
    base, parent = run_state.starting_point(run, options, resume, inherit)
    settings_for = partial(resolve, options, base=base, common=common)
    settings, shared = settings_for(), shared or SharedWork(keep=False)
    shared.begin(settings)
    cohort = shared.get("cohort", partial(prepare, table, settings, progress))
    if cohort.acquisition.modality is Modality.PICTURE and not base:
        fields = (field for i in cohort.where("train") for field in cohort.slides[i].kinds)
        side = int(np.median([max(field.shape[1:]) for field in fields]))
        settings = settings_for(picture_side=side)
    if bags := cohort.acquisition.modality is Modality.FEATURES:
        settings = settings_for(bags=True)
    if parent:
        _check_parent(cohort, settings, parent)
    folds, finished = plan_folds(cohort, settings), run.report.exists()
    features: CohortFeatures | BagFeatures | None = BagFeatures(cohort) if bags else None
    field_labels = {}
    if not finished:
        if source := settings.cohort.field_labels:
            field_labels = read_field_labels(
                Path(source), cohort.table, cohort.slides, cohort.classes
            )
        _check_space(run, cohort, settings)
        check_outputs(run.folder, [run.model.name, *report_files(run)])
        if settings.recipe.pretrained_encoder:
            inputs = (cohort, settings, parent, Budget.of(fabric.device), progress)
            features = shared.get("features", partial(CohortFeatures, *inputs))
    fabric.barrier()
    with releasing(), run_state.locked(run) if first else nullcontext():
        if first:
            resumed = run.record.exists()
            run_state.begin(
                run, cohort, settings, parent, features.card if features else None, folds
            )
            announce(
                cohort.summary(splits=not settings.cohort.folds)
                + _kept(settings, options) * resumed
                + [f"Warning: {warning}" for warning in cohort.warnings]
            )
        fabric.barrier()
        if not finished:
            context = RunContext(
                cohort,
                settings,
                run,
                parent,
                fabric,
                progress,
                features,
                len(folds) + 1,
                shared,
                field_labels,
            )
            outcome = (cross_validation if settings.cohort.folds else one_split)(context, folds)
            outcome.builder.data.drop_cache()
            bounds = fit_on_true_labels(context, outcome, folds)
            if first:
                _finish(context, outcome, bounds)
        fabric.barrier()
        if first:
            _remove_work(run)
    return run


def plain_options(options: Options) -> Options:
    """Settings as a run's record holds them."""
    return {name: _plain(name, value) for name, value in options.items()}


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, Model):
        path = cache_folder() / "models" / value.checksum / f"{value.name}.safetensors"
        if not path.exists():
            value.save(path)
        return str(path)
    if name == "field_labels" and isinstance(value, str | PathLike):
        return str(Path(value).expanduser().absolute())
    if name == "bands" and np.ndim(value) == 1:
        return ",".join(map(str, value))
    if isinstance(value, np.generic):
        return value.item()
    return fspath(value) if isinstance(value, PathLike) else value


def _kept(settings: Settings, options: dict[str, Any]) -> list[str]:
    usual = resolve(options, strict=False).options()
    kept = [
        f"{name}={value}"
        for name, value in settings.options().items()
        if value != usual.get(name, value)
    ]
    return [f"The run keeps the settings that it began with: {', '.join(kept)}"] * bool(kept)


def _remove_work(run: Run) -> None:
    """Only what training put there."""
    with suppress(OSError):
        for path in (run.work / FINAL, run.work / TRUE_LABELS, *run.work.glob("fold [0-9]*")):
            if path.is_dir():
                shutil.rmtree(path)
            elif path.suffix in (".json", ".safetensors"):
                path.unlink()
        run.work.rmdir()


def _check_parent(cohort: ValidatedCohort, settings: Settings, parent: Model) -> None:
    held_out = range(len(cohort.rows)) if settings.cohort.folds else cohort.where("test")
    problems = [
        f"row {cohort.rows[index].line}: {parent.name} was trained on this slide, so it cannot "
        "test a model made from it"
        for index in held_out
        if parent.has_seen(cohort.slides[index])
    ]
    ours, theirs = cohort.acquisition, parent.card.acquisition
    by_number = (
        not settings.preprocessing.basis or ours.wavelengths is None or theirs.wavelengths is None
    )
    if cause := theirs.other_features(cohort.slides[0].fields[0]):
        problems.append(f"the cohort does not suit {parent.name}: {cause}")
    elif by_number and (
        ours.band_count != theirs.band_count or bool(ours.wavelengths) != bool(theirs.wavelengths)
    ):
        problems.append(f"the bands of {parent.name} cannot be matched to this cohort's")
    if problems:
        raise cohort.table.refusal(problems)


def _check_space(run: Run, cohort: ValidatedCohort, settings: Settings) -> None:
    components = cohort.acquisition.band_count * bool(settings.recipe.spectral_encoder)
    if components and (learnt := settings.encoder.bottleneck):
        inherited = 2 * learnt * bool(settings.recipe.start_from)
        components = min(components, settings.preprocessing.components) + inherited
    cached = cohort.development if settings.cohort.folds else cohort.where("train", "val")
    needed = bytes_needed(
        (cohort.samples[i] for i in cohort.with_counterexamples(cached)),
        Preprocessor(cohort.acquisition, settings.preprocessing),
        components,
    )
    written = sum(path.stat().st_size for path in run.work.glob("*/cache/[0-9]*"))
    require_space(run.folder, needed - written + SPARE_BYTES, "the training cache")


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


def _finish(context: RunContext, outcome: TrainingOutcome, bounds: dict[int, Model]) -> None:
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
        warnings=cohort.separation.warnings,
        facts=[*cohort.summary(splits=not folded), outcome.method],
        branches=compare_branches(context, splits),
        methods=training_methods(context, outcome, model),
    )
