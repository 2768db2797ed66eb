"""Scoring a finished run on another cohort."""

import hashlib
from dataclasses import replace
from pathlib import Path

from napari_mshan.errors import InputError
from napari_mshan.evaluation.confounds import batch_warning
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.report import write_report
from napari_mshan.evaluation.tester import Tester
from napari_mshan.io.cohort import read_cohort
from napari_mshan.io.labels import meaning
from napari_mshan.io.slide import StrPath
from napari_mshan.io.tables import read_table
from napari_mshan.models.model import load_model
from napari_mshan.progress import Progress, counted, silent
from napari_mshan.runs import Run


def evaluate(
    run: StrPath,
    cohort: StrPath,
    *,
    out: StrPath | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Run:
    """Diagnose a cohort with a run's model, and write predictions, metrics and a report.

    They go to `out`, or to a folder of their own under the run's `evaluations/`.
    """
    model, table, source = load_model(run), read_cohort(cohort), Run(Path(run))
    if out is None and not source.folder.is_dir():
        raise InputError(
            f"{run}: this is not a run folder, so say where the report goes with --out"
        )
    digest = hashlib.blake2b(bytes(table.path.resolve()), digest_size=3).hexdigest()
    target = Run(
        Path(out) if out else source.folder / "evaluations" / f"{table.path.parent.name}-{digest}"
    )
    if target.record.exists():
        raise InputError(
            f"{target.folder}: this is a training run, whose figures would be lost; choose "
            "another --out"
        )
    opened, problems = table.open_all(None, progress)
    classes = {row: _class_of(row.label, model.classes) for row in table.rows if row.label}
    problems += [
        f"row {row.line}: the label {row.label!r} is none of the model's classes, {model.classes}"
        for row, name in classes.items()
        if name is None
    ]
    if problems:
        raise table.refusal(problems)

    unseen = [row for row, slide in opened.items() if not model.has_seen(slide)]
    if not unseen:
        raise InputError(f"{table.path}: the model was trained on every one of these slides")
    warnings = batch_warning([row.batch for row in unseen], [row.label for row in unseen])
    if len(unseen) < len(opened):
        warnings.append(
            f"{len(opened) - len(unseen)} slides that the model was trained on are left out of "
            "every figure."
        )
    splits = read_table(source.splits) if source.splits.exists() else []
    if shared := {row["patient"] for row in splits if row["split"] != "test"} & {
        row.patient for row in unseen
    }:
        warnings.append(
            f"{len(shared)} patients have the identifier of a training patient. If they are the "
            "same people, these figures are too good."
        )
    tester = Tester(model, device)
    entries = [
        tester.test(replace(row, label=str(classes[row])), opened[row])
        for row in counted(unseen, "Diagnosing slides", progress)
    ]
    write_report(
        target,
        Predictions(model.classes, entries),
        model,
        tester,
        simulated=any(slide.simulated for slide in opened.values()),
        warnings=warnings,
        facts=[f"The model {model.name}, unchanged, on {table.path.parent.name}/{table.path.name}"],
    )
    return target


def _class_of(label: str, classes: list[str]) -> str | None:
    """The model's class for another lab's label: the same word, or a usual word for the same."""
    if same := [name for name in classes if name.casefold() == label.casefold()]:
        return same[0]
    if (
        len(classes) == 2
        and meaning(label)
        and [meaning(name) for name in classes] == ["normal", "positive"]
    ):
        return classes[meaning(label) == "positive"]
    return None
