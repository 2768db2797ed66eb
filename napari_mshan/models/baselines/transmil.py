"""TransMIL (Shao et al., 2021): two transformer layers around a convolutional position encoding.

Attention is exact. The paper's Nystrom approximation saves memory, which torch's fused attention
saves too.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.models.aggregator import Aggregator, Features, Output
from napari_mshan.models.baselines.self_attention import SelfAttention, without_padding
from napari_mshan.settings.components import TransformerSettings


class TransMIL(Aggregator):
    def __init__(self, settings: TransformerSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        width = features.width
        self.project = nn.Sequential(nn.Linear(width, width), nn.ReLU())
        self.token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.first = SelfAttention(width, settings.heads)
        self.second = SelfAttention(width, settings.heads)
        self.position = nn.ModuleList(
            nn.Conv2d(width, width, k, padding=k // 2, groups=width) for k in (3, 5, 7)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        return Output(without_padding(self._logits, bags, mask), {})

    def _logits(self, bags: Tensor) -> Tensor:
        side = math.isqrt(bags.shape[1] - 1) + 1
        tiles = self.project(bags)
        tiles = torch.cat([tiles, tiles[:, : side**2 - bags.shape[1]]], dim=1)
        tokens = self.first(torch.cat([self.token.expand(len(bags), -1, -1), tiles], dim=1))
        square = tokens[:, 1:].mT.unflatten(2, (side, side))
        square = square + sum(convolution(square) for convolution in self.position)
        return self.head(self.second(torch.cat([tokens[:, :1], square.flatten(2).mT], dim=1))[:, 0])


class ProbedTransMIL(TransMIL):
    """Over a frozen encoder. No weights pass a probe's logits through layer normalisations.

    So they go around, pooled by their softmax, and the transformer starts silent.
    """

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        logits = super().forward(bags, mask).logits
        scores = bags[..., : logits.shape[1] - 1]
        weights = scores.masked_fill(~mask[..., None], -torch.inf).softmax(1)
        return Output(logits + F.pad((weights * scores).sum(1), (1, 0)), {})

    def start_from_logits(self) -> None:
        for parameter in self.head[1].parameters():
            nn.init.zeros_(parameter)
