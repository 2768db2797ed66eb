"""Padded bags of instances.

Class 0 is the normal class. Shapes in this package use B for bags, F for fields, T for a field's
tiles, N for a bag's instances, D for an embedding's width and K for classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Instances(NamedTuple):
    """Those of fields of any sizes, (F, instance, D), and which are not padding, (F, instance)."""

    values: Tensor
    mask: Tensor

    @classmethod
    def padded(cls, stacks: Sequence[Tensor]) -> Instances:
        most = max(stack.shape[1] for stack in stacks)
        values = torch.cat([F.pad(stack, (0, 0, 0, most - stack.shape[1])) for stack in stacks])
        counts = torch.tensor([stack.shape[1] for stack in stacks for _ in range(len(stack))])
        return cls(values, (torch.arange(most) < counts[:, None]).to(values.device))


@dataclass(frozen=True)
class Batch:
    """Training tiles, stacked by shape, and the bag that each belongs to."""

    stacks: list[Tensor]
    """Each (tile, y, x, component)."""
    progress: float
    """The share of training done."""
    slots: Tensor
    """(B, tile): positions among the stacks' tiles, or -1 for padding."""
    labels: Tensor
    """(B,)."""
    weights: Tensor
    """(B,): class weights."""
    targets: Tensor
    """(B, tile, K - 1): each tile's known label, or else its pseudo-label."""
    masks: Sequence[Tensor] = ()
    """For the phase of outlines, (tile, y, x) for each stack: the pixels' classes, or -1."""
    chunk: int | None = None
    """The most tiles whose activations fit in memory, if the batch has more."""
