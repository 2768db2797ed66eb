"""A ridge regression on texton features, which scores picture tiles from slide labels alone.

Where one tile in ten is positive, a network that starts from its slides' labels learns mostly
noise, and then confirms it. A ridge regression on fixed features cannot memorise tiles.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_mshan.evaluation.significance import mann_whitney_p
from napari_mshan.io.outlines import UNKNOWN
from napari_mshan.models.contrast import local_contrast
from napari_mshan.models.pseudo_labels import posterior
from napari_mshan.training.batches import TrainingSet

FITTED_TILES, PATCH_TILES, PATCHES = 16_000, 400, 20_000
FILTERS, KERNEL = 192, 5
FOLDS, ROUNDS, RIDGE = 10, 4, 0.1
SIGNIFICANCE = 0.01


class Textons:
    """Fixed features of a tile: its colour, its contrast, and its responses to random patches."""

    def __init__(self, tiles: list[Tensor], upright: bool, rng: np.random.Generator) -> None:
        self.upright = upright
        patches = torch.cat(
            [F.unfold(_padded(t), KERNEL, stride=KERNEL).mT.flatten(0, 1) for t in tiles]
        )
        patches = patches[torch.from_numpy(rng.integers(len(patches), size=PATCHES))]
        patches = patches - patches.mean(1, True)
        patches = patches / (patches.var(1, keepdim=True) + 0.1).sqrt()
        variances, directions = torch.linalg.eigh(patches.T.cov())
        whitening = directions * (variances + 0.05).rsqrt() @ directions.T
        filters = F.normalize((patches - patches.mean(0))[:FILTERS] @ whitening) @ whitening
        self.filters = (filters - filters.mean(1, True)).view(FILTERS, -1, KERNEL, KERNEL)

    def __call__(self, tiles: Tensor) -> Tensor:
        """(N, colour, y, x) to (N, feature), the `responses` last. Tissue is pooled whole."""
        cells, responses = (3, 1) if self.upright else (1, 1), self._responses(tiles)
        if self.upright:
            responses = responses + self._responses(tiles.flip(3))
        plain = [
            part.flatten(1)
            for maps in (tiles, local_contrast(tiles))
            for part in (F.adaptive_avg_pool2d(maps, cells), maps.std((2, 3), correction=0))
        ]
        return torch.cat([*plain, (responses + 0.01).sqrt()], dim=1)

    @property
    def responses(self) -> int:
        return FILTERS * (9 if self.upright else 1)

    def _responses(self, tiles: Tensor) -> Tensor:
        tiles, stride = _padded(tiles), 1 if self.upright and tiles.shape[2] <= 64 else 2
        mean, squares = (F.avg_pool2d(t.mean(1, True), KERNEL, stride) for t in (tiles, tiles**2))
        maps = F.conv2d(tiles, self.filters, stride=stride).div_((squares - mean**2 + 0.1).sqrt())
        return F.adaptive_avg_pool2d(
            maps.abs_().sub_(0.5).relu_(), 3 if self.upright else 1
        ).flatten(1)


def ridge_scores(data: TrainingSet, seed: int) -> Tensor | None:
    """(tile, K - 1), each from other slides' labels; or None if those tell nothing."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(data.tiles.usable)
    fitted, rest = np.sort(order[:FITTED_TILES]), np.sort(order[FITTED_TILES:])
    textons = Textons(
        [t for _, t in data.unaugmented(order[:PATCH_TILES])], data.augmenter.upright, rng
    )
    numbers, parts = zip(
        *((members, textons(tiles)) for members, tiles in data.unaugmented(fitted)), strict=True
    )
    fitted, features = np.concatenate(numbers), torch.cat(parts)

    centre, scale = features.mean(0), 1 / (features.std(0) + 1e-4)
    plain = features.shape[1] - textons.responses
    scale[:plain] *= (textons.responses / plain) ** 0.5  # both kinds then weigh the same
    features = (features - centre) * scale
    covariance = (features.T @ features / len(features)).double()
    inverse = torch.linalg.inv(
        covariance + RIDGE * covariance.diag().mean() * torch.eye(len(scale))
    )
    folds = np.argsort(np.argsort(data.labels, kind="stable")) % FOLDS
    slides, known = data.tiles.slide[fitted], data.tiles.known_label[fitted]
    encoded = [
        _class_weights(features, inverse.float(), slides, data.labels, known, label, folds)
        for label in range(1, data.tiles.scores.shape[1] + 1)
    ]
    if not any(significant for _, significant in encoded):
        return None
    weights, scores = (
        torch.stack([members for members, _ in encoded], dim=2),
        torch.zeros_like(data.tiles.scores),
    )

    def score(rows: np.ndarray, standardised: Tensor) -> None:
        every_fold = torch.einsum("nd,fdk->nfk", standardised, weights)
        scores[rows] = every_fold[torch.arange(len(rows)), folds[data.tiles.slide[rows]]]

    score(fitted, features)
    for rows, tiles in data.unaugmented(rest):
        score(rows, (textons(tiles) - centre) * scale)
    return scores


def _class_weights(
    features: Tensor,
    inverse: Tensor,
    slides: np.ndarray,
    labels: np.ndarray,
    known: np.ndarray,
    label: int,
    folds: np.ndarray,
) -> tuple[Tensor, bool]:
    """(fold, feature), fitted without each fold; and whether the first round beat chance.

    The targets start as the slides' labels, and then become the last round's posterior. A tile's
    `known` label overrules both.
    """
    in_class, normal = labels[slides] == label, labels[slides] == 0
    others = torch.from_numpy(folds[slides] != np.arange(FOLDS)[:, None]) & torch.from_numpy(
        in_class | normal
    )
    targets, significant = in_class.astype(np.float32), []
    for _ in range(ROUNDS):
        targets = np.where(known == UNKNOWN, targets, known == label)
        weights = (
            others
            * torch.from_numpy(targets - targets[in_class | normal].mean())
            @ features
            @ inverse
        )
        scores = (features @ weights.T).numpy()[np.arange(len(slides)), folds[slides]]
        means = np.bincount(slides, scores, len(labels)) / np.bincount(
            slides, None, len(labels)
        ).clip(1)
        pair = np.isin(labels, (0, label))
        p = mann_whitney_p(labels[pair] == label, means[pair], np.flatnonzero(pair))
        significant.append(p < SIGNIFICANCE)
        targets[in_class] = posterior(scores[in_class], scores[normal], slides[in_class])
    return weights, significant[0]


def _padded(tiles: Tensor) -> Tensor:
    """To at least one kernel's size."""
    short = [max(0, KERNEL - side) for side in tiles.shape[2:]]
    return F.pad(tiles, (0, short[1], 0, short[0]), mode="replicate") if any(short) else tiles
