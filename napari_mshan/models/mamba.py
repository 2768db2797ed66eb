"""Mamba's selective scan in plain torch, so that it runs on the CPU, CUDA and MPS."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

STATES, CONVOLUTION = 4, 4


def selective_scan(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """`h = exp(delta * a) * h + delta * b * u`, and `y = c @ h`, at each position in turn.

    `u`, `delta` and the result are (position, batch, channel); `b` and `c` are
    (position, batch, state); `a` is (state, channel). One step's state stays in the cache, and
    `unbind` spares the backward pass a full-size gradient for every step.
    """
    state, outputs = u.new_zeros(u.shape[1], *a.shape), []
    steps = (delta[:, :, None], (delta * u)[:, :, None], b[..., None], c[..., None])
    for step, drive, into, out in zip(*(part.unbind() for part in steps), strict=True):
        state = torch.addcmul(drive * into, (step * a).exp(), state)
        outputs.append((state * out).sum(1))
    return torch.stack(outputs)


class Mamba(nn.Module):
    """A residual Mamba block over a tile's positions in reading order, (N, channel, y, x)."""

    def __init__(self, width: int, expansion: int) -> None:
        super().__init__()
        inner, rank = expansion * width, math.ceil(width / 16)
        self.sizes = (rank, STATES, STATES)
        self.norm = nn.LayerNorm(width)
        self.widen = nn.Linear(width, 2 * inner, bias=False)
        self.convolution = nn.Conv2d(
            inner, inner, (1, CONVOLUTION), padding=(0, CONVOLUTION - 1), groups=inner
        )
        self.select = nn.Linear(inner, sum(self.sizes), bias=False)
        self.step = nn.Linear(rank, inner)
        self.log_decay = nn.Parameter(torch.arange(1.0, STATES + 1).log()[:, None].repeat(1, inner))
        self.skip = nn.Parameter(torch.ones(inner))
        self.narrow = nn.Linear(inner, width, bias=False)
        with torch.no_grad():  # step sizes start spread from 0.01 to 0.5, through the softplus
            self.step.bias.copy_(torch.logspace(-2, math.log10(0.5), inner).expm1().log())

    def forward(self, maps: Tensor) -> Tensor:
        tokens = maps.permute(0, 2, 3, 1).flatten(1, 2)
        u, gate = self.widen(self.norm(tokens)).chunk(2, dim=2)
        causal = self.convolution(u.contiguous()[:, None].permute(0, 3, 1, 2))[
            :, :, 0, : u.shape[1]
        ]
        u = F.silu(causal.permute(2, 0, 1).contiguous())
        low, b, c = self.select(u).split(self.sizes, dim=2)
        y = selective_scan(
            u.float(),
            F.softplus(self.step(low)).float(),
            -self.log_decay.exp(),
            b.float(),
            c.float(),
        )
        mixed = self.narrow((y + self.skip * u).transpose(0, 1) * F.silu(gate))
        return (tokens + mixed).unflatten(1, maps.shape[2:]).permute(0, 3, 1, 2)
