"""An encoder under an aggregator: all that the training loop and diagnosis know of a model."""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from napari_mshan.models.aggregator import Aggregator, Features
from napari_mshan.models.bags import Batch, Instances
from napari_mshan.models.encoder import Encoding, TileEncoder
from napari_mshan.models.probe import FilterBank
from napari_mshan.settings.registry import AGGREGATORS, ENCODERS, Component
from napari_mshan.settings.resolution import Settings


class Network(nn.Module):
    def __init__(
        self, encoder: TileEncoder, aggregator: Component, settings: Settings, classes: int
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.aggregator: Aggregator = aggregator.build(
            settings.aggregator, Features(encoder.width, encoder.local), classes
        )

    @classmethod
    def spectral(cls, settings: Settings, components: int, classes: int) -> Network:
        """The recipe's aggregator on its learnt encoder, with fresh weights."""
        encoder = ENCODERS[str(settings.recipe.spectral_encoder)].build(
            settings.encoder, components, settings.preprocessing.binning
        )
        return cls(encoder, AGGREGATORS[settings.recipe.aggregator], settings, classes)

    def encode(self, components: Tensor) -> Encoding:
        """From preprocessed fields, (F, y, x, component)."""
        return self.encoder.encode(self.encoder.channels(components))

    def instances(self, components: Tensor) -> Tensor:
        return self.aggregator.instances(self.encode(components))

    def slide_logits(self, instances: Instances) -> Tensor:
        """(K,)."""
        values, mask = (part.flatten(0, 1)[None] for part in instances)
        return self.aggregator(values, mask).logits[0]

    def bags(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """A batch's instances and mask, as an aggregator takes them."""
        if batch.chunk and torch.is_grad_enabled():  # the backward pass encodes each chunk again
            chunks = (chunk for stack in batch.stacks for chunk in stack.split(batch.chunk))
            encoded = [checkpoint(self.instances, chunk, use_reentrant=False) for chunk in chunks]
        else:
            encoded = list(map(self.instances, batch.stacks))
        values, mask = Instances.padded(encoded)
        present = mask[batch.slots] & (batch.slots >= 0)[..., None]
        return values[batch.slots].flatten(1, 2), present.flatten(1)

    @torch.no_grad()
    def initialise(self, probe: FilterBank) -> None:
        self.aggregator.initialise(probe, self.encoder.initialise(probe))
