"""`train`: from a cohort table to a run folder."""

import shutil
from collections.abc import Callable
from contextlib import nullcontext, suppress
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.report import report_files, write_report
from napari_mshan.evaluation.tester import Tester
from napari_mshan.io.outputs import check_outputs, write_outputs
from napari_mshan.io.slide import StrPath
from napari_mshan.io.writing import require_space
from napari_mshan.models.devices import releasing
from napari_mshan.models.model import Model
from napari_mshan.models.projector import Projector
from napari_mshan.presets import for_pictures
from napari_mshan.progress import Progress, counted, silent
from napari_mshan.runs import Run
from napari_mshan.settings import Settings, make_settings
from napari_mshan.training import ledger
from napari_mshan.training.builder import FINAL, Job
from napari_mshan.training.cache import bytes_needed
from napari_mshan.training.cautions import model_warnings
from napari_mshan.training.processes import launch
from napari_mshan.training.protocols import Outcome, cross_validation, one_split, plan_folds
from napari_mshan.training.study import Study, prepare

SPARE_BYTES = 50_000_000
"""For checkpoints, the model and the report."""
TIMED_SLIDES = 6


def train(
    cohort: StrPath,
    out: StrPath,
    *,
    resume: bool = False,
    device: str | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Run:
    """Train and evaluate a model. `options` are the fields of `napari_mshan.settings.Settings`.

    With `resume`, a stopped run goes on with the settings that it began with.
    """
    return run_training(cohort, out, options, resume=resume, device=device, progress=progress)


def run_training(
    cohort: StrPath,
    out: StrPath,
    options: dict[str, Any],
    *,
    resume: bool,
    inherit: bool = True,
    device: str | None,
    progress: Progress,
    announce: Callable[[list[str]], None] = lambda lines: None,
) -> Run:
    """`announce` is told how the cohort was read, before any training.

    Without `inherit`, a run resumes only if `options` alone give its settings.
    """
    run, fabric = Run(Path(out).expanduser()), launch(device)
    first = fabric.is_global_zero
    progress = progress if first else silent
    options = {k: fspath(v) if isinstance(v, PathLike) else v for k, v in options.items()}
    settings, parent = ledger.settle(run, options, resume, inherit)
    study = prepare(cohort, settings, progress)
    if study.optics.pictures and not (parent or (inherit and run.record.exists())):
        fields = (field for i in study.where("train") for field in study.slides[i].kinds)
        side = int(np.median([max(field.shape[1:]) for field in fields]))
        settings = make_settings(**for_pictures(settings.arch, settings.preset, side) | options)
    if parent:
        _check_parent(study, settings, parent)
    folds, finished = plan_folds(study, settings), run.report.exists()
    if not finished:
        _check_space(run, study, settings)
        check_outputs(run.folder, [run.model.name, *report_files(run)])
    fabric.barrier()
    with releasing(), ledger.locked(run) if first else nullcontext():
        if first:
            resumed = run.record.exists()
            ledger.begin(run, study, settings, parent, folds)
            announce(study.summary(splits=not settings.folds) + _kept(settings, options) * resumed)
        fabric.barrier()
        if not finished:
            job = Job(study, settings, run, parent, fabric, progress, fits=len(folds) + 1)
            outcome = (cross_validation if settings.folds else one_split)(job, folds)
            if first:
                _finish(job, outcome)
            outcome.builder.drop_cache()
        fabric.barrier()
        if first:
            _remove_work(run)
    return run


def _kept(settings: Settings, options: dict[str, Any]) -> list[str]:
    usual = make_settings(**options)
    kept = [f"{name}={value}" for name, value in settings if value != getattr(usual, name)]
    return [f"The run keeps the settings that it began with: {', '.join(kept)}"] * bool(kept)


def _remove_work(run: Run) -> None:
    """Only what training put there."""
    with suppress(OSError):
        for path in (run.work / FINAL, *run.work.glob("fold [0-9]*")):
            if path.is_dir():
                shutil.rmtree(path)
            elif path.suffix == ".json":
                path.unlink()
        run.work.rmdir()


def _check_parent(study: Study, settings: Settings, parent: Model) -> None:
    held_out = range(len(study.rows)) if settings.folds else study.where("test")
    problems = [
        f"row {study.rows[index].line}: {parent.name} was trained on this slide, so it cannot "
        "test a model made from it"
        for index in held_out
        if parent.has_seen(study.slides[index])
    ]
    ours, theirs = study.optics, parent.card.optics
    by_number = not settings.basis or ours.wavelengths is None or theirs.wavelengths is None
    if by_number and (
        ours.band_count != theirs.band_count or bool(ours.wavelengths) != bool(theirs.wavelengths)
    ):
        problems.append(f"the bands of {parent.name} cannot be matched to this cohort's")
    if problems:
        raise study.cohort.refusal(problems)


def _check_space(run: Run, study: Study, settings: Settings) -> None:
    components = study.optics.band_count
    if settings.basis:
        components = min(components, settings.components) + 2 * settings.bottleneck * bool(
            settings.start_from
        )
    cached = study.development if settings.folds else study.where("train", "val")
    needed = bytes_needed(
        (study.samples[i] for i in cached), Projector(study.optics, settings), components
    )
    written = sum(path.stat().st_size for path in run.work.glob("*/cache/[0-9]*"))
    require_space(run.folder, needed - written + SPARE_BYTES, "the training cache")


def _finish(job: Job, outcome: Outcome) -> None:
    """Diagnose the test slides as any user would, then save the model and write the report."""
    study, run, folded = job.study, job.run, bool(job.settings.folds)
    tester = Tester(outcome.model, str(job.fabric.device))
    tester.explained += outcome.explained
    unseen = np.setdiff1d(study.where("test"), outcome.builder.known).tolist()
    tested = [
        tester.test(study.rows[i], study.slides[i])
        for i in counted(unseen, "Testing", job.progress)
    ]
    if not unseen:  # the timing still needs some slides
        for index in counted(
            outcome.builder.known[:TIMED_SLIDES].tolist(), "Testing", job.progress
        ):
            tester.diagnose(study.slides[index])
    predictions = Predictions(study.classes, outcome.entries + tested)
    model = outcome.model.with_warnings(model_warnings(job, outcome, predictions))
    write_outputs(run.folder, {run.model.name: model.to_bytes()})
    write_report(
        run,
        predictions,
        model,
        tester,
        simulated=any(slide.simulated for slide in study.slides),
        warnings=study.separation.warnings,
        facts=[*study.summary(splits=not folded), outcome.method],
    )
