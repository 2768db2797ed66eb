"""The 2-D CNN that every baseline shares, and the masked interface of their heads."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from napari_mshan.models.network import Encoding, Maps, Prediction
from napari_mshan.models.tiled import TiledNetwork, block, cell_evidence, convolutional_stem
from napari_mshan.settings import Settings


class Baseline(TiledNetwork):
    def __init__(self, settings: Settings, components: int) -> None:
        super().__init__(settings, components)
        width = settings.width
        self.encoder = nn.Sequential(
            convolutional_stem(self.inputs, width, self.tile),
            block(2 * width, 4 * width, pool=True),
            nn.Conv2d(4 * width, settings.embedding, 1),
            nn.ReLU(inplace=True),
        )

    @abstractmethod
    def pool(self, bags: Tensor, mask: Tensor) -> Prediction:
        """From (B, N, D) and (B, N)."""

    def salience(self, embeddings: Tensor) -> Tensor | None:
        """(...,): the head's attention score before its softmax, if it has one for a lone tile."""
        return None

    def encode(self, pixels: Tensor) -> Encoding:
        features = self.encoder(self.cut(pixels))
        return Encoding(
            features.mean((2, 3)).unflatten(0, (len(pixels), -1)), features, None, pixels.shape[2:]
        )

    def classify(self, tiles: Tensor, mask: Tensor) -> Prediction:
        return self.pool(tiles.flatten(1, 2), mask.flatten(1))

    def maps(self, encoding: Encoding) -> Maps:
        """Evidence is what the head says of a cell alone, tempered by what it says of its tile."""
        cells = encoding.features.permute(0, 2, 3, 1)
        evidence = cell_evidence(self._alone(cells), self._alone(cells.mean((1, 2), keepdim=True)))
        salience = self.salience(cells)
        attention = (evidence.amax(3) if salience is None else salience).sigmoid()
        return Maps(
            self.paste(attention[:, None], encoding.shape)[:, 0],
            self.paste(evidence.permute(0, 3, 1, 2), encoding.shape),
        )

    def _alone(self, embeddings: Tensor) -> Tensor:
        bags = embeddings.reshape(-1, 1, embeddings.shape[-1])
        logits = self.pool(bags, bags.new_ones(len(bags), 1, dtype=torch.bool)).logits
        return (logits[:, 1:] - logits[:, :1]).unflatten(0, embeddings.shape[:-1])
