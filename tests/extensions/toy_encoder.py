"""An encoder as a contributor would add one."""

from torch import nn

from napari_mshan.models.encoder import TileEncoder


class ToyEncoder(TileEncoder):
    tile, width = 8, 16

    def __init__(self, settings, components, binning):
        super().__init__(settings, components, binning)
        self.layers = nn.Sequential(nn.Conv2d(self.inputs, self.width, 2, 2), nn.ReLU())

    def forward(self, tiles):
        return self.layers(tiles)
