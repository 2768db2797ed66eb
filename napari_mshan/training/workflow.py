"""`train`: from a cohort table to a run folder."""

import math
import shutil
from contextlib import nullcontext
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.evaluation.confounds import batch_warning, lamp_warning
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.report import write_report
from napari_mshan.evaluation.tester import EXPLAINED_SLIDES, Tester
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
from napari_mshan.training.builder import Job
from napari_mshan.training.cache import bytes_needed
from napari_mshan.training.processes import launch
from napari_mshan.training.protocols import Outcome, cross_validation, one_split, plan_folds
from napari_mshan.training.study import Study, prepare

SPARE_BYTES = 50_000_000
"""For checkpoints, the model and the report."""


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
    run, fabric = Run(Path(out).expanduser()), launch(device)
    first = fabric.is_global_zero
    progress = progress if first else silent
    options = {k: fspath(v) if isinstance(v, PathLike) else v for k, v in options.items()}
    settings, parent = ledger.settle(run, options, resume)
    study = prepare(cohort, settings, progress)
    if study.optics.pictures and not (parent or run.record.exists()):
        fields = (field for i in study.where("train") for field in study.slides[i].kinds)
        side = int(np.median([max(field.shape[1:]) for field in fields]))
        settings = make_settings(**for_pictures(settings.arch, settings.preset, side) | options)
    if parent:
        _check_parent(study, settings, parent)
    folds, finished = plan_folds(study, settings), run.report.exists()
    if not finished:
        _check_space(run, study, settings)
    fabric.barrier()
    with releasing(), ledger.locked(run) if first else nullcontext():
        if first:
            ledger.begin(run, study, settings, folds)
        fabric.barrier()
        if not finished:
            job = Job(study, settings, run, parent, fabric, progress, fits=len(folds) + 1)
            outcome = (cross_validation if settings.folds else one_split)(job, folds)
            if first:
                _finish(job, outcome)
            outcome.builder.drop_cache()
        fabric.barrier()
        if first:
            shutil.rmtree(run.work, ignore_errors=True)
    return run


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
    """Save the model, diagnose the test slides as any user would, and write the report."""
    study, model, known = job.study, outcome.model, outcome.builder.known
    model.save(job.run.model)
    tester = Tester(model, str(job.fabric.device))
    unseen = np.setdiff1d(range(len(study.rows)), known).tolist()
    tested = [
        tester.test(study.rows[i], study.slides[i])
        for i in counted(unseen, "Testing", job.progress)
    ]
    if not unseen:  # the timing and the explanations still need some slides
        for index in counted(known[::-1][: 2 * EXPLAINED_SLIDES].tolist(), "Testing", job.progress):
            tester.test(study.rows[index], study.slides[index])
    lamps = np.array(outcome.builder.cache.facts("illumination", known))
    warnings = batch_warning([row.batch for row in study.rows], [row.label for row in study.rows])
    warnings += lamp_warning(lamps, study.labels[known], [study.rows[i].patient for i in known])
    facts = [*study.summary()[: 3 if job.settings.folds else None], outcome.method]
    positives, sensitivity = model.card.validation["positives"], job.settings.sensitivity
    if sensitivity < 1 and positives < (
        enough := math.ceil(sensitivity / (1 - sensitivity) - 1e-9)
    ):
        facts.append(
            f"Only {positives:.0f} held-out positive slides set the negative cut; it takes "
            f"{enough} to vouch for a sensitivity of {sensitivity:.0%}"
        )
    predictions = Predictions(study.classes, outcome.entries + tested)
    simulated = any(slide.simulated for slide in study.slides)
    write_report(
        job.run, predictions, model, tester, simulated=simulated, warnings=warnings, facts=facts
    )
