"""The warnings that a new model carries in its file."""

import numpy as np

from napari_mshan.evaluation.confounds import SHORTCUT, batch_warning, lamp_warning
from napari_mshan.evaluation.discrimination import model_cautions, pairs_of
from napari_mshan.evaluation.illumination import illumination
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.io.cube import Modality
from napari_mshan.models.preprocessor import Preprocessor
from napari_mshan.progress import with_progress
from napari_mshan.training.context import RunContext
from napari_mshan.training.protocols import TrainingOutcome

FEWEST_PATIENTS = 5
"""Of a class, in training. Fewer cannot show how patients vary."""


def model_warnings(
    context: RunContext, outcome: TrainingOutcome, predictions: Predictions
) -> list[str]:
    cohort, card, main = context.cohort, outcome.model.card, predictions.headline()
    held = outcome.held_out.of_rows(cohort)
    held_out = held.indices
    probabilities = card.calibrator.probabilities(card.fusion.fused(held.logits))
    patients = np.array(cohort.owners(held_out), str)
    validation = pairs_of(cohort.classes, cohort.labels[held_out], probabilities, patients)
    return [
        *_confounds(context, outcome, predictions),
        *_few_patients(context, outcome.builder.train),
        *model_cautions(cohort.classes, validation, main.pairs, main.kind),
        *_seen_by_parent(context, held_out),
        *_inherited(context),
    ]


def _confounds(
    context: RunContext, outcome: TrainingOutcome, predictions: Predictions
) -> list[str]:
    """Among the slides that shaped the model, or else in the whole cohort, which has more power."""
    cohort, model = context.cohort, outcome.model
    refused = {e.slide for e in predictions.where("test").entries if not e.probabilities}
    preprocessor = Preprocessor(cohort.acquisition, context.settings.preprocessing)
    lit = [index for index, row in enumerate(cohort.rows) if row.slide not in refused]
    known = [cohort.rows[index] for index in np.sort(outcome.builder.known)]
    batches = batch_warning(known) or batch_warning(cohort.rows)
    if cohort.acquisition.modality is Modality.FEATURES:
        return batches
    lamps = {
        cohort.rows[index]: illumination(cohort.samples[index], preprocessor, model.domain)
        for index in with_progress(lit, "Checking the lamp", context.progress)
    }
    return [*batches, *(lamp_warning({row: lamps[row] for row in known}) or lamp_warning(lamps))]


def _few_patients(context: RunContext, train: np.ndarray) -> list[str]:
    cohort = context.cohort
    counts = [cohort.patients(train[cohort.labels[train] == k]) for k in range(len(cohort.classes))]
    scarce = [
        f"{n} {name}" for name, n in zip(cohort.classes, counts, strict=True) if n < FEWEST_PATIENTS
    ]
    return [
        f"The model was trained on too few patients ({', '.join(scarce)}) to have seen how they "
        "vary. Do not rely on its calls."
    ] * bool(scarce)


def _inherited(context: RunContext) -> list[str]:
    """A shortcut that the starting model learnt may survive fine-tuning."""
    warnings = context.parent.card.warnings if context.parent else []
    return [f"Of the model that it started from: {text}" for text in warnings if SHORTCUT in text]


def _seen_by_parent(context: RunContext, held_out: np.ndarray) -> list[str]:
    parent = context.parent
    seen = sum(parent.has_seen(context.cohort.slides[index]) for index in held_out) if parent else 0
    return [
        f"The thresholds were set on {seen} slides that the model it started from had seen, so its "
        "probabilities and its sensitivity may be too good."
    ] * bool(seen)
