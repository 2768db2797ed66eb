"""Our default MS-HAN, whose instances are a slide's most suspicious windows and not whole fields.

Averaged over a field, a small nest would vanish.
"""

import torch
from torch import Tensor, nn

from napari_mshan.models.aggregator import Aggregator, Features, Maps, Output
from napari_mshan.models.bags import Batch
from napari_mshan.models.contrast import CELL, CONTRAST_CHANNELS, Contrast, local_means
from napari_mshan.models.encoder import Bottleneck, Encoding, TileEncoder
from napari_mshan.models.mshan import KERNELS, MSHAN, DualAttention, MultiScale
from napari_mshan.models.probe import FilterBank
from napari_mshan.models.sliding_windows import WHOLE, SlidingWindows
from napari_mshan.settings.components import LocalMultiScaleSettings, WindowedMSHANSettings

CONTRAST_SPREAD = 0.5


class LocalMultiScale(TileEncoder):
    """MS-HAN's encoder with nothing that depends on the whole field, and with local contrast.

    The contrast is that of the bottleneck's fixed channels.
    """

    stride = CELL

    def __init__(self, settings: LocalMultiScaleSettings, components: int, binning: int) -> None:
        super().__init__(settings, components, binning)
        fixed = len(self.bottleneck.fixed) if self.bottleneck else 0
        self.width = len(KERNELS) * settings.branch_width + 3 * fixed
        self.convolutions = MultiScale(self.inputs, settings)
        self.contrast = Contrast(fixed) if fixed else None
        region = settings.attention_region
        self.attention = DualAttention(self.width, region) if settings.dual_attention else None

    def make_bottleneck(self, components: int, learnt: int) -> Bottleneck:
        return Bottleneck(components, learnt, min(CONTRAST_CHANNELS, components))

    def forward(self, tiles: Tensor) -> Tensor:
        branches = self.convolutions(tiles[:, : self.inputs])
        features = [local_means(branch.relu_(), CELL) for branch in branches]
        contrast = [self.contrast(tiles[:, self.inputs :])] if self.contrast else []
        return torch.cat(features + contrast, dim=1)

    def encode(self, channels: Tensor) -> Encoding:
        cells = self(channels)
        cells, gate = self.attention(cells) if self.attention else (cells, None)
        return Encoding(cells.mean((2, 3))[:, None], cells, nn.Identity(), gate)

    def channel_attention(self, channels: Tensor) -> Tensor | None:
        attention = self.attention
        return attention.channel_weights(self(channels)).mean((0, 2, 3)) if attention else None

    def initialise(self, probe: FilterBank) -> dict[int, Tensor]:
        """Pass each filter's response through to the features."""
        assert self.bottleneck and self.contrast
        channels = self.bottleneck.initialise(probe)
        self.contrast.centre.copy_(probe.contrast_centre)
        self.contrast.whitening.copy_(CONTRAST_SPREAD * probe.contrast_whitening)
        for name, parameter in self.attention.named_parameters() if self.attention else ():
            parameter.mul_(1 if name.startswith("channel.0") else 0.1)
        gates = 0.25 if self.attention else 1.0  # both now start near one half
        first, readouts = self.convolutions.branches[0], {}
        kernels, biases = first.get_parameter("weight"), first.get_parameter("bias")
        for label, best in probe.filters.items():
            readout = torch.zeros(self.width)
            if best.kind == "texture":
                weights = torch.linalg.solve(self.contrast.whitening, best.weights)
                readout[-len(weights) :] = weights
            elif label in channels and label <= len(kernels):
                readout[label - 1] = length = best.weights.norm()
                kernels[label - 1] = 0
                kernels[label - 1, channels[label]] = 1 / kernels.shape[-1] ** 2
                biases[label - 1] = -(best.centre @ best.weights) / length
            else:
                continue
            readouts[label] = readout / gates
        return readouts


class WindowedMSHAN(Aggregator):
    """Sliding windows choose MS-HAN's instances, and their own score is its auxiliary head."""

    def __init__(self, settings: WindowedMSHANSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        self.windows = SlidingWindows(
            features.width, classes, settings.kept_windows, settings.score_gain
        )
        self.head = MSHAN(settings, features, classes)
        self.head.auxiliary = None

    def instances(self, encoding: Encoding) -> Tensor:
        best = self.windows(encoding.cells)
        return best.unflatten(0, encoding.embeddings.shape[:2]).flatten(1, 2)

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        windows = bags.unflatten(1, (-1, self.windows.per_tile))
        present = mask[:, :: self.windows.per_tile]
        tokens, tiles = self.windows.shortlist(windows, present)
        output = self.head(tokens, present.gather(1, tiles), self.windows.logits(windows, present))
        return Output(output.logits, output.extras | {"tiles": tiles})

    def pooling_weights(self, bags: Tensor, mask: Tensor) -> Tensor:
        """A tile's first instance gets the weights of all its shortlisted windows."""
        extras = self(bags, mask).extras
        first = extras["tiles"] * self.windows.per_tile
        return torch.zeros_like(bags[..., 0]).scatter_add(1, first, extras["pooling"])

    @property
    def window(self) -> int:
        return 2 ** (1 + int(self.windows.shares()[:WHOLE].argmax()))

    def prototype_cosines(self, embeddings: Tensor) -> Tensor | None:
        return self.head.prototype_cosines(embeddings)

    def loss(self, output: Output, batch: Batch) -> Tensor:
        return self.head.loss(output, batch)

    def maps(self, encoding: Encoding) -> Maps:
        """A pixel reaches the answer only through its gate and a high-scoring window."""
        evidence = self.windows.evidence(encoding.cells)
        attention = evidence.amax(1, keepdim=True).sigmoid()
        attention = attention if encoding.gate is None else encoding.gate * attention
        return Maps(encoding.paste(attention)[:, 0], encoding.paste(evidence))

    def initialise(self, probe: FilterBank, readouts: dict[int, Tensor]) -> None:
        self.windows.initialise(probe, readouts)
