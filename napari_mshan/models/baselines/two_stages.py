"""Methods that train one aggregator with the encoder, then freeze both and train a second."""

from abc import abstractmethod
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from napari_mshan.models.aggregator import Aggregator, Features, Output, Phase
from napari_mshan.models.bags import Batch
from napari_mshan.models.network import Network
from napari_mshan.settings.components import AggregatorSettings

FIRST_STAGE = 2 / 3
"""Its share of the epochs. The second starts from its answers, and so needs fewer."""


class TwoStages(Aggregator):
    first: Aggregator
    second: nn.Module
    begun: Tensor
    """Whether training reached the second stage. Until then, the first one answers."""

    def __init__(self, settings: AggregatorSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        self.register_buffer("begun", torch.zeros(()))

    @abstractmethod
    def second_logits(self, bags: Tensor, mask: Tensor) -> Tensor: ...

    @abstractmethod
    def start_second(self, bags: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Make it answer as the first does. `bags` are the training slides', with their masks."""

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        return Output(self.second_logits(bags, mask), {}) if self.begun else self.first(bags, mask)

    def attention_scores(self, embeddings: Tensor) -> Tensor | None:
        return self.first.attention_scores(embeddings)

    def start_from_logits(self) -> None:
        self.first.start_from_logits()

    def phases(self) -> list[Phase]:
        return [
            Phase(
                "bags",
                self.first.bag_loss,
                frozen=self.second,
                span=(0, FIRST_STAGE),
                prepare=self._restart,
            ),
            Phase(
                "bags",
                self._second_loss,
                trained=self.second,
                span=(FIRST_STAGE, 1),
                batch_statistics=False,
                prepare=self._begin,
            ),
        ]

    def _restart(self, bags: Iterable[tuple[Tensor, Tensor]]) -> None:
        self.begun.zero_()

    def _begin(self, bags: Iterable[tuple[Tensor, Tensor]]) -> None:
        self.start_second(bags)
        self.begun.fill_(1)

    def _second_loss(self, network: Network, batch: Batch) -> Tensor:
        with torch.no_grad():
            bags, mask = network.bags(batch)
        return self.cross_entropy(self.second_logits(bags, mask), batch)
