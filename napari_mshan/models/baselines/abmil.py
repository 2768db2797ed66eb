"""ABMIL (Ilse, Tomczak and Welling, 2018): a mean of the embeddings, weighted by attention."""

import torch
from torch import Tensor, nn

from napari_mshan.models.aggregator import Aggregator, Features, Output
from napari_mshan.settings.components import AggregatorSettings

SATURATION = 8.0
"""Attention starts as a tile's logit, which the tanh limits to this."""


class ABMIL(Aggregator):
    def __init__(self, settings: AggregatorSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        width = features.width
        self.score = nn.Sequential(
            nn.Linear(width, width // 2), nn.Tanh(), nn.Linear(width // 2, 1)
        )
        self.head = nn.Linear(width, classes)

    def attention_scores(self, embeddings: Tensor) -> Tensor:
        return self.score(embeddings)[..., 0]

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        weights = self.attention_scores(bags).masked_fill(~mask, -torch.inf).softmax(1)
        return Output(self.head((weights[..., None] * bags).sum(1)), {})

    @torch.no_grad()
    def start_from_logits(self) -> None:
        """A few steps cannot teach attention to find a few tiles among many."""
        first, last = self.score.get_parameter("0.weight"), self.score.get_parameter("2.weight")
        diseases = torch.eye(len(self.head.weight) - 1, self.head.in_features)
        first[: len(diseases)], last[:, : len(diseases)] = diseases / SATURATION, SATURATION
        self.head.weight[0], self.head.weight[1:] = 0, diseases
