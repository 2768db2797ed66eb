"""IBMIL (Lin et al., 2023): attention pooling, with a backdoor adjustment for a bag's context."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from napari_mshan.models.aggregator import Features
from napari_mshan.models.baselines.abmil import ABMIL
from napari_mshan.models.baselines.two_stages import TwoStages
from napari_mshan.settings.components import AttentionSettings

CONFOUNDERS, JOINT_WIDTH = 8, 128


class Intervention(nn.Module):
    """A linear head on a bag's embedding, joined by the confounders that it attends to."""

    confounders: Tensor

    def __init__(self, pooling: ABMIL) -> None:
        super().__init__()
        width, classes = pooling.head.in_features, pooling.head.out_features
        self.pooling, self.head = pooling, nn.Linear(width, classes, bias=False)
        self.query, self.key = nn.Linear(width, JOINT_WIDTH), nn.Linear(width, JOINT_WIDTH)
        self.register_buffer("confounders", torch.zeros(CONFOUNDERS, width))

    def forward(self, bags: Tensor, mask: Tensor) -> Tensor:
        embeddings = self.pooling.pooled(bags, mask)
        likeness = self.query(embeddings) @ self.key(self.confounders).T / JOINT_WIDTH**0.5
        context = likeness.softmax(1) @ self.confounders / CONFOUNDERS  # under a uniform prior
        return self.pooling.head(embeddings) + self.head(context)


class IBMIL(TwoStages):
    first: ABMIL
    second: Intervention

    def __init__(self, settings: AttentionSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        self.first = ABMIL(settings, features, classes)
        self.second = Intervention(ABMIL(settings, features, classes))

    def second_logits(self, bags: Tensor, mask: Tensor) -> Tensor:
        return self.second(bags, mask)

    def attention_scores(self, embeddings: Tensor) -> Tensor:
        return (self.second.pooling if self.begun else self.first).attention_scores(embeddings)

    def start_second(self, bags: Iterable[tuple[Tensor, Tensor]]) -> None:
        """The confounders are k-means' centres of the training slides' embeddings."""
        from scipy.cluster.vq import kmeans  # slow to import, and only training needs it

        embeddings = torch.cat([self.first.pooled(*bag) for bag in bags]).cpu().numpy()
        centres = kmeans(embeddings, min(CONFOUNDERS, len(embeddings)), rng=0)[0]
        confounders = self.second.confounders
        confounders.copy_(torch.from_numpy(np.resize(centres, confounders.shape)))
        self.second.pooling.load_state_dict(self.first.state_dict())
        self.second.head.weight.zero_()
