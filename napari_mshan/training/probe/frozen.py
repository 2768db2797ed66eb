"""A linear probe of frozen features, which scores tiles from slide labels and any outlines.

It is a ridge regression. Its targets start as the slides' labels, and may then be refined into the
posterior that a tile is positive. Of the penalties and refinements, all
that cross-validate within one standard error of the best are averaged.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_mshan.io.outlines import UNKNOWN
from napari_mshan.models.calibrator import fit_scaling
from napari_mshan.models.mshan_pooled import top_means
from napari_mshan.models.pseudo_labels import posterior
from napari_mshan.models.shape import COMPONENTS

PENALTIES, ROUNDS = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03), 3
"""The penalties are relative to the variance of one standardised feature."""
REFINED_FROM = 1.0
"""Under a weaker penalty a fit memorises its own targets, which leaks labels between folds."""
MOST_DIRECTIONS = 1024
COMPONENT_SCALE = 0.25
"""The principal components enter with this deviation, which regularises their weights."""
AUC_SOFTNESS = 0.25


class Probe(NamedTuple):
    projections: Tensor
    """(fold + 1, feature, K - 1 + COMPONENTS): fitted without each fold, and then on all."""
    offsets: Tensor


class _Fit(NamedTuple):
    auc: float
    error: float
    weights: Tensor
    intercepts: Tensor
    pooled: np.ndarray


class _Tiles:
    """Standardised features, (view, tile, feature), with the moments of each fold's complement."""

    def __init__(self, slides: Sequence[Tensor], labels: np.ndarray, folds: np.ndarray) -> None:
        self.labels, self.counts = labels, [features.shape[1] for features in slides]
        self.slide = np.repeat(np.arange(len(slides)), self.counts)
        self.fold = torch.from_numpy(folds[self.slide])
        values = torch.cat(list(slides), dim=1)
        self.centre, deviation = values.mean((0, 1)), values.std((0, 1), correction=0)
        self.scale = 1 / (deviation + 0.01 * deviation.mean() + 1e-12)
        self.values = values.sub_(self.centre).mul_(self.scale)
        self.view_means = values.mean(0)
        # The last fit holds no fold out, and nor does one that would leave nothing.
        outside = self.fold != torch.arange(folds.max() + 2)[:, None]
        outside |= ~outside.any(1, keepdim=True)
        self.shares = outside / outside.sum(1, keepdim=True)
        self.means = self.shares @ self.view_means
        held = (values[:, ~kept].flatten(0, 1) for kept in outside)
        whole = values.flatten(0, 1).T @ values.flatten(0, 1)
        variances, directions = torch.linalg.eigh((whole / values[..., 0].numel()).double())
        rank = min(MOST_DIRECTIONS, values[..., 0].numel())
        self.variances = variances.flip(0)[:rank].float().clamp(min=0)
        self.directions = directions.flip(1)[:, :rank].float()
        covariances = (
            (whole - rows.T @ rows) / (len(values) * kept.sum()) - mean.outer(mean)
            for rows, kept, mean in zip(held, outside, self.means, strict=True)
        )
        self.covariances = torch.stack(
            [self.directions.T @ c @ self.directions for c in covariances]
        )

    def solve(self, factors: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Weights, (fit, feature, K - 1), and intercepts, from Cholesky factors and targets."""
        levels = self.shares @ targets
        weighted = (self.shares[..., None] * (targets - levels[:, None])).transpose(0, 1)
        moments = (self.view_means.T @ weighted.flatten(1)).unflatten(1, levels.shape)
        rotated = self.directions.T @ moments.transpose(0, 1)
        weights = self.directions @ torch.cholesky_solve(rotated, factors)
        return weights, levels - (self.means[:, None] @ weights)[:, 0]

    def held_out(self, values: Tensor, weights: Tensor, intercepts: Tensor) -> Tensor:
        """(tile, K - 1): each tile's score under the fit that left its fold out."""
        every = (values @ weights.transpose(0, 1).flatten(1)).unflatten(1, intercepts.shape)
        return (every + intercepts)[torch.arange(len(values)), self.fold]

    def targets(self, classes: int, scores: Tensor | None, known: np.ndarray) -> Tensor:
        """(tile, K - 1): the probability of each class, less that of the normal one."""
        labels = self.labels[self.slide]
        positive = (labels > 0).astype(np.float32)
        for label in np.unique(labels[labels > 0]) if scores is not None else ():
            column, mixed = np.asarray(scores)[:, label - 1], labels == label
            positive[mixed] = posterior(column[mixed], column[labels == 0], self.slide[mixed])
        labels = np.where(known > 0, known, labels)
        positive = np.where(known == UNKNOWN, positive, known > 0)
        classed = np.eye(classes, dtype=np.float32)[labels, 1:] * positive[:, None]
        return torch.from_numpy(classed - (1 - positive[:, None]))

    def pooled(self, scores: Tensor) -> np.ndarray:
        """(slide, K): as the aggregator pools them before it is trained."""
        bags = torch.nn.utils.rnn.pad_sequence(list(scores.split(self.counts)), batch_first=True)
        mask = torch.arange(bags.shape[1]) < torch.tensor(self.counts)[:, None]
        return F.pad(top_means(bags, mask).mean(1), (1, 0)).double().numpy()


@torch.no_grad()
def fit_probe(
    slides: Sequence[Tensor],
    labels: np.ndarray,
    folds: np.ndarray,
    classes: int,
    known: np.ndarray,
    prior: Tensor | None = None,
) -> Probe:
    """From each slide's features, (view, tile, feature), label and fold, and each tile's own.

    The directions of a `prior`, (feature, direction), are hardly penalised.
    """
    tiles = _Tiles(slides, labels, folds)
    ridge = torch.eye(len(tiles.variances))
    if prior is not None:
        known = torch.linalg.qr(tiles.directions.T @ (prior / tiles.scale[:, None])).Q
        ridge -= (1 - 1 / len(prior)) * known @ known.T
    fits = []
    for penalty in PENALTIES:
        factors, scores = torch.linalg.cholesky(tiles.covariances + penalty * ridge), None
        for number in range(1 + ROUNDS * (max(tiles.counts) > 1 and penalty >= REFINED_FROM)):
            weights, intercepts = tiles.solve(factors, tiles.targets(classes, scores, known))
            scores = tiles.held_out(tiles.view_means, weights, intercepts)
            if number in (0, ROUNDS):
                pooled = tiles.pooled(tiles.held_out(tiles.values[0], weights, intercepts))
                spread = pooled[:, 1:].std() + 1e-9
                scaled = (part / spread for part in (weights, intercepts, pooled))
                fits.append(_Fit(*_smooth_auc(pooled, labels), *scaled))
    best = max(fits, key=lambda fit: fit.auc)
    good = [fit for fit in fits if fit.auc >= best.auc - best.error]
    weights = torch.stack([fit.weights for fit in good]).mean(0)
    intercepts = torch.stack([fit.intercepts for fit in good]).mean(0)
    pooled = np.mean([fit.pooled for fit in good], axis=0)

    (slope,), biases = fit_scaling(pooled[None], labels, least=0.01)
    components = tiles.directions * COMPONENT_SCALE / (tiles.variances + 1).sqrt()
    components = F.pad(components, (0, COMPONENTS - components.shape[1]))
    gain = float(slope)
    projections = torch.cat([gain * weights, components.expand(len(weights), -1, -1)], dim=2)
    projections *= tiles.scale[:, None]
    offsets = F.pad(gain * intercepts + torch.tensor(biases[1:]).float(), (0, COMPONENTS))
    return Probe(projections, offsets - tiles.centre @ projections)


def _smooth_auc(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The mean over pairs of classes, and DeLong's standard error.

    Unlike the AUC, it still ranks fits that separate the classes.
    """
    areas, variances = [], []
    for first, second in combinations(np.unique(labels), 2):
        margins = scores[:, second] - scores[:, first]
        gaps = margins[labels == second, None] - margins[labels == first]
        wins = np.tanh(gaps / (2 * AUC_SOFTNESS * margins.std() + 1e-12))
        areas.append(wins.mean())
        variances.append(sum(wins.mean(1 - axis).var() / wins.shape[axis] for axis in (0, 1)))
    return float(np.mean(areas)), float(np.sqrt(np.sum(variances)) / len(areas))
