"""Max pooling: the element-wise maximum of a bag's embeddings, then a linear layer."""

import torch
from torch import Tensor, nn

from napari_mshan.models.baselines.encoder import Baseline
from napari_mshan.models.network import Prediction
from napari_mshan.settings import Settings


class MaxPool(Baseline):
    def __init__(self, settings: Settings, components: int, classes: int) -> None:
        super().__init__(settings, components)
        self.head = nn.Linear(settings.embedding, classes)

    def pool(self, bags: Tensor, mask: Tensor) -> Prediction:
        return Prediction(self.head(bags.masked_fill(~mask[..., None], -torch.inf).amax(1)), {})
