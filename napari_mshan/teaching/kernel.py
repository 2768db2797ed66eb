"""A kernel ridge regression on pixels' features, with the Nyström approximation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_mshan.models.workers import in_parallel
from napari_mshan.teaching.features import CPU, detail, tolerances

CENTRES, RIDGE = 192, 0.02
EFFECTIVE_PIXELS = 30
"""What each class weighs. The pixels of a stroke are nearly alike, however many there are."""
VARIANCE_FLOOR = 0.05
"""The share of a feature's overall variance that every class is taken to have."""
SURE_MARGIN = 0.6
FLAT, FLAT_TOLERANCE = 1.2, 0.1
"""Glass has the spectrum of the gaps in tissue. Where the logarithm of the detail is this much
below every class's, only this share of the tolerance is allowed."""
BATCH = 4096


class Answers(NamedTuple):
    classes: Tensor
    """Indices, or -1 for a pixel that is unlike every class."""
    uncertainty: Tensor
    """From 0 to 1, where two classes tie."""


@dataclass(frozen=True, eq=False)
class KernelClassifier:
    """The kernel is `2 ** -|scale * features - centre|²`, which is faster than with e."""

    scale: Tensor
    centres: Tensor
    """(centre, feature)."""
    weights: Tensor
    """(centre, class)."""
    means: Tensor
    """(class, scale, component): the spectra at the finer scales, over their `tolerances`."""
    tolerances: Tensor
    least_detail: Tensor

    @classmethod
    def fit(cls, features: Tensor, classes: Tensor, variances: Tensor) -> KernelClassifier:
        """From (pixel, feature), each pixel's class, and the features' variances over the slide."""
        features, counts = features.double(), classes.bincount()
        members = [features[classes == index] for index in range(len(counts))]
        within = torch.stack([pixels.var(0, correction=0) for pixels in members]).mean(0)
        scale = (within + VARIANCE_FLOOR * variances + 1e-6).rsqrt()
        rng, each = np.random.default_rng(0), max(12, CENTRES // len(counts))
        centres = torch.cat(
            [pixels[rng.permutation(len(pixels))[:each].tolist()] for pixels in members]
        )
        width = (2 * (centres * scale).var(0, correction=0).sum()).clamp(min=1)
        scale = scale / (np.log(2) * width).sqrt()
        centres = centres * scale
        kernel = torch.cdist(features * scale, centres).square_().neg_().exp2_()
        weighted = kernel.T * (counts.double().mean().clamp(max=EFFECTIVE_PIXELS) / counts[classes])
        penalty = RIDGE * torch.cdist(centres, centres).square_().neg_().exp2_()
        weights = torch.linalg.solve(
            weighted @ kernel + penalty + 1e-8 * torch.eye(len(centres)),
            weighted @ (F.one_hot(classes).double() - 1 / len(counts)),
        )
        limits = tolerances(within, variances)
        means = _relative(torch.stack([pixels.mean(0) for pixels in members]), limits)
        least = torch.stack([detail(pixels).mean() for pixels in members]).min() - FLAT
        parts = (scale, centres, weights, means, limits, least[None])
        return cls(*(part.float() for part in parts))

    def __call__(self, features: Tensor, workers: int = 1) -> Answers:
        """For (..., feature)."""
        parts = features.flatten(0, -2).split(BATCH)
        batches = in_parallel(self._answers, parts, workers, CPU)
        return Answers(
            *(torch.cat(p).view(features.shape[:-1]) for p in zip(*batches, strict=True))
        )

    @torch.inference_mode()
    def _answers(self, features: Tensor) -> Answers:
        scaled = features * self.scale
        exponents = torch.addmm(-self.centres.square().sum(1), scaled, self.centres.T, alpha=2)
        exponents -= scaled.square_().sum(1, keepdim=True)
        scores = self.weights.T @ exponents.clamp_(min=-80).exp2_().T  # subnormal values are slow
        best, classes = scores.max(0)
        second, rivals = scores.scatter_(0, classes[None], -torch.inf).max(0)
        unlike = self._unlike(features, classes, rivals)
        return Answers(
            classes.masked_fill_(unlike, -1), (1 - (best - second) / SURE_MARGIN).clamp_(0, 1)
        )

    def _unlike(self, features: Tensor, classes: Tensor, rivals: Tensor) -> Tensor:
        """Whether a pixel is far from its class, and from any blend with the next likeliest."""
        own = self.means.index_select(0, classes)
        offsets = _relative(features, self.tolerances).sub_(own)
        allowed = torch.where(detail(features) < self.least_detail, FLAT_TOLERANCE, 1)
        unlike = offsets.abs().flatten(1).amax(1) > allowed
        if len(far := unlike.nonzero()[:, 0]):
            offsets, line = offsets[far], self.means[rivals[far]] - own[far]
            share = (offsets * line).sum(2, True) / (line.square().sum(2, True) + 1e-9)
            unlike[far] = (offsets - share.clamp(0, 1) * line).abs().amax((1, 2)) > allowed[far]
        return unlike


def _relative(features: Tensor, limits: Tensor) -> Tensor:
    return features[:, : limits.numel()].unflatten(1, limits.shape) / limits
