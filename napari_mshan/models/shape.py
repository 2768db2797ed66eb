"""The part of a model that reads shape: an aggregator over a frozen encoder's features."""

import torch
from pydantic import BaseModel, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.models.bags import Instances
from napari_mshan.models.encoder import TileEncoder
from napari_mshan.models.hub import find_encoder
from napari_mshan.models.network import Network
from napari_mshan.models.pretrained import PretrainedEncoder, load_encoder
from napari_mshan.progress import Progress
from napari_mshan.settings.components import EncoderSettings
from napari_mshan.settings.registry import AGGREGATORS, FROZEN_AGGREGATORS
from napari_mshan.settings.resolution import Settings

COMPONENTS = 63
"""The aggregator sees a linear probe's logits for a tile, then this many principal components."""


class EncoderCard(BaseModel, frozen=True):
    """Which pretrained encoder a model needs, and how it reads a slide."""

    identifier: str
    """A hub name or a folder."""
    revision: str | None
    sha256: str
    tile: PositiveInt
    white: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    """The calibrated value of each colour that the encoder sees as white."""

    def load(self, progress: Progress) -> PretrainedEncoder:
        return load_encoder(find_encoder(self.identifier, progress, self.revision, self.sha256))


class ProjectedFeatures(TileEncoder):
    """Stands in for the frozen encoder. Each tile is one cell, which holds its features."""

    local = False

    def __init__(self, width: int) -> None:
        super().__init__(EncoderSettings(bottleneck=None), width, 1)
        self.width = width

    def forward(self, tiles: Tensor) -> Tensor:
        return tiles


class ShapeBranch(nn.Module):
    """`features @ projection + offset` goes to the aggregator."""

    projection: Tensor
    offset: Tensor

    def __init__(self, settings: Settings, features: int, classes: int) -> None:
        super().__init__()
        width = classes - 1 + COMPONENTS
        self.register_buffer("projection", torch.zeros(features, width))
        self.register_buffer("offset", torch.zeros(width))
        aggregator = (AGGREGATORS | FROZEN_AGGREGATORS)[settings.recipe.aggregator]
        self.network = Network(ProjectedFeatures(width), aggregator, settings, classes)

    def project(self, features: Tensor) -> Tensor:
        """(..., feature) to (..., D)."""
        return features @ self.projection + self.offset

    def project_maps(self, maps: list[Tensor]) -> Tensor:
        """An encoder's feature maps as cells, (tile, h, w, D), on the coarsest one's grid."""
        size, cells = maps[-1].shape[2:], self.offset
        blocks = self.projection.split([stage.shape[1] for stage in maps])
        for stage, block in zip(maps, blocks, strict=True):
            square = [
                max(1, have // want) for have, want in zip(stage.shape[2:], size, strict=True)
            ]
            shrunk = F.interpolate(F.avg_pool2d(stage, square), size, mode="bilinear")
            cells = cells + shrunk.permute(0, 2, 3, 1) @ block
        return cells

    def instances(self, projected: Tensor) -> Tensor:
        """What the aggregator keeps of projected tiles, (tile, instance, width)."""
        return self.network.instances(projected[:, None, None])

    def tile_logits(self, projected: Tensor) -> Tensor:
        """(tile, K), with each tile as a field of its own."""
        return self.network.aggregator.field_logits(*Instances.padded([self.instances(projected)]))

    def pool(self, projected: Tensor) -> Tensor:
        """A slide's logits, (K,)."""
        return self.network.slide_logits(Instances.padded([self.instances(projected)]))
