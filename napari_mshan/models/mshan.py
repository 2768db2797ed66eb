"""MS-HAN as published: multi-scale convolutions and dual attention encode each field; prototypes,
self-attention and a dual head aggregate them.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.models.aggregator import Aggregator, Features, Maps, Output
from napari_mshan.models.bags import Batch
from napari_mshan.models.contrast import local_means
from napari_mshan.models.encoder import Bottleneck, Encoding, TileEncoder
from napari_mshan.settings.components import MSHANSettings, MultiScaleSettings

KERNELS = (1, 3, 5, 7)
AUXILIARY_WEIGHT, DIVERSITY_WEIGHT, ENTROPY_SHARE = 0.3, 0.05, 0.8


class MultiScale(nn.Module):
    """Parallel convolutions at one resolution, from (F, inputs, y, x) to 4 * width channels."""

    def __init__(self, inputs: int, settings: MultiScaleSettings) -> None:
        super().__init__()
        width = len(KERNELS) * settings.branch_width
        kernels = KERNELS if settings.multi_scale else (3,)
        self.branches = nn.ModuleList(nn.Conv2d(inputs, width // len(kernels), k) for k in kernels)
        # A pair of narrow branches, as one convolution, just fills a processor's vectors.
        self.merged = 2 if settings.branch_width < 8 else 1

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """The branches' outputs, before any activation."""
        pixels, outputs = pixels.contiguous(memory_format=torch.channels_last), []
        weights = [branch.get_parameter("weight") for branch in self.branches]
        biases: list[Tensor] = [branch.get_parameter("bias") for branch in self.branches]
        for start in range(0, len(weights), self.merged):
            group = slice(start, start + self.merged)
            reach = weights[group][-1].shape[-1] // 2
            kernels = torch.cat([F.pad(w, [reach - w.shape[-1] // 2] * 4) for w in weights[group]])
            # Zero padding would draw an edge around every field, which reads as texture.
            padded = F.pad(pixels, [reach] * 4, mode="replicate")
            outputs.append(F.conv2d(padded, kernels, torch.cat(biases[group])))
        return outputs


class DualAttention(nn.Module):
    """Channel attention, then spatial attention. Returns the gated features and the spatial gate.

    Channel weights come from squares of `region` cells, or from the whole field. Squares make a
    large field behave like the small ones that a model may have been trained on.
    """

    def __init__(self, width: int, region: int | None = None) -> None:
        super().__init__()
        hidden = max(4, width // 8)
        self.region = region
        self.channel = nn.Sequential(
            nn.Conv2d(width, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, width, 1)
        )
        self.spatial = nn.Conv2d(2, 1, 7, padding=3, padding_mode="replicate")

    def channel_weights(self, features: Tensor) -> Tensor:
        square = self.region or features.shape[2:]
        mean = F.avg_pool2d(features, square, ceil_mode=True)
        peak = F.max_pool2d(features, square, ceil_mode=True)
        return (self.channel(mean) + self.channel(peak)).sigmoid()

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        weights = self.channel_weights(features)
        if self.region:
            weights = F.interpolate(weights, scale_factor=self.region)
        features = features * weights[..., : features.shape[2], : features.shape[3]]
        gate = self.spatial(torch.stack([features.mean(1), features.amax(1)], dim=1)).sigmoid()
        return features * gate, gate


class MultiScaleEncoder(TileEncoder):
    """Each field is one tile, whose embedding is the mean of its gated features."""

    stride = 8

    def __init__(self, settings: MultiScaleSettings, components: int, binning: int) -> None:
        super().__init__(settings, components, binning)
        self.width = len(KERNELS) * settings.branch_width
        self.convolutions = MultiScale(self.inputs, settings)
        self.norm = nn.BatchNorm2d(self.width)
        self.attention = DualAttention(self.width) if settings.dual_attention else None

    def make_bottleneck(self, components: int, learnt: int) -> Bottleneck:
        return Bottleneck(components, learnt)

    def forward(self, tiles: Tensor) -> Tensor:
        return self.norm(torch.cat(self.convolutions(tiles), dim=1)).relu_()

    def encode(self, channels: Tensor) -> Encoding:
        features = self(channels)
        features, gate = self.attention(features) if self.attention else (features, None)
        cells = local_means(features, self.stride)
        gate = None if gate is None else local_means(gate, self.stride)
        return Encoding(features.mean((2, 3))[:, None], cells, nn.Identity(), gate)

    def channel_attention(self, channels: Tensor) -> Tensor | None:
        attention = self.attention
        return attention.channel_weights(self(channels)).mean((0, 2, 3)) if attention else None


class Prototypes(nn.Module):
    """Refines embeddings, (..., D), by their residual from a soft mix of learnt prototypes."""

    def __init__(self, width: int, count: int, sharpness: float) -> None:
        super().__init__()
        self.prototypes = nn.Parameter(torch.randn(count, width) / math.sqrt(width))
        self.refine, self.sharpness = nn.Linear(width, width), sharpness

    def cosines(self, embeddings: Tensor) -> Tensor:
        return F.normalize(embeddings, dim=-1) @ F.normalize(self.prototypes, dim=-1).T

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        assignment = (self.sharpness * self.cosines(embeddings)).softmax(-1)
        return embeddings + self.refine(embeddings - assignment @ self.prototypes), assignment


class SelfAttentionPooling(nn.Module):
    """Self-attention over a bag, (B, N, D), then attention pooling to (B, D), with its weights."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.before, self.after = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.score = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1))

    def forward(self, tokens: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        normed = self.before(tokens)
        mixed, _ = self.attention(
            normed, normed, normed, key_padding_mask=~mask, need_weights=False
        )
        tokens = self.after(tokens + mixed)
        weights = self.score(tokens)[..., 0].masked_fill(~mask, -torch.inf).softmax(1)
        return (weights[..., None] * tokens).sum(1), weights


class MSHAN(Aggregator):
    """Prototypes, self-attention and pooling, then two linear heads that a learnt gate fuses."""

    def __init__(self, settings: MSHANSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        width, count = settings.embedding, settings.prototypes
        self.embed = nn.Linear(features.width, width)
        self.prototypes = Prototypes(width, count, settings.prototype_sharpness) if count else None
        self.pooling = SelfAttentionPooling(width, settings.heads)
        self.main = nn.Linear(width, classes)
        self.auxiliary: nn.Module | None = nn.Linear(width, classes)
        self.gate, self.fused = nn.Parameter(torch.zeros(())), settings.auxiliary_head

    def forward(self, bags: Tensor, mask: Tensor, auxiliary: Tensor | None = None) -> Output:
        """`auxiliary` logits take the place of the auxiliary head's."""
        tokens, extras = self.embed(bags), {}
        if self.prototypes:
            tokens, assignment = self.prototypes(tokens)
            extras["usage"] = assignment[mask].mean(0)
        pooled, extras["pooling"] = self.pooling(tokens, mask)
        logits = self.main(pooled)
        auxiliary = self.auxiliary(pooled) if self.auxiliary else auxiliary
        if self.fused and auxiliary is not None:
            extras["auxiliary"] = auxiliary
            logits = self.gate.sigmoid() * logits + (1 - self.gate.sigmoid()) * auxiliary
        return Output(logits, extras)

    def pooling_weights(self, bags: Tensor, mask: Tensor) -> Tensor:
        return self(bags, mask).extras["pooling"]

    def prototype_cosines(self, embeddings: Tensor) -> Tensor | None:
        return self.prototypes.cosines(self.embed(embeddings)) if self.prototypes else None

    def loss(self, output: Output, batch: Batch) -> Tensor:
        loss = self.cross_entropy(output.logits, batch)
        if (auxiliary := output.extras.get("auxiliary")) is not None:
            loss += AUXILIARY_WEIGHT * self.cross_entropy(auxiliary, batch)
        if (usage := output.extras.get("usage")) is not None:
            entropy = -(usage * usage.clamp(min=1e-8).log()).sum()
            loss += DIVERSITY_WEIGHT * (ENTROPY_SHARE * math.log(len(usage)) - entropy).clamp(min=0)
        return loss

    def maps(self, encoding: Encoding) -> Maps:
        """Attention is the encoder's spatial gate, and evidence is each cell as a bag of one."""
        evidence = self.tile_logits(encoding.cells.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        gate = torch.ones_like(evidence[:, :1]) if encoding.gate is None else encoding.gate
        return Maps(encoding.paste(gate)[:, 0], encoding.paste(evidence))
