"""MS-HAN: multi-scale convolutions, dual attention, prototypes, self-attention, a dual head."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.models.network import (
    Batch,
    Encoding,
    Hints,
    Maps,
    Network,
    Prediction,
    Stem,
    Tiles,
)
from napari_mshan.models.tile_scan import (
    CELL,
    CONTRAST_CHANNELS,
    GAIN,
    WHOLE,
    Contrast,
    TileScan,
    local_means,
)
from napari_mshan.settings import Settings

KERNELS = (1, 3, 5, 7)
HEADS = 4
CONTRAST_SPREAD = 0.5
AUXILIARY_WEIGHT, DIVERSITY_WEIGHT, ENTROPY_SHARE = 0.3, 0.05, 0.8


class MultiScale(nn.Module):
    """Parallel convolutions at one resolution: (F, inputs, y, x) to (F, 4 * width, y, x)."""

    def __init__(self, inputs: int, settings: Settings) -> None:
        super().__init__()
        width = len(KERNELS) * settings.branch_width
        kernels = KERNELS if settings.multi_scale else (3,)
        self.branches = nn.ModuleList(nn.Conv2d(inputs, width // len(kernels), k) for k in kernels)
        self.narrow = settings.branch_width < 8
        self.norm = nn.Identity() if settings.tiled else nn.BatchNorm2d(width)

    def forward(self, pixels: Tensor, cell: int = 1) -> Tensor:
        """The maps, averaged over squares of `cell`."""
        weights = [branch.get_parameter("weight") for branch in self.branches]
        biases: list[Tensor] = [branch.get_parameter("bias") for branch in self.branches]
        # A pair of narrow branches, as one convolution, just fills a processor's vectors.
        size, maps = 2 if self.narrow else 1, []
        for start in range(0, len(weights), size):
            own = weights[start : start + size]
            reach = own[-1].shape[-1] // 2
            kernels = torch.cat([F.pad(w, [reach - w.shape[-1] // 2] * 4) for w in own])
            # Zero padding would draw an edge around every field, which reads as texture.
            padded = F.pad(pixels, [reach] * 4, mode="replicate")
            maps.append(F.conv2d(padded, kernels, torch.cat(biases[start : start + size])))
        if cell > 1:
            return torch.cat([local_means(own.relu_(), cell) for own in maps], dim=1)
        return self.norm(torch.cat(maps, dim=1)).relu_()


class DualAttention(nn.Module):
    """Channel attention, then spatial attention. Returns the gated features and the spatial gate.

    Channel weights come from squares of `region` cells, or from the whole field. Squares make a
    large field behave like the small ones that a model may have been trained on.
    """

    def __init__(self, width: int, region: int | None) -> None:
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


class Prototypes(nn.Module):
    """Refines embeddings, (..., D), by their residual from a soft mix of learnt prototypes."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.prototypes = nn.Parameter(torch.randn(count, width) / math.sqrt(width))
        self.refine = nn.Linear(width, width)

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        cosines = F.normalize(embeddings, dim=-1) @ F.normalize(self.prototypes, dim=-1).T
        assignment = (5 * cosines).softmax(-1)
        return embeddings + self.refine(embeddings - assignment @ self.prototypes), assignment


class Aggregator(nn.Module):
    """Self-attention over a bag, (B, N, D), then attention pooling to (B, D)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.before, self.after = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, HEADS, batch_first=True)
        self.score = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1))

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        normed = self.before(tokens)
        mixed, _ = self.attention(
            normed, normed, normed, key_padding_mask=~mask, need_weights=False
        )
        tokens = self.after(tokens + mixed)
        weights = self.score(tokens)[..., 0].masked_fill(~mask, -torch.inf).softmax(1)
        return (weights[..., None] * tokens).sum(1)


class MSHAN(Network):
    """With `tiled`, the bag is a slide's most suspicious tiles; without, its whole fields."""

    def __init__(self, settings: Settings, components: int, classes: int) -> None:
        textured = min(CONTRAST_CHANNELS, components) * (settings.tiled and settings.basis)
        super().__init__(
            settings, Stem(components, settings.bottleneck, textured) if settings.basis else None
        )
        width, embedding = len(KERNELS) * settings.branch_width, settings.embedding
        self.stride = CELL if settings.tiled else 8
        self.inputs = settings.bottleneck if settings.basis else components
        self.convolutions = MultiScale(self.inputs, settings)
        self.contrast = Contrast(textured) if textured else None
        width += 3 * textured
        region = 4 if settings.tiled else None
        self.attention = DualAttention(width, region) if settings.dual_attention else None
        self.scan = TileScan(width, classes) if settings.tiled else None
        self.embed = nn.Linear(width, embedding)
        self.prototypes = (
            Prototypes(embedding, settings.prototypes) if settings.prototypes else None
        )
        self.aggregator = Aggregator(embedding)
        self.main = nn.Linear(embedding, classes)
        self.auxiliary = None if settings.tiled else nn.Linear(embedding, classes)
        self.gate = nn.Parameter(torch.zeros(()))

    @torch.no_grad()
    def prime(self, hints: Hints) -> None:
        """Also wire each lead to its class's tile score, at the lead's tile size."""
        channels = self.stem.prime(hints) if self.stem else {}
        if not (self.scan and self.contrast):
            return
        self.scan.limit(hints.field_side, any(lead.side is None for lead in hints.leads.values()))
        self.contrast.centre.copy_(hints.contrast_centre)
        self.contrast.whitening.copy_(CONTRAST_SPREAD * hints.contrast_whitening)
        head, first = self.scan.head, self.convolutions.branches[0]
        head.weight.mul_(0.1)
        gates = 1.0
        if self.attention:
            gates = 0.25
            for name, parameter in self.attention.named_parameters():
                parameter.mul_(1 if name.startswith("channel.0") else 0.1)
        kernels, biases = first.get_parameter("weight"), first.get_parameter("bias")
        for label, lead in hints.leads.items():
            # Scale the filter so that the two classes' peaks start at logits of about -2 and 2.
            gain = 4 / (lead.class_peak - lead.normal_peak) / GAIN
            if lead.kind == "texture":
                weights = torch.linalg.solve(self.contrast.whitening, lead.weights)
                head.weight[label - 1, -len(weights) :] = gain / gates * weights
            elif label in channels and label <= len(kernels):
                length = lead.weights.norm()
                kernels[label - 1] = 0
                kernels[label - 1, channels[label]] = 1 / kernels.shape[-1] ** 2
                biases[label - 1] = -(lead.centre @ lead.weights) / length
                head.weight[label - 1, label - 1] = gain / gates * length
            else:
                continue
            head.bias[label - 1] = -gain * (lead.class_peak + lead.normal_peak) / 2
            self.scan.mix[lead.side.bit_length() - 2 if lead.side else WHOLE] = 0.7

    @torch.no_grad()
    def channel_weights(self, pixels: Tensor) -> Tensor | None:
        return (
            self.attention.channel_weights(self._features(pixels)).mean((0, 2, 3))
            if self.attention
            else None
        )

    def _features(self, pixels: Tensor) -> Tensor:
        learnt = pixels[:, : self.inputs].contiguous(memory_format=torch.channels_last)
        features = self.convolutions(learnt, CELL if self.scan else 1)
        if self.contrast:
            features = torch.cat([features, self.contrast(pixels[:, self.inputs :])], dim=1)
        return features

    def encode(self, pixels: Tensor) -> Encoding:
        features = self._features(pixels)
        gate = torch.ones_like(features[:, :1])
        if self.attention:
            features, gate = self.attention(features)
        tiles = self.scan(features) if self.scan else features.mean((2, 3))[:, None]
        return Encoding(tiles, features, gate, pixels.shape[2:])

    def classify(self, tiles: Tensor, mask: Tensor) -> Prediction:
        extras, auxiliary, mask = {}, None, mask[..., 0]
        if self.scan:
            auxiliary = self.scan.logits(tiles, mask)
            tokens, fields = self.scan.shortlist(tiles, mask)
        else:
            tokens = tiles[:, :, 0]
            fields = torch.arange(mask.shape[1], device=mask.device).expand_as(mask)
        present = mask.gather(1, fields)
        tokens = self.embed(tokens)
        if self.prototypes:
            tokens, assignment = self.prototypes(tokens)
            extras["usage"] = assignment[present].mean(0)
        pooled = self.aggregator(tokens, present)
        logits = self.main(pooled)
        if self.auxiliary:
            auxiliary = self.auxiliary(pooled)
        if auxiliary is not None and self.settings.auxiliary_head:
            extras["auxiliary"] = auxiliary
            logits = self.gate.sigmoid() * logits + (1 - self.gate.sigmoid()) * auxiliary
        return Prediction(logits, extras)

    def loss(self, prediction: Prediction, batch: Batch) -> Tensor:
        loss = self.cross_entropy(prediction.logits, batch)
        if (auxiliary := prediction.extras.get("auxiliary")) is not None:
            loss += AUXILIARY_WEIGHT * self.cross_entropy(auxiliary, batch)
        if (usage := prediction.extras.get("usage")) is not None:
            entropy = -(usage * usage.clamp(min=1e-8).log()).sum()
            loss += DIVERSITY_WEIGHT * (ENTROPY_SHARE * math.log(len(usage)) - entropy).clamp(min=0)
        return loss

    def maps(self, encoding: Encoding) -> Maps:
        assert encoding.gate is not None
        if self.scan:
            evidence = self.scan.evidence(encoding.features)
            # A pixel reaches the answer only through its gate and a high-scoring tile.
            return Maps(encoding.gate[:, 0] * evidence.amax(1).sigmoid(), evidence)
        cells = local_means(encoding.features, self.stride)
        logits = self.field_logits(Tiles.joined([cells.permute(0, 2, 3, 1).flatten(0, 2)[:, None]]))
        logits = logits.unflatten(0, (len(cells), *cells.shape[2:])).permute(0, 3, 1, 2)
        return Maps(local_means(encoding.gate, self.stride)[:, 0], logits[:, 1:] - logits[:, :1])
