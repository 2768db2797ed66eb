"""The upper bound of instance AUC: the same recipe, trained on the fields' true labels."""

from dataclasses import replace

import numpy as np

from napari_mshan.models.model import Model
from napari_mshan.runs import Run
from napari_mshan.training.builder import FINAL, ModelBuilder
from napari_mshan.training.context import RunContext
from napari_mshan.training.history import History
from napari_mshan.training.protocols import TrainingOutcome, fold_split

TRUE_LABELS = "true labels"


def fit_on_true_labels(
    context: RunContext, outcome: TrainingOutcome, folds: list[np.ndarray]
) -> dict[int, Model]:
    """By held-out slide, the model that scored it, with its networks trained again."""
    if not (context.field_labels and context.settings.cohort.upper_bound):
        return {}
    cohort, folded = context.cohort, bool(context.settings.cohort.folds)
    final = outcome.builder
    fits = [
        (outcome.model, final.train, final.val, np.setdiff1d(cohort.where("test"), final.known))
    ]
    if folded:
        for model, held in zip(outcome.fold_models, folds, strict=True):
            train, val = fold_split(cohort, held)
            fits.append((model, train, val, held))
    supervised = replace(
        context,
        cohort=replace(cohort, outlines=cohort.outlines | context.field_labels),
        run=(apart := Run(context.run.work / TRUE_LABELS)),
        progress=lambda stage, done, total: context.progress(f"Upper bound: {stage}", done, total),
        history=History(apart),
    )
    models: dict[int, Model] = {}
    for number, (model, train, val, held) in enumerate(fits):
        if scored := list(filter(context.knows_fields, held.tolist())):
            name = f"{f'fold {number}' if number else FINAL} on {TRUE_LABELS}"
            branches = model.card.fusion.weights.keys() & {"network", "shape"}
            builder = ModelBuilder(supervised, name, train, val, branches)
            fitted = builder.fit(name, train, keep_val=not folded)
            builder.data.drop_cache()
            models |= dict.fromkeys(
                scored, replace(model, network=fitted.network, shape=fitted.shape)
            )
    return models
