"""The contract of an aggregator: from a masked bag to slide logits, tile logits and attention."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.models.bags import Batch
from napari_mshan.models.encoder import Encoding
from napari_mshan.models.probe import FilterBank
from napari_mshan.settings.components import AggregatorSettings

if TYPE_CHECKING:
    from napari_mshan.models.network import Network


class Features(NamedTuple):
    """What an aggregator knows of its encoder. See `TileEncoder`."""

    width: int
    local: bool


class Output(NamedTuple):
    logits: Tensor
    """(B, K)."""
    extras: dict[str, Tensor]
    """What the aggregator's own loss needs."""


class Maps(NamedTuple):
    attention: Tensor
    """(F, y, x), in [0, 1]."""
    evidence: Tensor
    """(F, K - 1, y, x): each class's logit against the normal class."""


class Phase(NamedTuple):
    """One pass over the training set in each epoch, with an optimiser of its own."""

    batches: Literal["bags", "tiles", "outlines"]
    loss: Callable[[Network, Batch], Tensor]
    frozen: nn.Module | None = None
    """The part of the network that it does not train."""
    pseudo_labels: Callable[[Tensor, Tensor, Tensor, float], Tensor] | None = None
    """Makes them from every tile's scores, slide label and slide, and the progress."""
    span: tuple[float, float] = (0, 1)
    """The part of training in which it runs."""
    bag_size: int | None = None
    """The most tiles in a bag, if fewer than memory allows."""
    rate: float = 1.0
    """Scales the learning rate."""
    batch_statistics: bool = True
    """Whether BatchNorm may use the batch's statistics. Top-scoring tiles would skew them."""
    uses_probe: bool = False
    """Whether its pseudo-labels start from the linear probe's tile scores."""
    trained: nn.Module | None = None
    """The only part of the network that it trains, if not all."""
    prepare: Callable[[Iterable[tuple[Tensor, Tensor]]], None] | None = None
    """Called before its first epoch, with each training slide's bag and mask."""


class Aggregator(nn.Module, ABC):
    """A subclass writes `forward`. The rest has defaults that suit any pooling of embeddings."""

    def __init__(self, settings: AggregatorSettings, features: Features, classes: int) -> None:
        super().__init__()
        self.label_smoothing = settings.label_smoothing

    @abstractmethod
    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        """Pool bags, (B, N, D). `mask`, (B, N), is false on padding."""

    def instances(self, encoding: Encoding) -> Tensor:
        """(F, instance, D): all that `forward` needs of each field, and all that is kept of it."""
        return encoding.embeddings

    @property
    def window(self) -> int | None:
        """Cells a side of its usual instance, where that is a window and not a whole tile."""
        return None

    def prototype_cosines(self, embeddings: Tensor) -> Tensor | None:
        """(..., prototype), where it has prototypes."""
        return None

    def field_logits(self, bags: Tensor, mask: Tensor) -> Tensor:
        """(F, K), for bags that are single fields."""
        return self(bags, mask).logits

    def tile_logits(self, embeddings: Tensor) -> Tensor:
        """(..., D) to (..., K - 1): each embedding as a bag of one, against the normal class."""
        bags = embeddings.reshape(-1, 1, embeddings.shape[-1])
        logits = self(bags, bags.new_ones(len(bags), 1, dtype=torch.bool)).logits
        return (logits[:, 1:] - logits[:, :1]).unflatten(0, embeddings.shape[:-1])

    def ranking_scores(self, bags: Tensor, mask: Tensor) -> Tensor:
        """(B, K - 1), for bags of one tile: what training samples and pseudo-labels tiles by."""
        logits = self(bags, mask).logits
        return logits[:, 1:] - logits[:, :1]

    def pooling_weights(self, bags: Tensor, mask: Tensor) -> Tensor:
        """(B, N): each instance's share in its bag's embedding."""
        scores = self.attention_scores(bags)
        scores = torch.zeros_like(bags[..., 0]) if scores is None else scores
        return scores.masked_fill(~mask, -torch.inf).softmax(1)

    def attention_scores(self, embeddings: Tensor) -> Tensor | None:
        """(...,): attention before its softmax, if a lone tile has such a score."""
        return None

    def maps(self, encoding: Encoding) -> Maps:
        cells = encoding.cells.permute(0, 2, 3, 1)
        tiles = self.tile_logits(cells.mean((1, 2), keepdim=True))
        evidence, scores = (
            cell_evidence(self.tile_logits(cells), tiles),
            self.attention_scores(cells),
        )
        attention = (evidence.amax(3) if scores is None else scores).sigmoid()
        return Maps(
            encoding.paste(attention[:, None])[:, 0], encoding.paste(evidence.permute(0, 3, 1, 2))
        )

    def initialise(self, probe: FilterBank, readouts: dict[int, Tensor]) -> None:
        """Start from a linear probe. `readouts` are what `TileEncoder.initialise` returned."""

    def start_from_logits(self) -> None:
        """Start from the first K - 1 features, which are a linear probe's logits for each tile."""

    def phases(self) -> list[Phase]:
        return [Phase("bags", self.bag_loss)]

    def bag_loss(self, network: Network, batch: Batch) -> Tensor:
        output = self(*network.bags(batch))
        return self.loss(output, batch) + network.encoder.penalty(batch.progress)

    def loss(self, output: Output, batch: Batch) -> Tensor:
        return self.cross_entropy(output.logits, batch)

    def cross_entropy(self, logits: Tensor, batch: Batch) -> Tensor:
        smoothing = self.label_smoothing
        losses = F.cross_entropy(logits, batch.labels, reduction="none", label_smoothing=smoothing)
        return (losses * batch.weights).mean()


def cell_evidence(cells: Tensor, tiles: Tensor) -> Tensor:
    """Cells' logits, shrunk towards their tile's, so that a negative tile has no positive cell."""
    return torch.minimum((3 * cells + tiles) / 4, torch.where(tiles < 0, tiles / 8, torch.inf))
