"""`train`: from a cohort table to a run folder."""

import shutil
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.errors import as_path
from napari_mshan.evaluation.report import report_files
from napari_mshan.io.cohort import CohortSource
from napari_mshan.io.cube import Modality
from napari_mshan.io.field_labels import read_field_labels
from napari_mshan.io.outputs import check_outputs
from napari_mshan.io.slide import StrPath
from napari_mshan.io.writing import require_space
from napari_mshan.models.devices import Budget, device_text, unused_gpu, using, within_memory
from napari_mshan.models.model import Model
from napari_mshan.models.preprocessor import Preprocessor
from napari_mshan.progress import Progress, silent
from napari_mshan.runs import Run
from napari_mshan.settings.recipes import Options
from napari_mshan.settings.resolution import Settings, resolve
from napari_mshan.training import run_state
from napari_mshan.training.bag_features import BagFeatures
from napari_mshan.training.builder import FINAL
from napari_mshan.training.cache import bytes_needed
from napari_mshan.training.cohort_features import CohortFeatures
from napari_mshan.training.context import RunContext
from napari_mshan.training.history import History
from napari_mshan.training.processes import launch
from napari_mshan.training.protocols import cross_validation, one_split, plan_folds
from napari_mshan.training.reporting import finish
from napari_mshan.training.sharing import SharedWork
from napari_mshan.training.upper_bound import TRUE_LABELS, fit_on_true_labels
from napari_mshan.training.validated_cohort import ValidatedCohort, prepare
from napari_mshan.user_cache import cache_folder

SPARE_BYTES = 50_000_000
"""For checkpoints, the model and the report."""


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
    field_labels = {}
    if not finished:
        if source := settings.cohort.field_labels:
            field_labels = read_field_labels(
                Path(source), cohort.table, cohort.slides, cohort.classes
            )
        _check_space(run, cohort, settings)
        check_outputs(run.folder, [run.model.name, *report_files(run)])
    lines = cohort.summary(splits=not settings.cohort.folds)
    lines += _kept(settings, options) * run.record.exists()
    lines += [f"Warning: {warning}" for warning in cohort.warnings]

    def attempt(budget: Budget) -> None:
        """After a GPU's failure, the next attempt goes on from the checkpoints."""
        own = fabric if budget.device == fabric.device else launch(str(budget.device))
        features: CohortFeatures | BagFeatures | None = BagFeatures(cohort) if bags else None
        if settings.recipe.pretrained_encoder and not finished:
            features = shared.get(
                "features", partial(CohortFeatures, cohort, settings, parent, budget, progress)
            )
        own.barrier()
        with run_state.locked(run) if first else nullcontext():
            if first:
                card = features.card if features else None
                run_state.begin(run, cohort, settings, parent, card, folds, str(budget.device))
                announce(
                    [*lines, f"Training on {device_text(budget.device)}. {unused_gpu()}".strip()]
                )
                lines.clear()
            own.barrier()
            if not finished:
                inputs = (cohort, settings, run, parent, own, progress, features, len(folds) + 1)
                _fit(RunContext(*inputs, shared, field_labels, budget, History(run)), folds)
            own.barrier()
            if first:
                _remove_work(run)

    def afresh(budget: Budget) -> None:
        try:
            attempt(budget)
        except RuntimeError:
            shared.clear()  # it may hold the GPU's memory
            raise

    if fabric.world_size == 1:
        within_memory(afresh, fabric.device)
    else:  # one process cannot start again alone
        with using(fabric.device):
            attempt(Budget.of(fabric.device))
    return run


def _fit(context: RunContext, folds: list[np.ndarray]) -> None:
    outcome = (cross_validation if context.settings.cohort.folds else one_split)(context, folds)
    outcome.builder.data.drop_cache()
    bounds = fit_on_true_labels(context, outcome, folds)
    if context.fabric.is_global_zero:
        finish(context, outcome, bounds)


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
                shutil.rmtree(path, ignore_errors=True)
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
