"""MS-HAN for a frozen encoder's tiles, regularised for cohorts of a few dozen patients."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.models.aggregator import Aggregator, Features, Output
from napari_mshan.models.bags import Batch
from napari_mshan.models.mshan import MSHAN
from napari_mshan.settings.components import WindowedMSHANSettings

TOP_TILES = (1, 4, 16)


def top_means(scores: Tensor, mask: Tensor) -> Tensor:
    """(B, N, C) to (B, size, C): the mean of a bag's few best scores, and of all of them.

    The best tile finds a small nest, and the mean finds a faint change everywhere.
    """
    count, mask = mask.sum(1)[:, None, None], mask[..., None]
    best = scores.masked_fill(~mask, -torch.inf).topk(min(TOP_TILES[-1], scores.shape[1]), 1).values
    best = best.masked_fill(best == -torch.inf, 0)
    means = [best[:, :size].sum(1, keepdim=True) / count.clamp(max=size) for size in TOP_TILES]
    return torch.cat([*means, (scores * mask).sum(1, keepdim=True) / count], dim=1)


class PooledMSHAN(Aggregator):
    """A linear scorer chooses MS-HAN's instances, and its pooled scores are the auxiliary head."""

    def __init__(self, settings: WindowedMSHANSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        self.scorer = nn.Linear(features.width, classes - 1)
        self.sizes = nn.Parameter(torch.zeros(len(TOP_TILES) + 1, classes - 1))
        self.head = MSHAN(settings, features, classes)
        self.head.auxiliary = None

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        scores = self.scorer(bags)
        pooled = (self.sizes.softmax(0) * top_means(scores, mask)).sum(1)
        ranks = scores.amax(2).masked_fill(~mask, -torch.inf)
        best = ranks.topk(min(TOP_TILES[-1], bags.shape[1]), 1).indices
        tokens = bags.take_along_dim(best[..., None], 1)
        return self.head(tokens, mask.gather(1, best), F.pad(pooled, (1, 0)))

    def prototype_cosines(self, embeddings: Tensor) -> Tensor | None:
        return self.head.prototype_cosines(embeddings)

    def loss(self, output: Output, batch: Batch) -> Tensor:
        return self.head.loss(output, batch)

    def start_from_logits(self) -> None:
        nn.init.eye_(self.scorer.weight)
        for parameter in (self.scorer.bias, *self.head.main.parameters()):
            nn.init.zeros_(parameter)
