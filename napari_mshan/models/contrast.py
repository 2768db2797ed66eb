"""Fixed features of texture: local contrast at three scales."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CELL = 2
"""Binned pixels a side of a cell."""
CONTRAST_CHANNELS = 4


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
