"""Single-branch CLAM (Lu et al., 2021): gated attention, and a loss on its extreme instances."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.models.aggregator import Aggregator, Features, Output
from napari_mshan.models.bags import Batch
from napari_mshan.models.baselines.initialisation import LIMIT, carry, read_out
from napari_mshan.settings.components import AggregatorSettings

SAMPLED, BAG_SHARE = 8, 0.7


def smooth_svm(logits: Tensor, targets: Tensor) -> Tensor:
    """The smooth top-1 SVM loss with margin and temperature 1, for each row of (..., 2)."""
    truth = F.one_hot(targets, 2)
    return (logits + 1 - truth).logsumexp(-1) - (logits * truth).sum(-1)


class CLAM(Aggregator):
    def __init__(self, settings: AggregatorSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        width = features.width
        self.project = nn.Sequential(nn.Linear(width, width), nn.ReLU())
        self.gated, self.score = nn.Linear(width, width // 2 * 2), nn.Linear(width // 2, 1)
        self.head, self.clusters = nn.Linear(width, classes), nn.Linear(width, 2 * classes)

    def attention_scores(self, embeddings: Tensor) -> Tensor:
        content, gate = self.gated(self.project(embeddings)).chunk(2, dim=-1)
        return self.score(content.tanh() * gate.sigmoid())[..., 0]

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        hidden, scores = (
            self.project(bags),
            self.attention_scores(bags).masked_fill(~mask, -torch.inf),
        )
        extras = {"scores": scores, "clusters": self.clusters(hidden).unflatten(2, (-1, 2))}
        return Output(self.head((scores.softmax(1)[..., None] * hidden).sum(1)), extras)

    @torch.no_grad()
    def start_from_logits(self) -> None:
        count, half = self.head.out_features - 1, self.score.in_features
        carry(cast(nn.Linear, self.project[0]), count, shift=LIMIT)
        carry(self.gated, count, 1 / LIMIT, -1)
        self.gated.weight[half : half + count] = self.gated.bias[half : half + count] = 0
        self.score.weight[:, :count] = 2 * LIMIT
        read_out(self.head, -LIMIT)

    def loss(self, output: Output, batch: Batch) -> Tensor:
        """The bag's own class must tell its most attended tiles from its least attended."""
        scores, clusters = output.extras["scores"], output.extras["clusters"]
        clusters = clusters[torch.arange(len(scores)), :, batch.labels]
        ranks = scores.argsort(dim=1, descending=True).argsort(dim=1)
        size = scores.isfinite().sum(1, keepdim=True)
        sampled = (size // 2).clamp(max=SAMPLED)
        top, bottom = ranks < sampled, (ranks >= size - sampled) & (ranks < size)
        losses = smooth_svm(clusters, top.long()) * (top | bottom)
        instance = (losses.sum(1) / (2 * sampled[:, 0]).clamp(min=1)).mean()
        return BAG_SHARE * self.cross_entropy(output.logits, batch) + (1 - BAG_SHARE) * instance
