"""DSMIL (Li, Li and Eliceiri, 2021): the critical instance, and attention by likeness to it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.models.baselines.encoder import Baseline
from napari_mshan.models.network import Prediction
from napari_mshan.settings import Settings


class DSMIL(Baseline):
    def __init__(self, settings: Settings, components: int, classes: int) -> None:
        super().__init__(settings, components)
        width = settings.embedding
        self.instance = nn.Linear(width, classes - 1)
        self.query = nn.Sequential(nn.Linear(width, width // 2), nn.Tanh())
        self.value = nn.Linear(width, width)
        self.head = nn.Linear((classes - 1) * width, classes - 1)

    def salience(self, embeddings: Tensor) -> Tensor:
        return self.instance(embeddings).amax(-1)

    def pool(self, bags: Tensor, mask: Tensor) -> Prediction:
        """The normal class has no critical instance: its logit is 0."""
        padding, queries = ~mask[..., None], self.query(bags)
        best, critical = self.instance(bags).masked_fill(padding, -torch.inf).max(1)
        likeness = queries @ queries.take_along_dim(critical[..., None], dim=1).mT
        weights = (likeness / queries.shape[2] ** 0.5).masked_fill(padding, -torch.inf).softmax(1)
        pooled = self.head((weights.mT @ self.value(bags)).flatten(1))
        return Prediction(F.pad((best + pooled) / 2, (1, 0)), {})
