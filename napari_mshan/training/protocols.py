"""The two ways to get a model and honest predictions: one split, or cross-validation."""

import json
import math
from typing import NamedTuple

import numpy as np

from napari_mshan.diagnosis.pipeline import score
from napari_mshan.evaluation.faithfulness import Scores
from napari_mshan.evaluation.predictions import Entry
from napari_mshan.evaluation.tester import EXPLAINED_SLIDES, explain
from napari_mshan.io.outputs import write_outputs
from napari_mshan.io.writing import write_whole
from napari_mshan.models.decision import Decision
from napari_mshan.models.model import Model
from napari_mshan.progress import counted
from napari_mshan.settings import Settings
from napari_mshan.training.builder import FINAL, Builder, Job
from napari_mshan.training.schedule import Epoch
from napari_mshan.training.splits import SHARES
from napari_mshan.training.study import Study

ENOUGH_VALIDATION_PATIENTS, INNER_FOLDS = 20, 3
TRAIN_AND_VAL = (SHARES["train"], SHARES["val"])


class Outcome(NamedTuple):
    model: Model
    builder: Builder
    entries: list[Entry]
    """The out-of-fold predictions, if any."""
    method: str
    held_out: np.ndarray
    logits: np.ndarray
    """The slides that the model was calibrated on, and their held-out logits."""
    explained: list[Scores]
    """The faithfulness of some out-of-fold explanations."""


def plan_folds(study: Study, settings: Settings) -> list[np.ndarray]:
    """The slides that each fit before the final one holds out."""
    if settings.folds:
        return study.divide(study.development, [1] * settings.folds)
    val, given = study.where("val"), any(row.split == "val" for row in study.rows)
    complete = len(set(study.labels[val] > 0)) == 2
    if complete and (given or study.patients(val) >= ENOUGH_VALIDATION_PATIENTS):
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
    scores = np.concatenate([*logits, builder.held_out(network, val)])
    source = "validation and out-of-fold training" if folds else "validation"
    method = f"Calibration and cuts were fitted on {len(held_out)} {source} slides"
    model = builder.model(network, scores, held_out)
    return Outcome(model, builder, [], method, held_out, scores, [])


def cross_validation(job: Job, folds: list[np.ndarray]) -> Outcome:
    """Each fold gets its own basis, domain and network, and is calibrated on the other folds."""
    study, everything = job.study, np.concatenate(folds)
    found = [_fold(job, f"fold {number}", held) for number, held in enumerate(folds, 1)]
    logits = np.array([own for fold, _ in found for own, _ in fold])
    refusals = [reason for fold, _ in found for _, reason in fold]
    labels = study.labels[everything]
    fold_of = np.repeat(np.arange(len(folds)), [len(held) for held in folds])
    usable = np.array([not reason for reason in refusals])

    entries = []
    for number in range(len(folds)):
        others = usable & (fold_of != number)
        patients = study.owners(everything[others])
        decision = Decision.fit(logits[others], labels[others], patients, job.settings.sensitivity)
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
                entry = entry._replace(
                    call="" if call is None else study.classes[call],
                    reason=" ".join(decision.reasons(chances)),
                    probabilities=chances.tolist(),
                )
            entries.append(entry)

    train, val = study.divide(study.development, TRAIN_AND_VAL)
    builder = Builder(job, FINAL, train, val)
    model = builder.model(builder.fit(FINAL, train), logits[usable], everything[usable])
    method = (
        f"{len(folds)} folds by patient, each with its own basis and domain check, and calibrated "
        "on the other folds' predictions. The final model is calibrated on all of them"
    )
    explained = [scores for _, own in found for scores in own]
    return Outcome(model, builder, entries, method, everything[usable], logits[usable], explained)


def _fold(
    job: Job, name: str, held: np.ndarray
) -> tuple[list[tuple[list[float], str]], list[Scores]]:
    """Each held-out slide's logits, and why it was refused or ''; and some's faithfulness."""
    study, path = job.study, job.run.work / f"{name}.json"
    if not job.fabric.broadcast(path.exists()):
        train, val = study.divide(np.setdiff1d(study.development, held), TRAIN_AND_VAL)
        builder = Builder(job, name, train, val)
        network = builder.fit(name, train)
        model = builder.model(network, builder.held_out(network, val), val)
        if job.fabric.is_global_zero:
            found, most = [], math.ceil(EXPLAINED_SLIDES / (job.fits - 1))
            explained: list[Scores] = []
            for index in counted(held.tolist(), f"Diagnosing {name}", job.progress):
                result = score(study.slides[index], model, device=str(job.fabric.device))
                logits = (
                    [0.0] * len(study.classes) if result.logits is None else result.logits.tolist()
                )
                found.append((logits, "" if result.valid else " ".join(result.reasons)))
                explain(explained, study.rows[index], result, most)
            kept = job.run.fold_model(name).relative_to(job.run.folder).as_posix()
            caution = f"This is the model of {name} of a cross-validation, not the final model."
            write_outputs(job.run.folder, {kept: model.with_warnings([caution]).to_bytes()})
            stored = {"found": found, "history": job.histories[name], "explained": explained}
            write_whole(path, json.dumps(stored))
        builder.drop_cache()
    stored = json.loads(path.read_bytes())
    job.histories[name] = [Epoch(*epoch) for epoch in stored["history"]]
    return stored["found"], stored.get("explained", [])
