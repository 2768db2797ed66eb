"""Fitting the kernel on mean spectra. Cross-validation chooses its width and its penalty."""

from itertools import product

import numpy as np
from scipy.spatial.distance import cdist

from napari_mshan.models.calibrator import fit_scaling
from napari_mshan.models.mean_spectrum import KernelModel, standard_normal_variate

GAMMAS, PENALTIES = (0.125, 0.5, 2.0), (10.0, 3.0, 1.0, 0.3, 0.1, 0.03)
"""A gamma multiplies the mean squared difference of standardised bands."""
MOST_SLIDES = 2000


def fit_kernel(spectra: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> KernelModel:
    """From (slide, band), and each slide's label and fold."""
    one_hot = np.eye(labels.max() + 1)[labels]
    chosen = np.argsort(labels, kind="stable")[:: -(-len(labels) // MOST_SLIDES)]
    shapes, labels, folds = standard_normal_variate(spectra[chosen]), labels[chosen], folds[chosen]
    prior = one_hot.mean(axis=0)
    targets, deviation = one_hot[chosen] - prior, shapes.std(axis=0)
    scale = 1 / ((deviation + 0.01 * deviation.mean() + 1e-9) * np.sqrt(len(deviation)))
    distances = cdist(shapes * scale, shapes * scale, "sqeuclidean")

    def solve(slides: np.ndarray, gamma: float, penalty: float) -> np.ndarray:
        kernel = np.exp(-gamma * distances[np.ix_(slides, slides)])
        return np.linalg.solve(kernel + penalty * np.eye(len(kernel)), targets[slides])

    predictions = {choice: np.zeros_like(targets) for choice in product(GAMMAS, PENALTIES)}
    for ((gamma, penalty), scores), fold in product(predictions.items(), set(folds)):
        held = folds == fold
        scores[held] = np.exp(-gamma * distances[held][:, ~held]) @ solve(~held, gamma, penalty)
    gamma, penalty = min(predictions, key=lambda c: ((predictions[c] - targets) ** 2).sum())
    (slope,), biases = fit_scaling(predictions[gamma, penalty][None], labels, least=0.01)
    scale *= np.sqrt(gamma)
    weights = slope * solve(np.ones(len(labels), bool), gamma, penalty)
    return KernelModel(scale, shapes * scale, weights, biases)
