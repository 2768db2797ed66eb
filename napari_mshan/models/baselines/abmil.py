"""ABMIL (Ilse, Tomczak and Welling, 2018): a mean of the embeddings, weighted by attention."""

import torch
from torch import Tensor, nn

from napari_mshan.models.baselines.encoder import Baseline
from napari_mshan.models.network import Prediction
from napari_mshan.settings import Settings


class ABMIL(Baseline):
    def __init__(self, settings: Settings, components: int, classes: int) -> None:
        super().__init__(settings, components)
        width = settings.embedding
        self.score = nn.Sequential(
            nn.Linear(width, width // 2), nn.Tanh(), nn.Linear(width // 2, 1)
        )
        self.head = nn.Linear(width, classes)

    def salience(self, embeddings: Tensor) -> Tensor:
        return self.score(embeddings)[..., 0]

    def pool(self, bags: Tensor, mask: Tensor) -> Prediction:
        weights = self.salience(bags).masked_fill(~mask, -torch.inf).softmax(1)
        return Prediction(self.head((weights[..., None] * bags).sum(1)), {})
