"""Passing a linear probe's tile logits, the first K - 1 features, through an aggregator's layers.

A few steps cannot teach an aggregator to find a few tiles among many.
"""

import torch
from torch import nn

LIMIT = 8.0
"""Logits are shifted by this to pass a ReLU, and divided by it to pass a tanh."""


@torch.no_grad()
def carry(layer: nn.Linear, count: int, gain: float = 1, shift: float = 0) -> None:
    """The first `count` outputs become `gain * input + shift`."""
    layer.weight[:count] = gain * torch.eye(count, layer.in_features)
    layer.bias[:count] = shift


@torch.no_grad()
def read_out(head: nn.Linear, shift: float = 0) -> None:
    """The normal class's logit becomes 0, and the others' the first inputs plus `shift`."""
    head.weight[0], head.weight[1:] = 0, torch.eye(head.out_features - 1, head.in_features)
    head.bias[0], head.bias[1:] = 0, shift
