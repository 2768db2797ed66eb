"""A paragraph for a paper, written from a run's own settings."""

from importlib.metadata import version

from napari_mshan.evaluation.formatting import BRANCHES
from napari_mshan.io.cube import Modality
from napari_mshan.messages import rounded_down
from napari_mshan.models.model import Model
from napari_mshan.settings.resolution import resolve
from napari_mshan.training.context import RunContext
from napari_mshan.training.protocols import TrainingOutcome

NAMES = {
    "mshan": "MS-HAN",
    "transmil": "TransMIL",
    "maxpool": "max pooling",
    "minet": "MI-Net",
    "rnnmil": "RNN-MIL",
    "rrtmil": "R²T-MIL",
}
STATED = (
    "folds",
    "seed",
    "split_seed",
    "encoder",
    "epochs",
    "start_from",
    "normal",
    "positive",
    "field_labels",
)
"""The settings that have a sentence of their own."""


def training_methods(context: RunContext, outcome: TrainingOutcome, model: Model) -> str:
    sentences = (
        *_cohort(context),
        *_model(context, model),
        *_optimisation(context),
        f"{outcome.method}.",
        *_thresholds(model),
        f"We used napari-mshan {version('napari-mshan')} with PyTorch {version('torch')}, on the "
        f"{'CPU' if context.fabric.device.type == 'cpu' else 'GPU'}.",
    )
    return " ".join(filter(None, sentences))


def _cohort(context: RunContext) -> list[str]:
    cohort, settings = context.cohort, context.settings.cohort
    size, _, bands, *_ = cohort.summary()
    labels = [row.label for row in cohort.rows]
    classes = " and ".join(f"{labels.count(name)} {name}" for name in cohort.classes)
    counts = ", ".join(f"{len(cohort.where(name))} {name}" for name in ("train", "val", "test"))
    division = f"by patient into {counts} slides, stratified by class (seed {settings.split_seed})"
    if settings.folds:
        division = (
            f"by patient into {settings.folds} folds, stratified by class (seed "
            f"{settings.split_seed})"
        )
    elif any(row.split for row in cohort.rows):
        division = f"as the cohort table gave, into {counts} slides"
    outlined = f"{len(cohort.outlines)} slides also had outlines."
    return [
        f"The cohort had {size} ({bands}). It held {classes} slides.",
        f"It was divided {division}.",
        outlined if cohort.outlines else "Training used slide labels alone.",
        "Field labels served only to measure instance AUC." * bool(context.field_labels),
    ]


def _model(context: RunContext, model: Model) -> list[str]:
    recipe, preprocessing = context.settings.recipe, context.settings.preprocessing
    encoders = []
    if recipe.spectral_encoder:
        steps = [f"cropped to {preprocessing.crop} pixels"] * bool(preprocessing.crop)
        steps += [f"binned {preprocessing.binning}×{preprocessing.binning}"] * (
            preprocessing.binning > 1
        )
        steps += ["converted to absorbance"]
        steps += [
            f"reduced to {model.basis.projection.shape[1]} whitened components"
        ] * preprocessing.basis
        encoders.append(f"a learnt {recipe.spectral_encoder} encoder of fields {', '.join(steps)}")
    if recipe.pretrained_encoder:
        encoders.append(f"the frozen, pretrained encoder {recipe.pretrained_encoder}")
    if context.cohort.acquisition.modality is Modality.FEATURES:
        encoders.append("precomputed tile features")
    defaults = resolve({"arch": recipe.arch, "preset": recipe.preset}).options()
    changed = [
        f"{name}={value}"
        for name, value in context.settings.options().items()
        if value != defaults.get(name, value) and name not in STATED
    ]
    weights = (
        f"{BRANCHES[name]} ({weight:.0%})" for name, weight in model.card.fusion.weights.items()
    )
    return [
        f"The aggregator was {NAMES.get(recipe.arch, recipe.arch.upper())}, under the "
        f"{recipe.preset} recipe, on {' and, separately, on '.join(encoders)}.",
        f"Settings apart from that recipe were {', '.join(changed)}." * bool(changed),
        f"It started from the model {context.parent.name}." if context.parent else "",
        f"Held-out predictions weighted the final model's branches: {', '.join(weights)}."
        * (len(encoders) > 1),
    ]


def _optimisation(context: RunContext) -> list[str]:
    training = context.settings.training
    epochs = sorted({len(history) for history in context.history.fits.values()}) or [0]
    span = f"{epochs[0]}" + f" to {epochs[-1]}" * (len(epochs) > 1)
    return [
        f"Each fit ran for {span} epochs with AdamW (learning rate {training.learning_rate:g}, "
        f"weight decay {training.weight_decay:g}, a {training.schedule} schedule, batches of "
        f"{training.batch_size} slides, seed {training.seed})."
    ]


def _thresholds(model: Model) -> list[str]:
    calibrator = model.card.calibrator
    return [
        f"After Platt scaling, a slide was called {model.classes[0]} below a probability of "
        f"{calibrator.negative_below:.3f}, set by conformal prediction for a sensitivity of "
        f"{rounded_down(calibrator.sensitivity)}, and diseased from {calibrator.positive_from:.2f}."
    ] * model.card.validated
