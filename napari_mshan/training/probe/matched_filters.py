"""Matched filters on spectra and on local contrast, each scored by a slide's best window."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy import linalg
from torch import Tensor
from torch.nn import functional as F

from napari_mshan.evaluation.metrics import auc
from napari_mshan.models.contrast import CELL, CONTRAST_CHANNELS, local_contrast, local_means
from napari_mshan.models.probe import FilterBank, MatchedFilter
from napari_mshan.spectra.basis import Basis
from napari_mshan.training.batches import TrainingSet

MOST_SLIDES, KEPT_WINDOWS = 200, 96
SEPARATING_AUC = 0.8
DIFFUSE_HANDICAP = {"spectrum": 1.15, "texture": 0.9}
"""A whole-slide mean must beat every window by this factor.

It would miss a small nest of another spectrum. But a texture that it sees nearly as well as the
best window does is everywhere, and that window has only fitted the training slides' noise.
"""
SPECTRAL_SIDES, TEXTURE_SIDES = (2, 4), (4, 8, 16)
"""Window sides to try, in cells."""


class WindowSearch(NamedTuple):
    """Windows of one size: the normal ones' centre and whitening, and each class's filters."""

    centre: Tensor
    whitening: Tensor
    filters: list[tuple[int, MatchedFilter]]


def fit_filters(data: TrainingSet, basis: Basis) -> FilterBank:
    slides = _balanced(data.labels, MOST_SLIDES)
    labels = data.labels[slides]

    def pixels(place: int) -> Iterator[Tensor]:
        for field in data.cache.fields(data.indices[slides[place]]):
            yield torch.from_numpy(field.astype(np.float32))[None].permute(0, 3, 1, 2)

    def outlined(place: int) -> list[Tensor]:
        """For each field, the share of each cell that is outlined as the slide's class."""
        masks = [mask == labels[place] for mask in data.masks[slides[place]] or []]
        if not (labels[place] and any(mask.any() for mask in masks)):
            return []
        return [local_means(torch.from_numpy(mask).float()[None, None], CELL) for mask in masks]

    side = int(
        np.median(
            [min(shape) for slide in slides for shape in data.cache.shapes(data.indices[slide])]
        )
    )
    directions = _main_directions((next(pixels(place)) for place in range(len(slides))), basis)
    lamp = torch.from_numpy(data.augmenter.lamp)
    spectral = _searches(
        lambda p: [local_means(f, CELL) for f in pixels(p)],
        outlined,
        labels,
        SPECTRAL_SIDES,
        lamp.T @ lamp,
        "spectrum",
    )
    sides = [s for s in TEXTURE_SIDES if s * CELL <= 1.25 * side] or [TEXTURE_SIDES[0]]
    kernels = directions[:CONTRAST_CHANNELS, :, None, None]
    texture = _searches(
        lambda p: [local_contrast(F.conv2d(f, kernels)) for f in pixels(p)],
        outlined,
        labels,
        sides,
        0,
        "texture",
    )
    candidates = [pair for search in (*spectral, *texture) for pair in search.filters]
    filters = dict(sorted(candidates, key=lambda pair: pair[1].separation))
    return FilterBank(
        side, directions, texture[0].centre.float(), texture[0].whitening.float(), filters
    )


def filter_scores(data: TrainingSet, filters: dict[int, MatchedFilter]) -> Tensor | None:
    """(tile, K - 1): each tile's best window, if every class has a spectral filter."""
    spectral_filters = [best for _, best in sorted(filters.items()) if best.kind == "spectrum"]
    if len(spectral_filters) < data.tiles.scores.shape[1]:
        return None
    scores = torch.zeros_like(data.tiles.scores)
    for rows, tiles in data.unaugmented(data.tiles.usable):
        for column, best in enumerate(spectral_filters):
            maps = F.conv2d(tiles, best.weights[None, :, None, None])
            window = [min(side, CELL * (best.window or side)) for side in maps.shape[2:]]
            scores[rows, column] = F.avg_pool2d(maps, window, stride=1).amax((1, 2, 3))
    return scores


def _balanced(labels: np.ndarray, most: int) -> np.ndarray:
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return np.concatenate([group[:: -(-len(group) * len(groups) // most)] for group in groups])


def _main_directions(fields: Iterator[Tensor], basis: Basis) -> Tensor:
    """Directions of unit variance within a field, in order of their ratio to the sensor's noise."""
    within = np.mean(
        [field[0].flatten(1).double().cov(correction=0).numpy() for field in fields], axis=0
    )
    noise, identity = basis.projection * basis.noise[:, None], np.eye(basis.projection.shape[1])
    within = within + 1e-6 * identity
    directions = linalg.eigh(within, noise.T @ noise + 1e-6 * identity)[1][:, ::-1]
    spreads = np.sqrt(np.einsum("cd,ce,ed->d", directions, within + 1e-2 * identity, directions))
    return torch.tensor((directions / spreads).T.copy(), dtype=torch.float32)


def _searches(
    cells: Callable[[int], list[Tensor]],
    outlined: Callable[[int], list[Tensor]],
    labels: np.ndarray,
    sides: tuple[int, ...] | list[int],
    drift: Tensor | float,
    kind: Literal["spectrum", "texture"],
) -> list[WindowSearch]:
    """One search for each window side. `cells` gives a slide's fields, each (1, feature, y, x)."""

    def windows(fields: list[Tensor]) -> list[Tensor]:
        pooled = (
            [F.avg_pool2d(f, [min(side, n) for n in f.shape[2:]], side // 2) for f in fields]
            for side in sides
        )
        return [
            torch.cat([f[0].flatten(1).T for f in slide_fields]).double() for slide_fields in pooled
        ]

    normal = [
        [(w.mean(0), w.T @ w / len(w)) for w in windows(cells(place))]
        for place in np.flatnonzero(labels == 0).tolist()
    ]
    frames = []
    for moments in zip(*normal, strict=True):
        centre, products = (torch.stack(part).mean(0) for part in zip(*moments, strict=True))
        covariance = products - torch.outer(centre, centre) + drift + 1e-4 * torch.eye(len(centre))
        frames.append((centre, torch.linalg.cholesky(covariance).inverse().T))
    unusual = []
    for place in range(len(labels)):
        shares = windows(masks) if (masks := outlined(place)) else [None] * len(sides)
        parts = zip(windows(cells(place)), frames, shares, strict=True)
        unusual.append([_most_unusual((w - c) @ white, share) for w, (c, white), share in parts])
    searches = []
    for side, (centre, whitening), side_peaks in zip(
        sides, frames, zip(*unusual, strict=True), strict=True
    ):
        filters = []
        for label in np.unique(labels[labels > 0]).tolist():
            pair = np.isin(labels, (0, label))
            positive, pair_peaks = labels[pair] == label, np.stack(side_peaks)[pair]
            for reach, candidates, handicap in (
                (side, pair_peaks, 1),
                (None, pair_peaks[:, -1:], DIFFUSE_HANDICAP[kind]),
            ):
                direction, peaks, separation = _matched_filter(candidates, positive)
                if auc(positive, peaks) >= SEPARATING_AUC:
                    weights = (whitening @ torch.from_numpy(direction)).float()
                    means = peaks[~positive].mean(), peaks[positive].mean()
                    filters.append(
                        (
                            label,
                            MatchedFilter(
                                kind, reach, weights, centre.float(), *means, separation / handicap
                            ),
                        )
                    )
        searches.append(WindowSearch(centre, whitening, filters))
    return searches


def _most_unusual(white: Tensor, outlined: Tensor | None) -> np.ndarray:
    """The longest whitened windows, the two extremes along each axis, and the slide's mean.

    Given each window's `outlined` share, only those inside count, and their mean comes first.
    """
    mean = white.mean(0, True)
    if outlined is not None:
        white = white[outlined[:, 0] >= outlined.max() / 2]
    longest = np.resize(
        white.norm(dim=1).topk(min(KEPT_WINDOWS, len(white))).indices.numpy(), KEPT_WINDOWS
    )
    chosen = white[np.r_[longest, white.argmax(0), white.argmin(0)].tolist()]
    if outlined is not None:
        chosen[0] = white.mean(0)
    return torch.cat([chosen, mean]).numpy()


def _matched_filter(
    windows: np.ndarray, positive: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The direction that best separates the slides' peaks; those peaks; and their separation.

    `windows` is (slide, window, axis). Searches start from each positive slide's most unusual
    window and from the classes' mean difference. Each alternates between picking every slide's best
    window and moving towards those of the positive slides.
    """
    means = windows[:, -1]
    directions = np.vstack(
        [windows[positive, 0], means[positive].mean(axis=0) - means[~positive].mean(axis=0)]
    )
    best_so_far = (directions[0], np.zeros(len(windows)), -np.inf)
    for _ in range(8):
        directions = directions / (np.linalg.norm(directions, axis=1, keepdims=True) + 1e-12)
        responses = windows @ directions.T
        peaks = responses.max(axis=1)
        spread = peaks[positive].std(axis=0) + peaks[~positive].std(axis=0) + 0.1
        gaps = (peaks[positive].mean(axis=0) - peaks[~positive].mean(axis=0)) / spread
        if gaps.max() > best_so_far[2]:
            best_so_far = (directions[gaps.argmax()], peaks[:, gaps.argmax()], float(gaps.max()))
        best = np.take_along_axis(windows, responses.argmax(axis=1)[..., None], axis=1)
        directions = directions + best[positive].mean(axis=0) - best[~positive].mean(axis=0)
    return best_so_far
