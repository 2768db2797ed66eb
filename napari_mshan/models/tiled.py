"""Networks that cut a field into tiles and encode each on its own: DSAGL and the baselines."""

import math

import torch
from torch import Tensor, nn

from napari_mshan.models.network import Network, Stem
from napari_mshan.settings import Settings


def tile_starts(side: int, tile: int, count: int = 0) -> list[int]:
    """`count` tiles, or else the fewest that cover a side, spread evenly."""
    count = count or math.ceil(side / tile)
    return [index * (side - tile) // max(1, count - 1) for index in range(count)]


def block(
    inputs: int, outputs: int, kernel: int = 3, *, stride: int = 1, pool: bool = False
) -> nn.Sequential:
    """Pooling before the normalisation quarters the work of what follows."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity(),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def convolutional_stem(inputs: int, width: int, tile: int, context: int = 3) -> nn.Sequential:
    """To (N, 2 * width, 8 to 16, 8 to 16), or half the size of a tile smaller than 16."""
    halvings = max(1, round(math.log2(tile / 8) - 0.4))
    stride = 2 if halvings > 2 else 1
    stages = [block(inputs, width, 2 * stride + 1, stride=stride, pool=True)]
    for _ in range(halvings - stride):
        stages.append(block(width if len(stages) == 1 else 2 * width, 2 * width, pool=True))
    return nn.Sequential(
        *stages, block(width if len(stages) == 1 else 2 * width, 2 * width, min(context, 3))
    )


def cell_evidence(cells: Tensor, tiles: Tensor) -> Tensor:
    """Cells' scores, tempered by their tile's, so that a negative tile holds no positive cell."""
    return torch.minimum((3 * cells + tiles) / 4, torch.where(tiles < 0, tiles / 8, torch.inf))


class TiledNetwork(Network):
    stride = 2
    tile: int

    def __init__(self, settings: Settings, components: int) -> None:
        reduce = settings.basis and components > settings.bottleneck
        super().__init__(settings, Stem(components, settings.bottleneck) if reduce else None)
        self.inputs = settings.bottleneck if reduce else components
        self.tile = max(4, settings.tile // settings.binning)

    def cut(self, pixels: Tensor) -> Tensor:
        """(F, channel, y, x) to (F * T, channel, tile, tile), in reading order."""
        if max(pixels.shape[2:]) > self.tile:
            rows, columns = (self._spans(side, pixels.device) for side in pixels.shape[2:])
            places = (rows[:, None, :, None] * pixels.shape[3] + columns[None, :, None, :]).flatten(
                0, 1
            )
            flat = pixels.permute(0, 2, 3, 1).flatten(1, 2).index_select(1, places.flatten())
            pixels = flat.view(-1, *places.shape[1:], pixels.shape[1]).permute(0, 3, 1, 2)
        return pixels.contiguous(memory_format=torch.channels_last)

    def paste(self, cells: Tensor, shape: tuple[int, ...]) -> Tensor:
        """Tiles' maps, (F * T, channel, h, w), to the fields' grid, (F, channel, y, x)."""
        weights = []
        for side, count in zip(shape, cells.shape[2:], strict=True):
            spans = self._spans(side, cells.device)
            step = spans.shape[1] / count
            centres = (
                spans[:, :1] + step * (torch.arange(count, device=cells.device) + 0.5)
            ).flatten()
            wanted = (
                torch.arange(0, side, self.stride, device=cells.device) + self.stride / 2
            ).clamp(max=side - 0.5)
            tent = (1 - (wanted[:, None] - centres).abs() / max(step, self.stride)).clamp(min=0)
            weights.append(tent / tent.sum(1, keepdim=True))
        down, across = (
            w.shape[1] // count for w, count in zip(weights, cells.shape[2:], strict=True)
        )
        sheet = (
            cells.unflatten(0, (-1, down, across))
            .permute(0, 3, 1, 4, 2, 5)
            .flatten(4)
            .flatten(2, 3)
        )
        return weights[0] @ sheet @ weights[1].T

    def _spans(self, side: int, device: torch.device) -> Tensor:
        starts = torch.tensor(tile_starts(side, self.tile), device=device)
        return starts[:, None] + torch.arange(min(side, self.tile), device=device)
