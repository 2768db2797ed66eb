"""The plain convolutional encoder of the baselines, whose stem VSSMamba shares."""

import math

from torch import Tensor, nn

from napari_mshan.models.encoder import TileEncoder
from napari_mshan.settings.components import CNNSettings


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


def stem_halvings(tile: int) -> int:
    """Those that leave 8 to 16 cells a side; and one for a tile smaller than 16."""
    return max(1, round(math.log2(tile / 8) - 0.4))


def convolutional_stem(inputs: int, width: int, halvings: int, context: int = 3) -> nn.Sequential:
    """To 2 * width channels."""
    stride = 2 if halvings > 2 else 1
    stages = [block(inputs, width, 2 * stride + 1, stride=stride, pool=True)]
    for _ in range(halvings - stride):
        stages.append(block(width if len(stages) == 1 else 2 * width, 2 * width, pool=True))
    return nn.Sequential(
        *stages, block(width if len(stages) == 1 else 2 * width, 2 * width, min(context, 3))
    )


class CNN(TileEncoder):
    local = False

    def __init__(self, settings: CNNSettings, components: int, binning: int) -> None:
        super().__init__(settings, components, binning)
        self.tile = tile = max(4, settings.tile // binning)
        self.width, self.cost = settings.embedding, settings.width**2
        self.layers = nn.Sequential(
            convolutional_stem(self.inputs, settings.width, stem_halvings(tile)),
            block(2 * settings.width, 4 * settings.width, pool=True),
            nn.Conv2d(4 * settings.width, self.width, 1),
            nn.ReLU(inplace=True),
        )

    def forward(self, tiles: Tensor) -> Tensor:
        return self.layers(tiles)
