"""ABMIL (Ilse, Tomczak and Welling, 2018): a mean of the embeddings, weighted by attention."""

from typing import cast

import torch
from torch import Tensor, nn

from napari_mshan.models.aggregator import Aggregator, Features, Output
from napari_mshan.models.baselines.initialisation import LIMIT, carry, read_out
from napari_mshan.settings.components import AttentionSettings


class ABMIL(Aggregator):
    def __init__(self, settings: AttentionSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        width = features.width
        self.score = nn.Sequential(
            nn.Linear(width, width // 2), nn.Tanh(), nn.Linear(width // 2, 1)
        )
        self.head = nn.Linear(width, classes)
        self.gate = nn.Linear(width, width // 2) if settings.gated else None

    def attention_scores(self, embeddings: Tensor) -> Tensor:
        hidden, activation, score = self.score
        content = activation(hidden(embeddings))
        return score(content * self.gate(embeddings).sigmoid() if self.gate else content)[..., 0]

    def pooled(self, bags: Tensor, mask: Tensor) -> Tensor:
        """The bags' embeddings, (B, D)."""
        return (self.pooling_weights(bags, mask)[..., None] * bags).sum(1)

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        return Output(self.head(self.pooled(bags, mask)), {})

    @torch.no_grad()
    def start_from_logits(self) -> None:
        count = self.head.out_features - 1
        carry(cast(nn.Linear, self.score[0]), count, 1 / LIMIT)
        if self.gate:
            carry(self.gate, count, 0)
        self.score.get_parameter("2.weight")[:, :count] = LIMIT * (2 if self.gate else 1)
        read_out(self.head)
