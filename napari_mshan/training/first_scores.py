"""A linear guess at which tiles of a cohort of pictures are positive, from slide labels alone.

Where one tile in ten is positive, a network that starts from its slides' labels learns mostly
noise, and then confirms it. A ridge regression on fixed features cannot learn tiles by heart.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_mshan.evaluation.significance import chance_p
from napari_mshan.models.pseudo_labels import posterior
from napari_mshan.models.tile_scan import local_contrast
from napari_mshan.training.batches import TrainingSet

FITTED_TILES, PATCH_TILES, PATCHES = 16_000, 400, 20_000
FILTERS, KERNEL = 192, 5
FOLDS, ROUNDS, RIDGE = 10, 4, 0.1
SIGNIFICANCE = 0.01


class Textons:
    """Fixed features of a tile: its colour, its contrast, and its likeness to random patches."""

    def __init__(self, tiles: list[Tensor], upright: bool, rng: np.random.Generator) -> None:
        self.upright = upright
        patches = torch.cat(
            [F.unfold(_padded(t), KERNEL, stride=KERNEL).mT.flatten(0, 1) for t in tiles]
        )
        patches = patches[rng.integers(len(patches), size=PATCHES)]
        patches = patches - patches.mean(1, True)
        patches = patches / (patches.var(1, keepdim=True) + 0.1).sqrt()
        variances, directions = torch.linalg.eigh(patches.T.cov())
        whitening = directions * (variances + 0.05).rsqrt() @ directions.T
        filters = F.normalize((patches - patches.mean(0))[:FILTERS] @ whitening) @ whitening
        self.filters = (filters - filters.mean(1, True)).view(FILTERS, -1, KERNEL, KERNEL)

    def __call__(self, tiles: Tensor) -> Tensor:
        """(N, colour, y, x) to (N, feature), the `likenesses` last. Tissue is pooled whole."""
        cells, likeness = (3, 1) if self.upright else (1, 1), self._likeness(tiles)
        if self.upright:
            likeness = likeness + self._likeness(tiles.flip(3))
        plain = [
            part.flatten(1)
            for maps in (tiles, local_contrast(tiles))
            for part in (F.adaptive_avg_pool2d(maps, cells), maps.std((2, 3), correction=0))
        ]
        return torch.cat([*plain, (likeness + 0.01).sqrt()], dim=1)

    @property
    def likenesses(self) -> int:
        return FILTERS * (9 if self.upright else 1)

    def _likeness(self, tiles: Tensor) -> Tensor:
        tiles, stride = _padded(tiles), 1 if self.upright and tiles.shape[2] <= 64 else 2
        mean, squares = (F.avg_pool2d(t.mean(1, True), KERNEL, stride) for t in (tiles, tiles**2))
        maps = F.conv2d(tiles, self.filters, stride=stride).div_((squares - mean**2 + 0.1).sqrt())
        return F.adaptive_avg_pool2d(
            maps.abs_().sub_(0.5).relu_(), 3 if self.upright else 1
        ).flatten(1)


@torch.no_grad()
def first_scores(data: TrainingSet, seed: int) -> Tensor | None:
    """(piece, K - 1), each from other slides' labels; or None if those tell nothing."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(data.slide_of))
    fitted, rest = np.sort(order[:FITTED_TILES]), np.sort(order[FITTED_TILES:])
    textons = Textons([t for _, t in data.plain(order[:PATCH_TILES])], data.augmenter.upright, rng)
    numbers, parts = zip(*((own, textons(tiles)) for own, tiles in data.plain(fitted)), strict=True)
    fitted, features = np.concatenate(numbers), torch.cat(parts)

    centre, scale = features.mean(0), 1 / (features.std(0) + 1e-4)
    plain = features.shape[1] - textons.likenesses
    scale[:plain] *= (textons.likenesses / plain) ** 0.5  # both kinds then weigh the same
    features = (features - centre) * scale
    covariance = (features.T @ features / len(features)).double()
    inverse = torch.linalg.inv(
        covariance + RIDGE * covariance.diag().mean() * torch.eye(len(scale))
    )
    folds = np.argsort(np.argsort(data.labels, kind="stable")) % FOLDS
    slides = data.slide_of[fitted]
    found = [
        _class_weights(features, inverse.float(), slides, data.labels, label, folds)
        for label in range(1, data.scores.shape[1] + 1)
    ]
    if not any(convincing for _, convincing in found):
        return None
    weights, scores = torch.stack([own for own, _ in found], dim=2), torch.empty_like(data.scores)

    def score(pieces: np.ndarray, standardised: Tensor) -> None:
        every_fold = torch.einsum("nd,fdk->nfk", standardised, weights)
        scores[pieces] = every_fold[np.arange(len(pieces)), folds[data.slide_of[pieces]]]

    score(fitted, features)
    for pieces, tiles in data.plain(rest):
        score(pieces, (textons(tiles) - centre) * scale)
    return scores


def _class_weights(
    features: Tensor,
    inverse: Tensor,
    slides: np.ndarray,
    labels: np.ndarray,
    label: int,
    folds: np.ndarray,
) -> tuple[Tensor, bool]:
    """(fold, feature), fitted without each fold; and whether the first round beat chance.

    The targets start as the slides' labels, and then become the last round's posterior.
    """
    mine, normal = labels[slides] == label, labels[slides] == 0
    others = torch.from_numpy(folds[slides] != np.arange(FOLDS)[:, None]) & torch.from_numpy(
        mine | normal
    )
    targets, convincing = mine.astype(np.float32), []
    for _ in range(ROUNDS):
        weights = (
            others * torch.from_numpy(targets - targets[mine | normal].mean()) @ features @ inverse
        )
        scores = (features @ weights.T).numpy()[np.arange(len(slides)), folds[slides]]
        means = np.bincount(slides, scores, len(labels)) / np.bincount(
            slides, None, len(labels)
        ).clip(1)
        pair = np.isin(labels, (0, label))
        p = chance_p(labels[pair] == label, means[pair], np.flatnonzero(pair))
        convincing.append(p < SIGNIFICANCE)
        targets[mine] = posterior(scores[mine], scores[normal], slides[mine])
    return weights, convincing[0]


def _padded(tiles: Tensor) -> Tensor:
    """To at least one kernel's size."""
    short = [max(0, KERNEL - side) for side in tiles.shape[2:]]
    return F.pad(tiles, (0, short[1], 0, short[0]), mode="replicate") if any(short) else tiles
