"""DSMIL (Li, Li and Eliceiri, 2021): the critical instance, and attention by similarity to it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.models.aggregator import Aggregator, Features, Output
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
        return Output(F.pad((best + pooled) / 2, (1, 0)), {})
