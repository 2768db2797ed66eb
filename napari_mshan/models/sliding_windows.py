"""A sliding-window head: one linear scorer over windows of 2, 4, 8 and 16 cells a side.

Small windows find a nest and miss a texture; large ones do the reverse. A slide's score is a learnt
mix, over the sizes, of its best window of each. A last "size" is the mean of the whole slide, used
only where training shows the classes to differ everywhere.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.models.contrast import CELL, local_means
from napari_mshan.models.probe import FilterBank

SIZES = 5
WHOLE = SIZES - 1


class SlidingWindows(nn.Module):
    usable: Tensor

    def __init__(self, width: int, classes: int, kept: int, gain: float) -> None:
        super().__init__()
        self.kept, self.gain, self.per_tile = kept, gain, SIZES * kept * (classes - 1)
        self.head = nn.Linear(width, classes - 1)
        self.mix = nn.Parameter(torch.zeros(SIZES))
        self.register_buffer("usable", torch.arange(SIZES) < WHOLE)

    def initialise(self, probe: FilterBank, readouts: dict[int, Tensor]) -> None:
        """Score each class by its filter, at the filter's window size."""
        # A window larger than the training fields would dilute a nest in a larger field.
        self.usable[1:] = 2 * CELL * 2 ** torch.arange(1, SIZES) <= 1.25 * probe.field_side
        self.usable[WHOLE] = any(best.window is None for best in probe.filters.values())
        self.head.weight.mul_(0.1)
        for label, readout in readouts.items():
            best = probe.filters[label]
            # The two classes' peaks start at logits of about -2 and 2.
            scale = 4 / (best.class_peak - best.normal_peak) / self.gain
            self.head.weight[label - 1, readout != 0] = scale * readout[readout != 0]
            self.head.bias[label - 1] = -scale * (best.class_peak + best.normal_peak) / 2
            self.mix[best.window.bit_length() - 2 if best.window else WHOLE] = 0.7

    def scores(self, embeddings: Tensor) -> Tensor:
        """(..., D) to (..., K - 1): logits against the normal class."""
        return self.gain * self.head(embeddings)

    def shares(self) -> Tensor:
        return (3 * self.mix).masked_fill(~self.usable, -torch.inf).softmax(0)

    def forward(self, cells: Tensor) -> Tensor:
        """Each tile's best windows, (tile, per_tile, D), from its cells, (tile, D, h, w)."""
        best, mean = [], cells.mean((2, 3))[:, None]
        for size in range(WHOLE):
            cells = local_means(cells, 2) if size else cells
            pair = (min(2, cells.shape[2]), min(2, cells.shape[3]))
            windows = F.avg_pool2d(cells, pair, stride=1).permute(0, 2, 3, 1).flatten(1, 2)
            with torch.no_grad():
                top = self.scores(windows).topk(min(self.kept, windows.shape[1]), dim=1).indices
            top = top.expand(-1, self.kept, -1).flatten(1)
            best.append(windows.take_along_dim(top[..., None], dim=1))
        return torch.cat([*best, mean.expand_as(best[0])], dim=1)

    def logits(self, windows: Tensor, mask: Tensor) -> Tensor:
        """(B, K), from bags of each tile's best windows, (B, tile, per_tile, D)."""
        scores = self.scores(windows)
        best = _by_size(scores.masked_fill(~mask[..., None, None], -torch.inf)).amax(2)
        mean = (scores[:, :, -1] * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        best = torch.cat([best[:, :WHOLE], mean[:, None]], dim=1)
        return F.pad((best * self.shares()[:, None]).sum(1), (1, 0))

    def shortlist(self, windows: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Each bag's best windows, (B, N, D), and the tile that each came from, (B, N)."""
        scores = self.scores(windows).detach().masked_fill(~mask[..., None, None], -torch.inf)
        top = _by_size(scores).topk(self.kept, dim=2).indices.flatten(2)
        chosen = _by_size(windows).take_along_dim(top[..., None], dim=2)
        sizes = int(self.usable[:WHOLE].sum())
        return chosen[:, :sizes].flatten(1, 2), top[:, :sizes].flatten(1) // (
            self.per_tile // SIZES
        )

    def evidence(self, cells: Tensor) -> Tensor:
        """(tile, K - 1, h, w): at each cell, the same mix of the windows centred there."""
        scores = self.scores(cells.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        total = torch.zeros_like(scores)
        for size, share in enumerate(self.shares()):
            down, across = (_window_means(side, 2**size, scores) for side in scores.shape[2:])
            total += share * (down @ scores @ across.T)
        return total


def _by_size(values: Tensor) -> Tensor:
    """(B, tile, per_tile, ...) to (B, SIZES, every tile's windows of that size, ...)."""
    return values.unflatten(2, (SIZES, -1)).transpose(1, 2).flatten(2, 3)


def _window_means(length: int, reach: int, like: Tensor) -> Tensor:
    """(length, length): row i averages a window of `2 * reach` cells centred on cell i."""
    index = torch.arange(length, dtype=like.dtype, device=like.device)
    weights = (reach + 0.5 - (index[:, None] - index).abs()).clamp(0, 1)
    return weights / weights.sum(1, keepdim=True)
