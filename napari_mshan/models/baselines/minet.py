"""MI-Net (Wang et al., 2018): three dense layers on each instance, then max pooling."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from napari_mshan.models.aggregator import Aggregator, Features, Output
from napari_mshan.models.baselines.initialisation import LIMIT, carry, read_out
from napari_mshan.settings.components import AggregatorSettings

WIDTHS = (256, 128, 64)


class MINet(Aggregator):
    def __init__(self, settings: AggregatorSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        self.layers = nn.ModuleList(
            nn.Linear(*sizes) for sizes in pairwise((features.width, *WIDTHS))
        )
        self.head = nn.Linear(WIDTHS[-1], classes)

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        for layer in self.layers:
            bags = layer(bags).relu()
        return Output(self.head(bags.masked_fill(~mask[..., None], -torch.inf).amax(1)), {})

    def start_from_logits(self) -> None:
        for depth, layer in enumerate(self.layers):
            assert isinstance(layer, nn.Linear)
            carry(layer, self.head.out_features - 1, shift=0 if depth else LIMIT)
        read_out(self.head, -LIMIT)
