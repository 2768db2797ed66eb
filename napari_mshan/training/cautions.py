"""The warnings that a new model carries in its file."""

import numpy as np

from napari_mshan.evaluation.confounds import batch_warning, illumination, lamp_warning
from napari_mshan.evaluation.discrimination import model_cautions, pairs_of
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.models.projector import Projector
from napari_mshan.progress import counted
from napari_mshan.training.builder import Job
from napari_mshan.training.protocols import Outcome

FEWEST_PATIENTS = 5
"""Of a class, in training. Fewer cannot show how patients vary."""


def model_warnings(job: Job, outcome: Outcome, predictions: Predictions) -> list[str]:
    study, held_out, main = job.study, outcome.held_out, predictions.headline()
    chances = outcome.model.card.decision.probabilities(outcome.logits)
    patients = np.array(study.owners(held_out), str)
    validation = pairs_of(study.classes, study.labels[held_out], chances, patients)
    return [
        *_confounds(job, outcome, predictions),
        *_few_patients(job, outcome.builder.train),
        *model_cautions(study.classes, validation, main.pairs, main.kind),
        *_seen_by_parent(job, held_out),
    ]


def _confounds(job: Job, outcome: Outcome, predictions: Predictions) -> list[str]:
    """Among the slides that shaped the model, or else in the whole cohort, which has more power."""
    study, model = job.study, outcome.model
    refused = {e.slide for e in predictions.where("test").entries if not e.probabilities}
    projector = Projector(study.optics, job.settings)
    lit = [index for index, row in enumerate(study.rows) if row.slide not in refused]
    lamps = {
        study.rows[index]: illumination(study.samples[index], projector, model.domain)
        for index in counted(lit, "Checking the lamp", job.progress)
    }
    known = [study.rows[index] for index in np.sort(outcome.builder.known)]
    return [
        *(batch_warning(known) or batch_warning(study.rows)),
        *(lamp_warning({row: lamps[row] for row in known}) or lamp_warning(lamps)),
    ]


def _few_patients(job: Job, train: np.ndarray) -> list[str]:
    study = job.study
    counts = [study.patients(train[study.labels[train] == k]) for k in range(len(study.classes))]
    scarce = [
        f"{n} {name}" for name, n in zip(study.classes, counts, strict=True) if n < FEWEST_PATIENTS
    ]
    return [
        f"The model was trained on too few patients ({', '.join(scarce)}) to have seen how they "
        "vary. Do not rely on its calls."
    ] * bool(scarce)


def _seen_by_parent(job: Job, held_out: np.ndarray) -> list[str]:
    parent = job.parent
    seen = sum(parent.has_seen(job.study.slides[index]) for index in held_out) if parent else 0
    return [
        f"The thresholds were set on {seen} slides that the model it started from had seen, so its "
        "probabilities and its sensitivity may be too good."
    ] * bool(seen)
