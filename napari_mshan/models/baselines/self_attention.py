"""What the transformer baselines share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class SelfAttention(nn.Module):
    """Multi-head attention after a layer normalisation, with a residual connection."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, inner = heads, width // heads * heads
        self.norm, self.project = nn.LayerNorm(width), nn.Linear(width, 3 * inner)
        self.merge = nn.Linear(inner, width)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + self.attend(*self.split(self.norm(tokens)))

    def split(self, tokens: Tensor) -> Tensor:
        """(B, N, D) to the queries, keys and values, (3, B, head, N, D / heads)."""
        return self.project(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        attended = F.scaled_dot_product_attention(query, key, value, mask)
        return self.merge(attended.transpose(1, 2).flatten(2))


def without_padding(logits: Callable[[Tensor], Tensor], bags: Tensor, mask: Tensor) -> Tensor:
    """A bag's square layout depends on its size, so padded bags go one at a time."""
    if mask.all():
        return logits(bags)
    return torch.cat([logits(bag[real][None]) for bag, real in zip(bags, mask, strict=True)])
