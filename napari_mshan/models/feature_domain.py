"""How far tiles' features lie from those of the training tiles, which tells another organ."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_mshan.spectra.operating_range import usual_limit

FITTED_TILES, CROSS_FITS = 12_000, 3
TILE_QUANTILE, TILE_MARGIN, SLIDE_MARGIN, LEAST_SPREAD = 0.99, 1.35, 1.05, 0.03


@dataclass(frozen=True, eq=False)
class FeatureDomain:
    """A Mahalanobis distance, with Ledoit and Wolf's shrinkage."""

    centre: np.ndarray
    whitening: np.ndarray
    """(feature, direction)."""
    limits: np.ndarray
    """Of a tile's distance, and of the median over a slide's tiles."""

    def distances(self, features: Tensor) -> Tensor:
        centre, whitening = torch.from_numpy(self.centre), torch.from_numpy(self.whitening)
        return ((features - centre) @ whitening).norm(dim=-1)

    def is_foreign(self, distances: Tensor) -> bool:
        return bool(len(distances) and distances.median() > self.limits[1])

    @classmethod
    def fit(cls, slides: Sequence[Tensor], folds: np.ndarray) -> FeatureDomain:
        """From each slide's (view, tile, feature).

        Training tiles lie much nearer than new ones, so the limits come from held-out folds.
        """
        distances = []
        for fold in set(folds):
            rest = [tiles for tiles, own in zip(slides, folds, strict=True) if own != fold]
            domain = _gaussian(rest or slides)
            distances += [
                domain.distances(slides[i][0]) for i in np.flatnonzero(folds == fold).tolist()
            ]
        medians = np.log([float(tiles.median()) + 1e-6 for tiles in distances])
        slide = SLIDE_MARGIN * np.exp(usual_limit(medians, LEAST_SPREAD))
        tile = TILE_MARGIN * max(slide, np.quantile(torch.cat(distances), TILE_QUANTILE))
        whole = _gaussian(slides)
        return cls(whole.centre, whole.whitening, np.array([tile, slide]))


def _gaussian(slides: Sequence[Tensor]) -> FeatureDomain:
    features = torch.cat([tiles.flatten(0, 1) for tiles in slides])
    centre, deviation = features.mean(0), features.std(0, correction=0)
    scale = 1 / (deviation + 0.01 * deviation.mean() + 1e-12)
    standardised, (count, width) = (features - centre) * scale, features.shape
    covariance = (standardised.T @ standardised / count).double()
    level, squares = covariance.trace() / width, covariance.square().sum()
    error = (standardised.square().sum(1).square().mean() - squares) / count
    shrinkage = (error / (squares - width * level**2 + 1e-12)).clamp(0.01, 1)
    identity = torch.eye(width, dtype=torch.float64)
    factor = torch.linalg.cholesky(covariance.lerp(identity * (level + 1e-6), shrinkage))
    whitening = scale[:, None] * torch.linalg.solve_triangular(factor, identity, upper=False).T
    return FeatureDomain(centre.numpy(), whitening.float().numpy(), np.full(2, np.inf))
