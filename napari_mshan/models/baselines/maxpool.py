"""Max pooling: the element-wise maximum of a bag's embeddings, then a linear layer."""

import torch
from torch import Tensor, nn

from napari_mshan.models.aggregator import Aggregator, Features, Output
from napari_mshan.models.baselines.initialisation import read_out
from napari_mshan.settings.components import AggregatorSettings


class MaxPool(Aggregator):
    def __init__(self, settings: AggregatorSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        self.head = nn.Linear(features.width, classes)

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        return Output(self.head(bags.masked_fill(~mask[..., None], -torch.inf).amax(1)), {})

    def start_from_logits(self) -> None:
        read_out(self.head)
