"""Overlapping tiles of several sizes, scored by one linear head.

Small tiles find a nest and miss a texture; large ones do the reverse. A slide's score is a learnt
mix, over the sizes, of its best tile of each. A last "size" is the mean of the whole slide, used
only where training shows the classes to differ everywhere.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CELL = 2
"""Input pixels a side in a cell. Tiles are 2, 4, 8 and 16 cells a side, and overlap by half."""
SIZES = 5
WHOLE = SIZES - 1
CONTRAST_CHANNELS = 4
KEPT = 2
"""Tiles of each size that go on to the head."""
GAIN = 8.0
"""Lets the scores reach confident logits while the weights stay small."""


def local_means(maps: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(maps, side, ceil_mode=True)


def local_contrast(pixels: Tensor) -> Tensor:
    """How much each channel changes over 1, 2 and 4 pixels, for each cell: (F, 3 * channel, y, x).

    On a logarithmic scale their differences measure grain, whatever the section's thickness.
    """

    def energy(maps: Tensor, lag: int) -> Tensor:
        padded = F.pad(maps, (lag // 2, lag - lag // 2) * 2, mode="replicate")
        down = (
            padded[..., lag:, lag // 2 : lag // 2 - lag]
            - padded[..., :-lag, lag // 2 : lag // 2 - lag]
        )
        across = (
            padded[..., lag // 2 : lag // 2 - lag, lag:]
            - padded[..., lag // 2 : lag // 2 - lag, :-lag]
        )
        return down.square_().addcmul_(across, across)

    cells = local_means(pixels, CELL)
    scales = torch.cat(
        [local_means(energy(pixels, 1), CELL), energy(cells, 1), energy(cells, 2)], dim=1
    )
    return F.avg_pool2d(scales, 3, 1, 1, count_include_pad=False).add_(0.01).log_()


class Contrast(nn.Module):
    """`local_contrast`, whitened over the training slides so that small changes can be learnt."""

    centre: Tensor
    whitening: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(3 * channels))
        self.register_buffer("whitening", torch.eye(3 * channels))

    @torch.no_grad()
    def forward(self, pixels: Tensor) -> Tensor:
        cells = local_contrast(pixels.float().contiguous(memory_format=torch.channels_last))
        return ((cells.permute(0, 2, 3, 1) - self.centre) @ self.whitening).permute(0, 3, 1, 2)


class TileScan(nn.Module):
    usable: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.head = nn.Linear(width, classes - 1)
        self.mix = nn.Parameter(torch.zeros(SIZES))
        self.register_buffer("usable", torch.arange(SIZES) < WHOLE)

    def limit(self, field_side: int, diffuse: bool = False) -> None:
        """Drop tiles larger than the training fields: in large fields they would dilute a nest."""
        self.usable[1:] = 2 * CELL * 2 ** torch.arange(1, SIZES) <= 1.25 * field_side
        self.usable[WHOLE] = diffuse

    def scores(self, embeddings: Tensor) -> Tensor:
        """(..., D) to (..., K - 1): logits against the normal class."""
        return GAIN * self.head(embeddings)

    def shares(self) -> Tensor:
        return (3 * self.mix).masked_fill(~self.usable, -torch.inf).softmax(0)

    def forward(self, cells: Tensor) -> Tensor:
        """Each field's best tiles, (F, SIZES * KEPT * (K - 1), D), from cells, (F, D, y, x)."""
        best, mean = [], cells.mean((2, 3))[:, None]
        for size in range(WHOLE):
            cells = local_means(cells, 2) if size else cells
            pair = (min(2, cells.shape[2]), min(2, cells.shape[3]))
            tiles = F.avg_pool2d(cells, pair, stride=1).permute(0, 2, 3, 1).flatten(1, 2)
            with torch.no_grad():
                top = self.scores(tiles).topk(min(KEPT, tiles.shape[1]), dim=1).indices
            top = top.expand(-1, KEPT, -1).flatten(1)
            best.append(tiles.take_along_dim(top[..., None], dim=1))
        return torch.cat([*best, mean.expand_as(best[0])], dim=1)

    def logits(self, tiles: Tensor, mask: Tensor) -> Tensor:
        """(B, K) from bags of each field's best tiles."""
        scores = self.scores(tiles)
        best = self._by_size(scores.masked_fill(~mask[..., None, None], -torch.inf)).amax(2)
        mean = (scores[:, :, -1] * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        best = torch.cat([best[:, :WHOLE], mean[:, None]], dim=1)
        return F.pad((best * self.shares()[:, None]).sum(1), (1, 0))

    def shortlist(self, tiles: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Each bag's best tiles, (B, N, D), and the field that each came from, (B, N)."""
        scores = self.scores(tiles).detach().masked_fill(~mask[..., None, None], -torch.inf)
        top = self._by_size(scores).topk(KEPT, dim=2).indices.flatten(2)
        chosen = self._by_size(tiles).take_along_dim(top[..., None], dim=2)
        sizes = int(self.usable[:WHOLE].sum())
        return chosen[:, :sizes].flatten(1, 2), top[:, :sizes].flatten(1) // (
            tiles.shape[2] // SIZES
        )

    def evidence(self, cells: Tensor) -> Tensor:
        """(F, K - 1, y, x): at each cell, the same mix of the tiles centred there."""
        scores = self.scores(cells.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        total = torch.zeros_like(scores)
        for size, share in enumerate(self.shares()):
            down, across = (_window_means(side, 2**size, scores) for side in scores.shape[2:])
            total += share * (down @ scores @ across.T)
        return total

    @staticmethod
    def _by_size(values: Tensor) -> Tensor:
        """(B, F, T, ...) to (B, SIZES, every field's tiles of that size, ...)."""
        return values.unflatten(2, (SIZES, -1)).transpose(1, 2).flatten(2, 3)


def _window_means(length: int, reach: int, like: Tensor) -> Tensor:
    """(length, length): row i averages a window of `2 * reach` cells centred on cell i."""
    index = torch.arange(length, dtype=like.dtype, device=like.device)
    weights = (reach + 0.5 - (index[:, None] - index).abs()).clamp(0, 1)
    return weights / weights.sum(1, keepdim=True)
