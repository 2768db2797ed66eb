"""RNN-MIL (Campanella et al., 2019): a tile classifier, then a recurrent network over its best."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.models.aggregator import Aggregator, Features, Output
from napari_mshan.models.baselines.initialisation import LIMIT, carry, read_out
from napari_mshan.models.baselines.two_stages import TwoStages
from napari_mshan.settings.components import AggregatorSettings

TOP_TILES, STATE = 10, 128


class TopTile(Aggregator):
    """A bag's logits are those of its most suspicious tile."""

    def __init__(self, settings: AggregatorSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        self.head = nn.Linear(features.width, classes - 1)

    def attention_scores(self, embeddings: Tensor) -> Tensor:
        return self.head(embeddings).logsumexp(-1)

    def best(self, bags: Tensor, mask: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Up to `count` tiles of each bag, the most suspicious first, and their mask."""
        scores = self.attention_scores(bags).masked_fill(~mask, -torch.inf)
        order = scores.topk(min(count, bags.shape[1]), 1).indices
        return bags.take_along_dim(order[..., None], 1), mask.gather(1, order)

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        return Output(F.pad(self.head(self.best(bags, mask, 1)[0][:, 0]), (1, 0)), {})

    def start_from_logits(self) -> None:
        carry(self.head, self.head.out_features)


class Recurrent(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.from_tile, self.from_state = nn.Linear(width, STATE), nn.Linear(STATE, STATE)
        self.head = nn.Linear(STATE, classes)

    def forward(self, tiles: Tensor, mask: Tensor) -> Tensor:
        inputs = self.from_tile(tiles)
        state = torch.zeros_like(inputs[:, 0])
        for tile, real in zip(inputs.unbind(1), mask.unbind(1), strict=True):
            state = torch.where(real[:, None], (tile + self.from_state(state)).relu(), state)
        return self.head(state)


class RNNMIL(TwoStages):
    first: TopTile
    second: Recurrent

    def __init__(self, settings: AggregatorSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        self.first = TopTile(settings, features, classes)
        self.second = Recurrent(features.width, classes)

    def second_logits(self, bags: Tensor, mask: Tensor) -> Tensor:
        """The most suspicious tile is read last."""
        return self.second(*(part.flip(1) for part in self.first.best(bags, mask, TOP_TILES)))

    def start_second(self, bags: Iterable[tuple[Tensor, Tensor]]) -> None:
        classifier, second = self.first.head, self.second
        count = classifier.out_features
        second.from_tile.weight[:count] = classifier.weight
        second.from_tile.bias[:count] = classifier.bias
        carry(second.from_state, count, 0, LIMIT)
        read_out(second.head, -LIMIT)
