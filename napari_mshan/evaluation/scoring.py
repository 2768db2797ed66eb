"""Scoring a finished run on another cohort."""

import hashlib
from dataclasses import replace
from pathlib import Path

from napari_mshan.diagnosis.compatibility import acquisition_mismatches, cannot_run
from napari_mshan.errors import InputError, as_path
from napari_mshan.evaluation.confounds import batch_warning, lamp_warning
from napari_mshan.evaluation.evaluator import Evaluator
from napari_mshan.evaluation.illumination import illumination
from napari_mshan.evaluation.model_cohort import run_of, unknown_labels
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.report import report_files, write_report
from napari_mshan.io.cohort import CohortSource, read_cohort
from napari_mshan.io.labels import class_of
from napari_mshan.io.outline_files import cohort_outlines
from napari_mshan.io.outputs import check_outputs
from napari_mshan.io.patients import patient_key
from napari_mshan.io.slide import StrPath
from napari_mshan.io.tables import read_table
from napari_mshan.messages import listed
from napari_mshan.models.model import Model, load_model
from napari_mshan.progress import Progress, silent, with_progress
from napari_mshan.runs import Run


def evaluate(
    run: StrPath | Model,
    cohort: CohortSource,
    *,
    out: StrPath | None = None,
    mask_classes: str | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Run:
    """Diagnose a cohort with a model or a run's, and write predictions, metrics and a report.

    They go to `out`, or to a folder of their own under `evaluations/`: the run's, or else the
    working directory's. Without `mask_classes`, annotations are read as in training.
    """
    model, table = load_model(run), read_cohort(cohort)
    source = run_of(model)
    identity = repr(table.cells).encode() if table.folder else bytes(table.path.resolve())
    digest = hashlib.blake2b(identity, digest_size=3).hexdigest()
    name = f"{table.path.parent.name or 'table'}-{digest}"
    folder = (
        source.folder / "evaluations" / name
        if source
        else Path("evaluations", f"{model.name}-{name}")
    )
    target = Run(as_path(out, "the path of a folder") if out else folder)
    if target.record.exists():
        raise InputError(
            f"{target.folder}: this is a training run, whose metrics would be lost; choose "
            "another --out"
        )
    check_outputs(target.folder, report_files(target))
    opened, problems = table.open_all(None, progress)
    classes = {row: class_of(row.label, model.classes) for row in table.rows if row.label}
    problems += unknown_labels(table, model)
    names = mask_classes or model.card.settings.cohort.mask_classes
    outlines, unusable = cohort_outlines(table, opened, model.classes, names)
    if problems or unusable:
        raise table.refusal(problems + unusable)
    by_line = {row.line: drawn for row, drawn in outlines.items()}

    acquisition = model.card.acquisition
    readable = {
        row: slide.at(acquisition.pixel_size)
        for row, slide in opened.items()
        if not cannot_run(slide, acquisition)
    }
    opened |= readable
    seen = [
        r
        for r in with_progress(list(opened), "Comparing fields", progress)
        if model.has_seen(opened[r])
    ]
    unseen = {
        replace(row, label=str(classes[row])): opened[row] for row in opened if row not in seen
    }
    if not unseen:
        raise InputError(f"{table.path}: the model was trained on every one of these slides")
    warnings = [
        f"{len(seen)} slides that the model was trained on, in whole or in part, are left out of "
        f"every metric: {listed([row.slide for row in seen])}."
    ] * bool(seen)
    splits = read_table(source.splits) if source else []
    known = {patient_key(r["patient"]) for r in splits if r["split"] not in ("test", "excluded")}
    if shared := sorted({row.patient for row in unseen if patient_key(row.patient) in known}):
        warnings.append(
            f"{len(shared)} patients have the identifier of a training patient ({listed(shared)}). "
            "If they are the same people, these metrics are too good."
        )
    evaluator, preprocessor = (
        Evaluator(model, device),
        model.preprocessor(),
    )
    entries = [
        evaluator.test(row, unseen[row], by_line.get(row.line))
        for row in with_progress(list(unseen), "Diagnosing slides", progress)
    ]
    lamps = {
        row: illumination(slide, preprocessor, model.domain)
        for row, slide in unseen.items()
        if not (cannot_run(slide, acquisition) or acquisition_mismatches(slide, acquisition))
    }
    warnings += batch_warning(list(unseen)) + lamp_warning(lamps)
    simulated = any(slide.simulated for slide in opened.values())
    write_report(
        target,
        Predictions(model.classes, entries),
        model,
        evaluator,
        table,
        methods=(
            f"The model {model.name} (checksum {model.checksum[:12]}) was applied, with its "
            f"weights, calibration and thresholds unchanged, to {len(unseen)} "
            f"{'simulated ' * simulated}slides of {len({row.patient for row in unseen})} patients "
            "that it was not trained on."
        ),
        simulated=simulated,
        warnings=warnings,
        facts=[
            f"The model {model.name}, unchanged, on {table.name}",
            *table.notes,
            *table.left_out(opened),
        ],
    )
    return target
