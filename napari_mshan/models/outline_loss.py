"""Supervising any network's evidence and attention with outlines."""

import torch
from torch import Tensor
from torch.nn import functional as F

from napari_mshan.models.aggregator import Phase
from napari_mshan.models.bags import Batch
from napari_mshan.models.network import Network


def outline_loss(network: Network, batch: Batch) -> Tensor:
    """Cross-entropy of the evidence, and the squared error of attention, where a class is known."""
    losses, weights = [], []
    for stack, masks in zip(batch.stacks, batch.masks, strict=True):
        attention, evidence = network.aggregator.maps(network.encode(stack))
        one_hot = F.one_hot(masks.long() + 1, evidence.shape[1] + 2)[..., 1:].movedim(3, 1)
        shares = F.avg_pool2d(one_hot.float(), network.encoder.stride, ceil_mode=True)
        known = shares.sum(1)
        targets = shares[:, 1:] / known.clamp(min=1e-6)[:, None]
        errors = F.binary_cross_entropy_with_logits(evidence.float(), targets, reduction="none")
        errors = errors.sum(1) + (attention.float() - targets.sum(1)).square()
        losses.append((errors * known).sum())
        weights.append(known.sum())
    return torch.stack(losses).sum() / torch.stack(weights).sum().clamp(min=1)


OUTLINE_PHASE = Phase("outlines", outline_loss, batch_statistics=False)
