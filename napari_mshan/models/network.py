"""What the training loop and diagnosis need of any architecture.

Class 0 is the normal class. Shapes use F for fields, B for bags, T for tiles, D for an
embedding's width and K for classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.settings import Settings

SLAB_PIXELS, HALO = 400_000, 32


class Encoding(NamedTuple):
    tiles: Tensor
    """(F, T, D): the embeddings that the head sees."""
    features: Tensor
    """What the architecture draws its maps from."""
    gate: Tensor | None
    """(F, 1, y, x): spatial attention, in [0, 1], where the architecture has it."""
    shape: tuple[int, ...]
    """(y, x) of the input."""


class Tiles(NamedTuple):
    """The embeddings of fields of any sizes, (F, T, D), and which are real, (F, T)."""

    values: Tensor
    mask: Tensor

    @classmethod
    def joined(cls, parts: Sequence[Tensor]) -> "Tiles":
        most = max(part.shape[1] for part in parts)
        values = torch.cat([F.pad(part, (0, 0, 0, most - part.shape[1])) for part in parts])
        counts = torch.tensor([part.shape[1] for part in parts for _ in range(len(part))])
        return cls(values, (torch.arange(most) < counts[:, None]).to(values.device))


class Prediction(NamedTuple):
    logits: Tensor
    """(B, K)."""
    extras: dict[str, Tensor]
    """What the architecture's own loss needs."""


class Maps(NamedTuple):
    attention: Tensor
    """(F, y, x), in [0, 1]."""
    evidence: Tensor
    """(F, K - 1, y, x): each class's logit against the normal class."""


@dataclass(frozen=True)
class Batch:
    """Pieces of fields, stacked by shape, and where each belongs."""

    stacks: list[Tensor]
    """Each (piece, y, x, component)."""
    progress: float
    """The share of training done."""
    slots: Tensor
    """(B, F): positions among the stacks' pieces, or -1 for padding."""
    labels: Tensor
    """(B,)."""
    weights: Tensor
    """(B,): evens out the classes."""
    targets: Tensor
    """(B, F, K - 1): each piece's pseudo-label, in a phase that has them."""


class Lead(NamedTuple):
    """A linear filter whose best window tells one class from the normal one."""

    kind: str
    """'spectrum' if it weighs components, or 'texture' if it weighs their local contrast."""
    side: int | None
    """Of its window, in cells; None for the mean of the whole slide."""
    weights: Tensor
    centre: Tensor
    normal_peak: float
    class_peak: float
    """The mean, over slides, of the highest `(window - centre) @ weights`."""
    separation: float


class Hints(NamedTuple):
    """What a survey of the training slides found."""

    field_side: int
    """The usual shorter side of a field, binned."""
    structure: Tensor
    """(direction, component): where fields vary most against their noise, the clearest first."""
    contrast_centre: Tensor
    contrast_whitening: Tensor
    leads: dict[int, Lead]
    """By class, where a convincing one exists."""


class Phase(NamedTuple):
    """One pass over the training set in each epoch."""

    batches: Literal["bags", "tiles"]
    loss: Callable[[Batch], Tensor]
    parameters: list[nn.Parameter]
    targets: Callable[[Tensor, Tensor, Tensor, float], Tensor] | None = None
    """Makes pseudo-labels from every piece's scores, label and slide, and the progress."""
    span: tuple[float, float] = (0, 1)
    """The part of training in which it runs."""
    bag_size: int | None = None
    """The most pieces in a bag, if fewer than memory allows."""
    rate: float = 1.0
    """Scales the learning rate."""
    own_statistics: bool = True
    """Whether BatchNorm may use the batch's statistics. Top-scoring tiles would skew them."""
    prior: bool = False
    """Whether its pseudo-labels may start from a linear model's scores."""


class Stem(nn.Module):
    """Components to a few channels: learnt ones, then fixed ones.

    It is linear, so diagnosis folds it into the spectral projection.
    """

    fixed: Tensor

    def __init__(self, components: int, learnt: int, fixed: int = 0) -> None:
        super().__init__()
        self.weight = nn.Linear(components, learnt, bias=False).weight
        self.register_buffer("fixed", torch.eye(fixed, components))

    @property
    def matrix(self) -> Tensor:
        """(channel, component)."""
        return torch.cat([self.weight, self.fixed])

    def forward(self, components: Tensor) -> Tensor:
        return F.linear(components, self.matrix)

    @torch.no_grad()
    def prime(self, hints: Hints) -> dict[int, int]:
        """Start on tissue structure and the spectral leads; return each such class's channel."""
        for rows in (self.weight[: len(self.weight) // 2], self.fixed):
            rows[: len(hints.structure)] = hints.structure[: len(rows)]
        spectral = [label for label, lead in hints.leads.items() if lead.kind == "spectrum"]
        channels = dict(zip(spectral, range(len(self.weight) - 1, 0, -1), strict=False))
        for label, channel in channels.items():
            self.weight[channel] = F.normalize(hints.leads[label].weights, dim=0)
        return channels


class Network(nn.Module, ABC):
    """An encoder, a head and their training phases."""

    stride = 1
    """Input pixels for each cell of the maps."""
    tile: int | None = None
    """Input pixels a side of a tile, where tiles are encoded apart from one another."""

    def __init__(self, settings: Settings, stem: Stem | None) -> None:
        super().__init__()
        self.settings, self.stem = settings, stem

    @abstractmethod
    def encode(self, pixels: Tensor) -> Encoding:
        """Encode the stem's output, (F, channel, y, x)."""

    @abstractmethod
    def classify(self, tiles: Tensor, mask: Tensor) -> Prediction:
        """Pool bags of embeddings, (B, F, T, D); `mask`, (B, F, T), is false on padding."""

    @abstractmethod
    def maps(self, encoding: Encoding) -> Maps:
        """Where the encoder looked, and what it found there."""

    def prime(self, hints: Hints) -> None:
        """Set the starting weights from a survey."""
        if self.stem:
            self.stem.prime(hints)

    def loss(self, prediction: Prediction, batch: Batch) -> Tensor:
        return self.cross_entropy(prediction.logits, batch)

    def channel_weights(self, pixels: Tensor) -> Tensor | None:
        """The paper's raw channel attention, one weight for each feature, where there is one."""
        return None

    def phases(self) -> list[Phase]:
        return [Phase("bags", self.bag_loss, list(self.parameters()))]

    def field_logits(self, tiles: Tiles) -> Tensor:
        """(F, K): what the head says of each field alone."""
        return self.classify(tiles.values[:, None], tiles.mask[:, None]).logits

    def slide_logits(self, tiles: Tiles) -> Tensor:
        """(K,)."""
        return self.classify(tiles.values[None], tiles.mask[None]).logits[0]

    def pixels(self, components: Tensor) -> Tensor:
        """(F, y, x, component), through the stem, as `encode` takes it."""
        return (self.stem(components) if self.stem else components).permute(0, 3, 1, 2)

    def encode_components(self, components: Tensor) -> Encoding:
        return self.encode(self.pixels(components))

    def bags(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """A batch's embeddings and mask, as `classify` takes them."""
        tiles = Tiles.joined([self.encode_components(stack).tiles for stack in batch.stacks])
        return tiles.values[batch.slots], tiles.mask[batch.slots] & (batch.slots >= 0)[..., None]

    def bag_loss(self, batch: Batch) -> Tensor:
        return self.loss(self.classify(*self.bags(batch)), batch) + self.sparsity(batch.progress)

    def cross_entropy(self, logits: Tensor, batch: Batch) -> Tensor:
        smoothing = self.settings.label_smoothing
        losses = F.cross_entropy(logits, batch.labels, reduction="none", label_smoothing=smoothing)
        return (losses * batch.weights).mean()

    def sparsity(self, progress: float) -> Tensor | float:
        """A group lasso on the stem's inputs, ramped in once the network has found its signal."""
        if not self.stem:
            return 0.0
        ramp = min(max(4 * progress - 1, 0), 1)
        return ramp * self.settings.sparsity * self.stem.weight.norm(dim=0).sum()


def slabs(height: int, width: int) -> list[tuple[range, range]]:
    """Cut a very large field into runs of rows: each as read, and without its overlap."""
    step = max(SLAB_PIXELS // width // HALO, 4) * HALO
    if height <= step + 2 * HALO:
        return [(range(height), range(height))]
    owned = (range(height)[start : start + step] for start in range(0, height, step))
    return [(range(height)[max(0, own.start - HALO) : own.stop + HALO], own) for own in owned]


def log_odds(logits: Tensor) -> Tensor:
    """Of any other class against the normal one."""
    return logits[..., 1:].logsumexp(-1) - logits[..., 0]
