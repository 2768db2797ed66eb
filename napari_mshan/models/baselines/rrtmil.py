"""R²T-MIL (Tang et al., 2024): self-attention within regions and across them, then ABMIL."""

import math

import torch
from torch import Tensor, nn

from napari_mshan.models.aggregator import Aggregator, Features, Output
from napari_mshan.models.baselines.abmil import ABMIL
from napari_mshan.models.baselines.self_attention import SelfAttention, without_padding
from napari_mshan.settings.components import RegionalSettings

REGIONS, POSITION_KERNEL, REPRESENTATIVES = 8, 15, 3
"""Regions a side; the length of EPEG's convolution; the tokens that stand for a region."""


def regions(count: int) -> Tensor:
    """(region, tile): the tiles of a bag laid out as a square. Those past `count` are padding."""
    side = math.isqrt(count - 1) + 1
    across = min(REGIONS, side)
    size = math.ceil(side / across)
    places = torch.arange((across * size) ** 2).view(across, size, across, size)
    places = places.transpose(1, 2).reshape(across**2, size**2)
    return places[places[:, 0] < count]


class WithinRegions(SelfAttention):
    """R-MSA. Its position encoding, EPEG, convolves the attention logits along the queries.

    That equals convolving the queries, which never needs the matrix of logits in memory.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        kernel, padding = (POSITION_KERNEL, 1), (POSITION_KERNEL // 2, 0)
        self.position = nn.Conv2d(heads, heads, kernel, padding=padding, groups=heads, bias=False)

    def forward(self, tokens: Tensor, real: Tensor) -> Tensor:  # type: ignore[override]
        """(B, region, tile, D), and which are not padding, (region, tile)."""
        query, key, value = self.split(self.norm(tokens).flatten(0, 1))
        mask = real.repeat(len(tokens), 1)[:, None, None]
        query = query + self.position(query * mask.mT)
        return tokens + self.attend(query, key, value, mask).view_as(tokens)


class AcrossRegions(SelfAttention):
    """CR-MSA: a few weighted means of each region attend to the other regions', and are spread."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        self.assign = nn.Linear(width, REPRESENTATIVES, bias=False)

    def forward(self, tokens: Tensor, real: Tensor) -> Tensor:  # type: ignore[override]
        normalised, padding = self.norm(tokens), ~real[..., None]
        logits = self.assign(normalised)
        masked = logits.masked_fill(padding, -torch.inf)
        means = (masked.softmax(2).mT @ normalised).transpose(1, 2)
        attended = self.attend(*self.split(means.flatten(0, 1))).view_as(means).transpose(1, 2)
        high = masked.amax(2, keepdim=True)
        low = torch.where(padding, high, logits).amin(2, keepdim=True)
        scaled = ((logits - low) / (high - low + 1e-6)).masked_fill(padding, 0)
        return tokens + (scaled * logits.softmax(3)) @ attended


class RRTMIL(Aggregator):
    def __init__(self, settings: RegionalSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        self.within = WithinRegions(features.width, settings.heads)
        self.across = AcrossRegions(features.width, settings.heads)
        self.pooling = ABMIL(settings, features, classes)

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        return Output(without_padding(self._logits, bags, mask), {})

    def _logits(self, bags: Tensor) -> Tensor:
        count = bags.shape[1]
        places = regions(count).to(bags.device)
        real = places < count
        tokens = self.across(self.within(bags[:, places.clamp(max=count - 1)], real), real)
        return self.pooling(tokens.flatten(1, 2), real.flatten().expand(len(bags), -1)).logits

    def start_from_logits(self) -> None:
        for parameter in (*self.within.merge.parameters(), *self.across.merge.parameters()):
            nn.init.zeros_(parameter)
        self.pooling.start_from_logits()
