"""The contract of a tile encoder: from preprocessed pixels to each tile's features."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.models.probe import FilterBank
from napari_mshan.settings.components import EncoderSettings


class Encoding(NamedTuple):
    embeddings: Tensor
    """(F, T, D): one for each tile, in reading order."""
    cells: Tensor
    """(F * T, D, h, w): each tile's feature map."""
    paste: Callable[[Tensor], Tensor]
    """From maps over those cells, (F * T, channel, h, w), to the fields', (F, channel, y, x)."""
    gate: Tensor | None = None
    """(F * T, 1, h, w): spatial attention in [0, 1], where the encoder has it."""


class Bottleneck(nn.Module):
    """Components to a few channels: learnt ones, then fixed ones.

    It is linear, so diagnosis folds it into the spectral projection.
    """

    fixed: Tensor

    def __init__(self, components: int, learnt: int, fixed: int = 0) -> None:
        super().__init__()
        self.weight = nn.Linear(components, learnt, bias=False).weight
        self.register_buffer("fixed", torch.eye(fixed, components))

    @property
    def matrix(self) -> Tensor:
        """(channel, component)."""
        return torch.cat([self.weight, self.fixed])

    def forward(self, components: Tensor) -> Tensor:
        return F.linear(components, self.matrix)

    def initialise(self, probe: FilterBank) -> dict[int, int]:
        """Start on the main directions and the spectral filters; return each filter's channel."""
        for rows in (self.weight[: len(self.weight) // 2], self.fixed):
            rows[: len(probe.directions)] = probe.directions[: len(rows)]
        spectral = [label for label, best in probe.filters.items() if best.kind == "spectrum"]
        channels = dict(zip(spectral, range(len(self.weight) - 1, 0, -1), strict=False))
        for label, channel in channels.items():
            self.weight[channel] = F.normalize(probe.filters[label].weights, dim=0)
        return channels


class TileEncoder(nn.Module, ABC):
    """A subclass sets `width`, and `tile` unless it reads whole fields, and writes `forward`."""

    width: int
    """D."""
    tile: int | None = None
    """Binned pixels a side of a tile. With None, each field is one tile."""
    stride = 2
    """Binned pixels a side of a cell of the fields' maps."""
    local = True
    """Whether a cell's features depend on little beyond the cell."""
    cost = 256
    """The relative work for each pixel, from which training plans its epochs."""

    def __init__(self, settings: EncoderSettings, components: int, binning: int) -> None:
        super().__init__()
        self.sparsity = settings.sparsity
        learnt = settings.bottleneck
        self.bottleneck = self.make_bottleneck(components, learnt) if learnt else None
        self.inputs = len(self.bottleneck.weight) if self.bottleneck else components

    def make_bottleneck(self, components: int, learnt: int) -> Bottleneck | None:
        return Bottleneck(components, learnt) if components > learnt else None

    @abstractmethod
    def forward(self, tiles: Tensor) -> Tensor:
        """(tile, inputs, y, x) to feature maps, (tile, D, h, w)."""

    def channels(self, components: Tensor) -> Tensor:
        """(F, y, x, component) through the bottleneck, as (F, channel, y, x)."""
        return (self.bottleneck(components) if self.bottleneck else components).permute(0, 3, 1, 2)

    def encode(self, channels: Tensor) -> Encoding:
        cells = self(self.cut(channels))
        embeddings = cells.mean((2, 3)).unflatten(0, (len(channels), -1))
        return Encoding(embeddings, cells, partial(self.paste, shape=channels.shape[2:]))

    def initialise(self, probe: FilterBank) -> dict[int, Tensor]:
        """Start from a linear probe.

        Returns, by class, weights on the features, (D,), that reproduce its filter's response.
        """
        if self.bottleneck:
            self.bottleneck.initialise(probe)
        return {}

    def penalty(self, progress: float) -> Tensor | float:
        """A group lasso on the bottleneck, ramped in once the network has found its signal."""
        if not self.bottleneck:
            return 0.0
        ramp = min(max(4 * progress - 1, 0), 1)
        return ramp * self.sparsity * self.bottleneck.weight.norm(dim=0).sum()

    def channel_attention(self, channels: Tensor) -> Tensor | None:
        """(D,): the mean weight of each feature, where the encoder has such attention."""
        return None

    def cut(self, channels: Tensor) -> Tensor:
        """(F, channel, y, x) to (F * T, channel, tile, tile), in reading order."""
        if self.tile and max(channels.shape[2:]) > self.tile:
            rows, columns = (self.positions(side, channels.device) for side in channels.shape[2:])
            places = rows[:, None, :, None] * channels.shape[3] + columns[None, :, None, :]
            flat = channels.permute(0, 2, 3, 1).flatten(1, 2).index_select(1, places.flatten())
            channels = flat.view(-1, *places.shape[2:], channels.shape[1]).permute(0, 3, 1, 2)
        return channels.contiguous(memory_format=torch.channels_last)

    def paste(self, cells: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Interpolate tiles' maps onto the grid of fields of `shape`, averaging any overlap."""
        weights, counts = [], []
        for side, count in zip(shape, cells.shape[2:], strict=True):
            spans = self.positions(side, cells.device)
            step = spans.shape[1] / count
            centres = spans[:, :1] + step * (torch.arange(count, device=cells.device) + 0.5)
            wanted = torch.arange(0, side, self.stride, device=cells.device) + self.stride / 2
            distances = (wanted.clamp(max=side - 0.5)[:, None] - centres.flatten()).abs()
            tent = (1 - distances / max(step, self.stride)).clamp(min=0)
            weights.append(tent / tent.sum(1, keepdim=True))
            counts.append(len(spans))
        mosaic = cells.unflatten(0, (-1, *counts)).permute(0, 3, 1, 4, 2, 5)
        return weights[0] @ mosaic.flatten(4).flatten(2, 3) @ weights[1].T

    def positions(self, side: int, device: torch.device) -> Tensor:
        """(tile, pixel): the pixels that each tile covers along one side of a field."""
        tile = min(side, self.tile or side)
        starts = torch.tensor(tile_starts(side, tile), device=device)
        return starts[:, None] + torch.arange(tile, device=device)


def tile_starts(side: int, tile: int, count: int = 0) -> list[int]:
    """`count` tiles, or else the fewest that cover a side, spread evenly."""
    count = count or math.ceil(side / tile)
    return [index * (side - tile) // max(1, count - 1) for index in range(count)]
