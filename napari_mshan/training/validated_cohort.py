"""A cohort that has been checked from end to end, and is ready to train on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.evaluation.confounds import batch_warning
from napari_mshan.io.cohort import Cohort, CohortSource, Row, lines, read_cohort
from napari_mshan.io.cube import Modality, spread
from napari_mshan.io.inputs import Inputs, row_inputs, values_key
from napari_mshan.io.labels import order_classes
from napari_mshan.io.outline_files import cohort_outlines
from napari_mshan.io.outlines import Outlines
from napari_mshan.io.slide import Slide
from napari_mshan.progress import Progress, silent, with_progress
from napari_mshan.settings.resolution import Settings
from napari_mshan.spectra.acquisition import Acquisition, common_acquisition
from napari_mshan.training.counterexamples import counterexample
from napari_mshan.training.leaks import Separation, separate
from napari_mshan.training.splits import SHARES, divide


@dataclass(frozen=True, eq=False)
class ValidatedCohort:
    table: Cohort
    slides: list[Slide]
    """One for each row, and then the counterexamples."""
    samples: list[Slide]
    """What training reads of each: all of it, but for a large scan."""
    classes: list[str]
    acquisition: Acquisition
    splits: np.ndarray
    """Each slide's 'train', 'val' or 'test'; or 'excluded', if it shares a field across them."""
    seed: int
    separation: Separation
    outlines: dict[int, Outlines]
    sources: np.ndarray
    """The row that each slide comes from."""

    @property
    def rows(self) -> tuple[Row, ...]:
        return self.table.rows

    @cached_property
    def labels(self) -> np.ndarray:
        labels = np.array([self.classes.index(row.label) for row in self.rows])
        return np.pad(labels, (0, len(self.slides) - len(labels)))

    def with_counterexamples(self, indices: np.ndarray) -> np.ndarray:
        derived = np.flatnonzero(np.isin(self.sources, indices))
        return np.r_[indices, derived[derived >= len(self.rows)]].astype(int)

    @property
    def simulated(self) -> bool:
        return all(slide.simulated for slide in self.slides)

    @property
    def development(self) -> np.ndarray:
        """The slides that cross-validation may use: all but a test split that the table gives."""
        return np.flatnonzero([row.split != "test" for row in self.rows])

    def where(self, *splits: str) -> np.ndarray:
        return np.flatnonzero(np.isin(self.splits, splits))

    def owners(self, indices: np.ndarray) -> list[str]:
        """Each slide's patient."""
        return [self.rows[self.sources[i]].patient for i in indices]

    def patients(self, indices: np.ndarray) -> int:
        return len(set(self.owners(indices)))

    def divide(self, indices: np.ndarray, shares: Sequence[float]) -> list[np.ndarray]:
        parts = _divide([self.rows[i] for i in indices], shares, self.seed, self.separation.groups)
        return [indices[parts == part] for part in range(len(shares))]

    @cached_property
    def inputs(self) -> dict[str, Inputs]:
        digests = {index: outlines.digest for index, outlines in self.outlines.items()}
        return {
            row.slide: row_inputs(row, self.slides[index]) | {"outlines": digests.get(index, "")}
            for index, row in enumerate(self.rows)
        }

    def values_key(self, index: int, slide: Slide) -> str:
        """For the slide at this index, or a sample of it."""
        inputs = self.inputs[self.rows[self.sources[index]].slide]
        derived = {"without": inputs["outlines"]} if index >= len(self.rows) else {}
        return values_key(slide, inputs | derived)

    def folds(self, indices: np.ndarray, count: int) -> np.ndarray:
        """Each slide's fold, by patient. A counterexample has that of its source."""
        own = indices[indices < len(self.rows)].tolist()
        parts = _divide([self.rows[i] for i in own], [1] * count, self.seed, self.separation.groups)
        fold_of = dict(zip(own, parts.tolist(), strict=True))
        return np.array([fold_of[source] for source in self.sources[indices].tolist()], int)

    @property
    def warnings(self) -> list[str]:
        """What is known to be wrong before any training."""
        return [*self.separation.warnings, *batch_warning(self.rows)]

    def summary(self, *, splits: bool = True) -> list[str]:
        everything, bands = np.arange(len(self.rows)), self.acquisition.bands
        span = "" if bands.wavelengths is None else f", {bands.axis[0]:.0f}–{bands.axis[-1]:.0f} nm"
        counts = Counter(row.label for row in self.rows)
        return [
            f"{len(self.rows)} {'simulated ' * self.simulated}slides of "
            f"{self.patients(everything)} patients, with "
            f"{sum(len(slide.fields) for slide in self.slides[: len(self.rows)])} fields",
            ", ".join(f"{name}: {counts[name]}" for name in self.classes)
            + f" (the normal class is {self.classes[0]})",
            f"{bands.count} features a tile"
            if self.acquisition.modality is Modality.FEATURES
            else f"{bands.count} bands{span}, as {self.acquisition.quantity}",
            *[", ".join(f"{split}: {len(self.where(split))}" for split in SHARES)] * splits,
            *[
                f"{len(self.outlines)} slides have outlines, and in "
                f"{sum(o.complete for o in self.outlines.values())} all else counts as "
                f"{self.classes[0]}"
            ]
            * bool(self.outlines),
            *self.table.notes,
            *self.table.left_out(dict(zip(self.rows, self.slides, strict=False))),
        ]


def prepare(
    table: CohortSource, settings: Settings, progress: Progress = silent
) -> ValidatedCohort:
    """Open and check every slide, and raise one error that lists every problem."""
    cohort = read_cohort(table)
    opened, problems = cohort.open_all(settings.cohort.pixel_size, progress)
    for row, slide in opened.items():
        try:
            opened[row] = slide.at(settings.cohort.resolution)
        except InputError as error:
            problems.append(f"row {row.line}: {error}")
    classes = []
    if unclear := cohort.label_problems(settings.cohort.positive, settings.cohort.normal):
        problems += unclear
    else:
        try:
            labels = [row.label for row in cohort.rows if row.label]
            classes = order_classes(labels, settings.cohort.positive, settings.cohort.normal)
        except InputError as error:
            problems.append(str(error))
    outlines, unusable = cohort_outlines(cohort, opened, classes, settings.cohort.mask_classes)
    problems += unusable * bool(classes)
    separation = separate(opened, bool(settings.cohort.folds), progress)
    problems += [problem for problem in separation.problems if problem not in problems]
    splits = _splits(cohort.rows, settings.cohort.split_seed, separation)
    if scarce := _scarcity(cohort.rows, splits, classes, settings.cohort.folds, separation.groups):
        problems += scarce + separation.warnings
    # Training slides come first: the first slide sets the bands and the darkness floor.
    split_of = dict(zip(cohort.rows, splits, strict=True))
    ordered = sorted(opened, key=lambda row: split_of[row] != "train")
    acquisition, faults = common_acquisition(
        {f"row {row.line}": opened[row] for row in ordered}, settings.preprocessing
    )
    if problems or faults or acquisition is None:
        raise cohort.refusal(problems + faults)
    slides, sources = list(opened.values()), list(range(len(opened)))
    outlined = {index: outlines[row] for index, row in enumerate(opened) if row in outlines}
    for index in with_progress(list(outlined), "Reading outlines", progress) if outlined else ():
        diseased = cohort.rows[index].label != classes[0] and cohort.rows[index].split != "test"
        if derived := diseased and counterexample(slides[index], outlined[index]):
            slides.append(derived)
            sources.append(index)
    samples = [
        replace(slide, fields=spread(slide.fields, settings.cohort.scan_tiles))
        if slide.scan
        else slide
        for slide in slides
    ]
    return ValidatedCohort(
        cohort,
        slides,
        samples,
        classes,
        acquisition,
        splits,
        settings.cohort.split_seed,
        separation,
        outlined,
        np.array(sources),
    )


def _divide(
    rows: Sequence[Row], shares: Sequence[float], seed: int, groups: Mapping[str, str]
) -> np.ndarray:
    units = [groups.get(row.patient, row.patient) for row in rows]
    return divide(units, [row.label for row in rows], shares, seed)


def _splits(rows: Sequence[Row], seed: int, separation: Separation) -> np.ndarray:
    names = np.array(list(SHARES))
    if not any(row.split for row in rows):
        return names[_divide(rows, list(SHARES.values()), seed, separation.groups)]
    given = ["excluded" if row in separation.excluded else row.split for row in rows]
    splits = np.array(given, dtype="U8")
    training = np.flatnonzero(splits == "train")
    if "val" not in splits and len(training):
        training_rows, shares = (
            [rows[i] for i in training.tolist()],
            [SHARES["train"], SHARES["val"]],
        )
        splits[training] = names[_divide(training_rows, shares, seed, separation.groups)]
    return splits


def _scarcity(
    rows: Sequence[Row],
    splits: np.ndarray,
    classes: list[str],
    folds: int | None,
    groups: Mapping[str, str],
) -> list[str]:
    problems = []
    for name in classes:
        class_rows = [
            (row, split) for row, split in zip(rows, splits, strict=True) if row.label == name
        ]
        patients = len(
            {groups.get(row.patient, row.patient) for row, _ in class_rows if row.split != "test"}
        )
        if not any(split == "train" for _, split in class_rows):
            problems.append(
                f"{lines([row for row, _ in class_rows])}: the class {name!r} is absent from "
                "training"
            )
        elif folds and patients < folds:
            problems.append(
                f"{folds} folds need {folds} patients of each class, and {name!r} has {patients}"
            )
    return problems
