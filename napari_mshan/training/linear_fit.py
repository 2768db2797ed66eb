"""The linear baselines: logistic regressions on slide means, with a cross-validated penalty."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

PENALTIES = np.geomspace(1e3, 0.1, 5)
MOST_DIRECTIONS = 128


class LinearModel(NamedTuple):
    weights: np.ndarray
    """(feature, class)."""
    biases: np.ndarray

    def logits(self, values: np.ndarray) -> np.ndarray:
        return values @ self.weights + self.biases


def fit_linear(means: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> LinearModel:
    """From (slide, feature), and each slide's label and fold."""
    centre, scale = means.mean(axis=0), 1 / (means.std(axis=0) + 1e-9)
    standardised = (means - centre) * scale
    directions = np.linalg.svd(standardised, full_matrices=False).Vh[:MOST_DIRECTIONS].T
    values, classes = standardised @ directions, labels.max() + 1

    def fit(slides: np.ndarray, penalty: float) -> LinearModel:
        regression = LogisticRegression(alpha=penalty, solver="newton-cholesky")
        regression.fit(values[slides], labels[slides])
        normal = (classes - len(regression.coef_), 0)  # of two classes, only the second has weights
        weights = np.pad(regression.coef_, (normal, (0, 0))).T
        return LinearModel(weights, np.pad(regression.intercept_, normal))

    usable = [fold for fold in set(folds) if len(set(labels[folds != fold])) == classes]

    def loss(penalty: float) -> float:
        total = 0.0
        for held in (folds == fold for fold in usable):
            logits = fit(~held, penalty).logits(values[held])
            total -= np.take_along_axis(log_softmax(logits, axis=1), labels[held, None], 1).sum()
        return total

    best = fit(np.ones(len(labels), bool), min(PENALTIES, key=loss))
    weights = scale[:, None] * directions @ best.weights
    return LinearModel(weights, best.biases - centre @ weights)
