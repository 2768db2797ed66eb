"""An aggregator as a contributor would add one."""

import torch
from torch import nn

from napari_mshan.models.aggregator import Aggregator, Output


class ToyAggregator(Aggregator):
    def __init__(self, settings, features, classes):
        super().__init__(settings, features, classes)
        self.head = nn.Linear(features.width, classes - 1)

    def forward(self, bags, mask):
        logits = self.head(bags).masked_fill(~mask[..., None], -torch.inf).logsumexp(1)
        return Output(nn.functional.pad(logits, (1, 0)), {})
