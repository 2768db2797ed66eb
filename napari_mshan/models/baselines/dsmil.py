"""DSMIL (Li, Li and Eliceiri, 2021): the critical instance, and attention by similarity to it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.models.aggregator import Aggregator, Features, Output
from napari_mshan.models.bags import Batch
from napari_mshan.models.baselines.initialisation import carry
from napari_mshan.settings.components import AggregatorSettings


class DSMIL(Aggregator):
    def __init__(self, settings: AggregatorSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        width = features.width
        self.instance = nn.Linear(width, classes - 1)
        self.query = nn.Sequential(nn.Linear(width, width // 2), nn.Tanh())
        self.value = nn.Linear(width, width)
        self.head = nn.Linear((classes - 1) * width, classes - 1)

    def attention_scores(self, embeddings: Tensor) -> Tensor:
        return self.instance(embeddings).amax(-1)

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        """The normal class has no critical instance: its logit is 0."""
        padding, queries = ~mask[..., None], self.query(bags)
        best, critical = self.instance(bags).masked_fill(padding, -torch.inf).max(1)
        similarity = queries @ queries.take_along_dim(critical[..., None], dim=1).mT
        weights = (similarity / queries.shape[2] ** 0.5).masked_fill(padding, -torch.inf).softmax(1)
        pooled = self.head((weights.mT @ self.value(bags)).flatten(1))
        streams = {"instance": F.pad(best, (1, 0)), "bag": F.pad(pooled, (1, 0))}
        return Output((streams["instance"] + streams["bag"]) / 2, streams)

    def loss(self, output: Output, batch: Batch) -> Tensor:
        """Each stream learns alone: a loss on their mean lets one undo the other."""
        instance, bag = (self.cross_entropy(logits, batch) for logits in output.extras.values())
        return (instance + bag) / 2

    def start_from_logits(self) -> None:
        """The bag stream starts silent, so the other's logits are doubled."""
        carry(self.instance, self.instance.out_features, 2)
        carry(self.head, self.head.out_features, 0)
