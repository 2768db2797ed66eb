"""How far tiles' features lie from those of a model's training tiles."""

from collections.abc import Iterable

import numpy as np

from napari_mshan.spectra.domain import Domain, SlideStatistics

FITTED_TILES = 20_000


def fit_feature_domain(features: np.ndarray) -> Domain:
    """From (tile, feature). Ledoit and Wolf's shrinkage copes with fewer tiles than features."""
    from sklearn.covariance import ledoit_wolf_shrinkage

    centre, deviation = features.mean(axis=0), features.std(axis=0)
    scale = 1 / (deviation + 0.01 * deviation.mean() + 1e-12)
    standardised = (features - centre) * scale
    shrinkage = np.clip(ledoit_wolf_shrinkage(standardised, assume_centered=True), 1e-3, 1)
    variances, directions = np.linalg.eigh(standardised.T @ standardised / len(features))
    deviations = np.sqrt((1 - shrinkage) * variances.clip(0) + shrinkage)
    return Domain(centre, (scale[:, None] * directions / deviations).astype(np.float32))


def feature_statistics(blocks: Iterable[np.ndarray], domain: Domain) -> SlideStatistics:
    """From a slide's blocks of (tile, feature). A tile is one point, with no spread."""
    distances, total = [], np.zeros(domain.whitening.shape[1])
    for features in blocks:
        white = (features - domain.centre) @ domain.whitening
        distances += np.linalg.norm(white, axis=1).tolist()
        total += white.sum(axis=0)
    nothing = [0.0] * len(distances)
    return SlideStatistics(distances, nothing, nothing, float(np.linalg.norm(total) / len(nothing)))
