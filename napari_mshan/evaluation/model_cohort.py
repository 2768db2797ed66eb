"""A model with a cohort to study it on: the one that it was trained on, or another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from napari_mshan.errors import InputError
from napari_mshan.io.cohort import Cohort, CohortSource, Row, read_cohort
from napari_mshan.io.inputs import NOT_VALUES, changes, row_inputs
from napari_mshan.io.labels import class_key, class_of
from napari_mshan.io.patients import patient_key
from napari_mshan.io.slide import Slide, StrPath
from napari_mshan.io.tables import read_table
from napari_mshan.messages import UNVALIDATED
from napari_mshan.models.model import Model, load_model
from napari_mshan.progress import Progress, with_progress
from napari_mshan.runs import Run

EXTERNAL, SEEN = "external", "train"


class Member(NamedTuple):
    row: Row
    """With the model's own word for its label."""
    split: str
    slide: Slide


@dataclass(frozen=True, eq=False)
class ModelCohort:
    model: Model
    table: Cohort
    members: list[Member]
    run: Run | None
    """The run that was trained on this very cohort."""

    @property
    def simulated(self) -> bool:
        return any(member.slide.simulated for member in self.members)

    @property
    def warnings(self) -> list[str]:
        return [UNVALIDATED] * (not self.model.card.validated) + self.model.card.warnings


def run_of(model: Model) -> Run | None:
    """The run that a model was loaded from."""
    path = Path(model.source or "")
    runs = (Run(path), *[Run(path.parent)] * (path == Run(path.parent).model))
    return next((run for run in runs if path.is_absolute() and run.splits.exists()), None)


def model_cohort(
    source: StrPath | Model, cohort: CohortSource | None, progress: Progress
) -> ModelCohort:
    """`source` is a model, a run, or an evaluation, which names both."""
    folder = Run(Path(source)) if isinstance(source, str | PathLike) else None
    if folder and folder.metrics.exists() and (evaluated := folder.read_metrics().get("model")):
        source, cohort = evaluated, folder.read_cohort() if cohort is None else cohort
    model = load_model(source)
    run = run_of(model)
    if cohort is None and not run:
        raise InputError(f"The model {model.name} is not a run's, so give a cohort to study it on")
    table = run.read_cohort() if run and cohort is None else read_cohort(cohort)
    if run and (cohort is None or _is_own(run, model, table)):
        return ModelCohort(model, table, list(own_members(run, table)), run)
    return ModelCohort(model, table, _external(model, table, progress), None)


def own_members(run: Run, table: Cohort) -> Iterator[Member]:
    """Each row of a run's cohort, with its split and its slide, which must be as they were."""
    record, rows = run.read_record(), {row.slide: row for row in table.rows}
    for known in read_table(run.splits):
        name, row = known["slide"], rows.get(known["slide"])
        if (
            row is None
            or class_key(row.label) != class_key(known["label"])
            or patient_key(row.patient) != patient_key(known["patient"])
        ):
            raise InputError(
                f"{table.path}: the row of {name} has changed since {run.folder} was trained"
            )
        slide = table.open(row, record["settings"]["pixel_size"])
        # A cohort that has moved has new dates, and the split and the batch bear on nothing here.
        before, now = {name: record["slides"].get(name, {})}, {name: row_inputs(row, slide)}
        if changed := changes(before, now, ignored=NOT_VALUES):
            raise InputError(f"{table.path}: {changed} since {run.folder} was trained")
        yield Member(replace(row, label=known["label"]), known["split"], slide)


def _is_own(run: Run, model: Model, table: Cohort) -> bool:
    """Whether most of the slides that shaped the model are there, under the same names."""
    names = {row["slide"] for row in read_table(run.splits) if row["split"] != "test"}
    known, size = set(model.card.trained_on), model.card.settings.cohort.pixel_size
    slides = (table.open(row, size) for row in table.rows if row.slide in names)
    return 2 * sum(known.issuperset(slide.fingerprints) for slide in slides) > len(names)


def _external(model: Model, table: Cohort, progress: Progress) -> list[Member]:
    opened, problems = table.open_all(None, progress)
    if problems := problems + unknown_labels(table, model):
        raise table.refusal(problems)
    return [
        Member(
            replace(row, label=str(class_of(row.label, model.classes))),
            SEEN if model.has_seen(opened[row]) else EXTERNAL,
            opened[row],
        )
        for row in with_progress(list(opened), "Comparing fields", progress)
    ]


def unknown_labels(table: Cohort, model: Model) -> list[str]:
    return [
        f"row {row.line}: the label {row.label!r} is none of the model's classes, {model.classes}"
        for row in table.rows
        if row.label and class_of(row.label, model.classes) is None
    ]
