"""The two ways to get a model and honest predictions: one split, or cross-validation."""

import json
from typing import NamedTuple

import numpy as np

from napari_mshan.diagnosis.pipeline import diagnose
from napari_mshan.evaluation.predictions import Entry
from napari_mshan.io.writing import write_whole
from napari_mshan.models.decision import Decision
from napari_mshan.models.model import Model
from napari_mshan.progress import counted
from napari_mshan.settings import Settings
from napari_mshan.training.builder import FINAL, Builder, Job
from napari_mshan.training.schedule import Epoch
from napari_mshan.training.splits import SHARES
from napari_mshan.training.study import Study
from napari_mshan.words import TOO_CLOSE

ENOUGH_VALIDATION_PATIENTS, INNER_FOLDS = 20, 3
TRAIN_AND_VAL = (SHARES["train"], SHARES["val"])


class Outcome(NamedTuple):
    model: Model
    builder: Builder
    entries: list[Entry]
    """The out-of-fold predictions, if any."""
    method: str


def plan_folds(study: Study, settings: Settings) -> list[np.ndarray]:
    """The slides that each fit before the final one holds out."""
    if settings.folds:
        return study.divide(study.development, [1] * settings.folds)
    given = any(row.split == "val" for row in study.rows)
    if given or study.patients(study.where("val")) >= ENOUGH_VALIDATION_PATIENTS:
        return []
    train = study.where("train")
    folds = study.divide(train, [1] * INNER_FOLDS)
    return [
        f
        for f in folds
        if len(f) and len(set(study.labels[np.setdiff1d(train, f)])) == len(study.classes)
    ]


def one_split(job: Job, folds: list[np.ndarray]) -> Outcome:
    """Train on the training split. Inner folds add held-out predictions for the cuts."""
    study = job.study
    train, val = study.where("train"), study.where("val")
    builder = Builder(job, FINAL, train, val)
    logits = [
        builder.held_out(builder.fit(f"inner {number}", np.setdiff1d(train, held)), held)
        for number, held in enumerate(folds, 1)
    ]
    network = builder.fit(FINAL, train)
    held_out = np.concatenate([*folds, val])
    model = builder.model(
        network, np.concatenate([*logits, builder.held_out(network, val)]), study.labels[held_out]
    )
    source = "validation and out-of-fold training" if folds else "validation"
    return Outcome(
        model, builder, [], f"Calibration and cuts were fitted on {len(held_out)} {source} slides"
    )


def cross_validation(job: Job, folds: list[np.ndarray]) -> Outcome:
    """Each fold gets its own basis, domain and network, and is calibrated on the other folds."""
    study, everything = job.study, np.concatenate(folds)
    found = [_fold(job, f"fold {number}", held) for number, held in enumerate(folds, 1)]
    logits = np.array([own for fold in found for own, _ in fold])
    refusals = [reason for fold in found for _, reason in fold]
    labels = study.labels[everything]
    fold_of = np.repeat(np.arange(len(folds)), [len(held) for held in folds])
    usable = np.array([not reason for reason in refusals])

    entries = []
    for number in range(len(folds)):
        others = usable & (fold_of != number)
        decision = Decision.fit(logits[others], labels[others], job.settings.sensitivity)
        for place in np.flatnonzero(fold_of == number):
            row = study.rows[everything[place]]
            entry = Entry(
                row.slide,
                row.patient,
                row.label,
                f"fold {number + 1}",
                "",
                refusals[place],
                study.slides[everything[place]].fingerprint,
                None,
            )
            if usable[place]:
                chances = decision.probabilities(logits[place])
                call = decision.call(chances)
                verdict = ("", TOO_CLOSE) if call is None else (study.classes[call], "")
                entry = entry._replace(
                    call=verdict[0], reason=verdict[1], probabilities=chances.tolist()
                )
            entries.append(entry)

    train, val = study.divide(study.development, TRAIN_AND_VAL)
    builder = Builder(job, FINAL, train, val)
    model = builder.model(builder.fit(FINAL, train), logits[usable], labels[usable])
    method = (
        f"{len(folds)} folds by patient, each with its own basis and domain check, and calibrated "
        "on the other folds' predictions. The final model is calibrated on all of them"
    )
    return Outcome(model, builder, entries, method)


def _fold(job: Job, name: str, held: np.ndarray) -> list[tuple[list[float], str]]:
    """Each held-out slide's logits, and why it was refused or ''."""
    study, path = job.study, job.run.work / f"{name}.json"
    if not job.fabric.broadcast(path.exists()):
        train, val = study.divide(np.setdiff1d(study.development, held), TRAIN_AND_VAL)
        builder = Builder(job, name, train, val)
        network = builder.fit(name, train)
        model = builder.model(network, builder.held_out(network, val), study.labels[val])
        if job.fabric.is_global_zero:
            found = []
            for index in counted(held.tolist(), f"Diagnosing {name}", job.progress):
                result = diagnose(study.slides[index], model, device=str(job.fabric.device))
                logits = (
                    [0.0] * len(study.classes) if result.logits is None else result.logits.tolist()
                )
                found.append((logits, "" if result.valid else " ".join(result.reasons)))
            write_whole(path, json.dumps({"found": found, "history": job.histories[name]}))
        builder.drop_cache()
    stored = json.loads(path.read_bytes())
    job.histories[name] = [Epoch(*epoch) for epoch in stored["history"]]
    return stored["found"]
