"""A logistic regression on slide means, with its penalty chosen by cross-validation."""

import numpy as np
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from napari_mshan.models.linear import LinearModel

INVERSE_PENALTIES = np.geomspace(1e-3, 10, 5)
MOST_DIRECTIONS = 128


def fit_linear(views: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> LinearModel:
    """`views`, (view, slide, feature), holds the slides as they are, and then any augmentations."""
    centre, scale = views[0].mean(axis=0), 1 / (views[0].std(axis=0) + 1e-9)
    standardised = (views - centre) * scale
    directions = np.linalg.svd(standardised[0], full_matrices=False).Vh[:MOST_DIRECTIONS].T
    values, classes = standardised @ directions, labels.max() + 1

    def fit(slides: np.ndarray, inverse_penalty: float) -> LinearModel:
        regression = LogisticRegression(C=inverse_penalty / len(views), solver="newton-cholesky")
        regression.fit(np.vstack(values[:, slides]), np.tile(labels[slides], len(views)))
        normal = (classes - len(regression.coef_), 0)  # of two classes, only the second has weights
        weights = np.pad(regression.coef_, (normal, (0, 0))).T
        return LinearModel(weights, np.pad(regression.intercept_, normal))

    usable = [fold for fold in set(folds) if len(set(labels[folds != fold])) == classes]

    def loss(inverse_penalty: float) -> float:
        total = 0.0
        for held in (folds == fold for fold in usable):
            logits = fit(~held, inverse_penalty).logits(values[0, held])
            total -= np.take_along_axis(log_softmax(logits, axis=1), labels[held, None], 1).sum()
        return total

    best = fit(np.ones(len(labels), bool), min(INVERSE_PENALTIES, key=loss))
    weights = scale[:, None] * directions @ best.weights
    return LinearModel(weights, best.biases - centre @ weights)
