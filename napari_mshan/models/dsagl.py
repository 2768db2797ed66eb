"""DSAGL: a teacher and a student on one VSSMamba encoder."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.models.mamba import Mamba
from napari_mshan.models.network import Batch, Encoding, Maps, Phase, Prediction, Tiles
from napari_mshan.models.pseudo_labels import hybrid_loss, pseudo_labels
from napari_mshan.models.tiled import TiledNetwork, cell_evidence, convolutional_stem
from napari_mshan.settings import Settings

CORRECTION = 0.1
"""The most, in logits, by which the default teacher moves a student's score."""
OFFSET_GAIN = 30.0
"""The teacher takes few steps, so its bias takes long ones."""
SHORTLIST, TEACHER_BAG, TEACHER_RATE = 8, 16, 0.1
"""The default teacher pools its best tiles, learns from small bags, and takes small steps."""


class ChannelAttention(nn.Module):
    """ECA: a gate on each channel, from a convolution over the neighbouring channels' means."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Conv1d(1, 1, 3, padding=1, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        return maps * self.mix(maps.mean((2, 3))[:, None])[:, 0, :, None, None].sigmoid()


class VSSMamba(nn.Module):
    """Three paths, summed, then one last convolution: (N, inputs, y, x) to (N, 4 * width, h, w)."""

    def __init__(self, inputs: int, tile: int, settings: Settings) -> None:
        super().__init__()
        narrow, wide, dropout = 2 * settings.width, 4 * settings.width, settings.dropout
        self.stem = convolutional_stem(inputs, settings.width, tile, settings.context)
        stages: list[nn.Module] = []
        for depth in range(max(1, settings.mamba_depth)):
            channels = wide if depth else narrow
            if settings.mamba and settings.mamba_depth:
                stages += [
                    Mamba(channels, settings.mamba_expansion),
                    nn.Dropout(dropout),
                    ChannelAttention(),
                ]
            stages.append(_halving(channels, wide, settings.context))
        self.main = nn.Sequential(*stages)
        self.sides = settings.mamba
        if self.sides:
            self.attention, self.dropout = ChannelAttention(), nn.Dropout(dropout)
            self.from_stem, self.from_input = nn.Conv2d(narrow, wide, 1), nn.Conv2d(inputs, wide, 1)
        self.last = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(wide, wide, settings.context, padding=settings.context // 2, bias=False),
            nn.BatchNorm2d(wide),
            nn.ReLU(inplace=True),
        )

    def forward(self, tiles: Tensor) -> Tensor:
        early = self.stem(tiles)
        maps = self.main(early)
        if self.sides:
            attended = self.from_stem(_shrunk(self.attention(early), maps))
            maps = (
                maps + self.dropout(attended) + self.dropout(self.from_input(_shrunk(tiles, maps)))
            )
        return self.last(maps)


def _halving(inputs: int, outputs: int, context: int) -> nn.Module:
    """Without context, a cell sees little beyond itself, and so evidence stays on its nest."""
    if context > 1:
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs)
        )
    mixing = nn.Conv2d(inputs, outputs, 1, bias=False)
    return nn.Sequential(nn.AvgPool2d(2, ceil_mode=True), mixing, nn.BatchNorm2d(outputs))


def _shrunk(maps: Tensor, like: Tensor) -> Tensor:
    """Average down to the size of `like`. MPS has no adaptive pooling for uneven sizes."""
    square = [-(-have // want) for have, want in zip(maps.shape[2:], like.shape[2:], strict=True)]
    pooled = F.avg_pool2d(maps, square, ceil_mode=True)
    return pooled if pooled.shape[2:] == like.shape[2:] else F.interpolate(pooled, like.shape[2:])


class FASA(nn.Module):
    """Multi-scale convolutions under a channel gate and a spatial gate. Shapes are kept."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = max(4, width // 8)
        self.narrow, self.widen = nn.Conv2d(width, inner, 1), nn.Conv2d(inner, width, 1)
        self.branches = nn.ModuleList(nn.Conv2d(inner, inner, k, padding=k // 2) for k in (3, 5, 7))
        self.fuse = nn.Conv2d(3 * inner, inner, 1)
        self.channel = nn.Sequential(
            nn.Linear(inner, inner // 2), nn.ReLU(), nn.Linear(inner // 2, inner)
        )
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, maps: Tensor) -> Tensor:
        narrow = self.narrow(maps)
        fused = self.fuse(torch.cat([branch(narrow) for branch in self.branches], dim=1)).relu()
        channel = self.channel(fused.mean((2, 3))).sigmoid()[..., None, None]
        spatial = self.spatial(torch.stack([fused.mean(1), fused.amax(1)], dim=1)).sigmoid()
        return self.widen(fused * channel + fused * spatial)


class DSAGL(TiledNetwork):
    """A tile's embedding is its two sets of scores: the teacher's, then the student's."""

    def __init__(self, settings: Settings, components: int, classes: int) -> None:
        super().__init__(settings, components)
        wide = 4 * settings.width
        self.literal = settings.preset == "paper"
        self.encoder = VSSMamba(self.inputs, self.tile, settings)
        self.teacher = nn.Sequential(
            FASA(wide) if settings.fasa else nn.Identity(), nn.Conv2d(wide, classes - 1, 1)
        )
        if settings.student and not self.literal:
            nn.init.zeros_(self.teacher[1].get_parameter("weight"))
        self.offset = nn.Parameter(torch.zeros(classes - 1))
        self.student = nn.Conv2d(wide, classes - 1, 1) if settings.student else None

    def encode(self, pixels: Tensor) -> Encoding:
        tiles = self.cut(pixels)
        features = self.encoder(tiles)
        if self.settings.mirror and torch.is_inference_mode_enabled():
            features = (features + self.encoder(tiles.flip(3)).flip(3)) / 2
        teacher = self.teacher(features)
        cells = self.student(features) if self.student else teacher
        scores, student = self._pooled(teacher), self._pooled(cells)
        if self.student and not self.literal:
            # A few hundred bag labels cannot train a scorer, but they can correct one.
            scores = student.detach() + CORRECTION * scores.tanh()
        return Encoding(
            torch.cat([scores, student], dim=1).unflatten(0, (len(pixels), -1)),
            cells,
            None,
            pixels.shape[2:],
        )

    def classify(self, tiles: Tensor, mask: Tensor) -> Prediction:
        scores, present = tiles.flatten(1, 2).chunk(2, dim=2)[0], mask.flatten(1)[..., None]
        ranked = scores.masked_fill(~present, -torch.inf)
        if (
            not self.literal and ranked.shape[1] > SHORTLIST
        ):  # or thousands of tiles would drown one
            ranked = ranked.masked_fill(
                ranked < ranked.topk(SHORTLIST, dim=1).values[:, -1:], -torch.inf
            )
        pooled = (ranked.softmax(1) * scores).sum(1)
        return Prediction(F.pad(pooled + OFFSET_GAIN * self.offset, (1, 0)), {})

    def field_logits(self, tiles: Tiles) -> Tensor:
        student = tiles.values.chunk(2, dim=2)[1]
        return F.pad(student.masked_fill(~tiles.mask[..., None], -torch.inf).amax(1), (1, 0))

    def maps(self, encoding: Encoding) -> Maps:
        """The student is linear over its last convolution, so its cells' scores are Grad-CAM."""
        cells = encoding.features
        bias = (self.student or self.teacher[1]).get_parameter("bias")[:, None, None]
        cam = (cells - bias).relu().amax(1, keepdim=True)
        evidence = cell_evidence(cells, self._pooled(cells)[..., None, None])
        return Maps(
            (self.paste(cam, encoding.shape)[:, 0] / 8).tanh(), self.paste(evidence, encoding.shape)
        )

    def phases(self) -> list[Phase]:
        def without(head: nn.Module | None) -> list[nn.Parameter]:
            left_out = set(head.parameters()) if head else set()
            return [parameter for parameter in self.parameters() if parameter not in left_out]

        if not self.student:
            return [Phase("bags", self.teacher_loss, without(None))]
        if self.settings.alternation == "joint":
            return [Phase("bags", self.joint_loss, without(None), targets=self.targets)]
        first, second = (
            ((0, 0.5), (0.5, 1)) if self.settings.alternation == "sequential" else ((0, 1), (0, 1))
        )
        teacher = Phase("bags", self.teacher_loss, without(self.student), span=first)
        if not self.literal and self.settings.alternation == "alternating":
            teacher = teacher._replace(
                bag_size=TEACHER_BAG, rate=TEACHER_RATE, own_statistics=False
            )
        return [
            teacher,
            Phase(
                "tiles",
                self.student_loss,
                without(self.teacher),
                self.targets,
                second,
                prior=self.settings.pseudo_labels == "posterior",
            ),
        ]

    def targets(self, scores: Tensor, labels: Tensor, slides: Tensor, progress: float) -> Tensor:
        return pseudo_labels(scores, labels, slides, self.settings.pseudo_labels, progress)

    def teacher_loss(self, batch: Batch) -> Tensor:
        return self._bag_loss(*self.bags(batch), batch)

    def student_loss(self, batch: Batch) -> Tensor:
        assert self.student
        targets = torch.empty_like(batch.targets[:, 0]).index_copy_(
            0, batch.slots[:, 0], batch.targets[:, 0]
        )
        scores, blends = [], []
        for stack, own in zip(
            batch.stacks, targets.split(list(map(len, batch.stacks))), strict=True
        ):
            if (
                self.settings.mixup
            ):  # a blend cannot be learnt by heart, and nor can its wrong label
                share = (self.settings.mixup * torch.rand(len(stack), 1)).to(stack.device)
                stack = stack.lerp(stack.roll(1, 0), share[..., None, None])
                own = own.lerp(own.roll(1, 0), share)
            scores.append(self._pooled(self.student(self.encoder(self.cut(self.pixels(stack))))))
            blends.append(own)
        return hybrid_loss(
            torch.cat(scores).float(), torch.cat(blends), self.settings
        ) + self.sparsity(batch.progress)

    def joint_loss(self, batch: Batch) -> Tensor:
        tiles, mask = self.bags(batch)
        present, student = batch.slots >= 0, tiles[:, :, 0].chunk(2, dim=2)[1]
        return self._bag_loss(tiles, mask, batch) + hybrid_loss(
            student[present].float(), batch.targets[present], self.settings
        )

    def _pooled(self, cells: Tensor) -> Tensor:
        """A tile's scores from its cells', (N, K - 1, h, w).

        A mean rewards the scan for spreading a small nest's score over its whole tile.
        """
        if self.settings.context > 1:
            return cells.mean((2, 3))
        return cells.logsumexp((2, 3)) - math.log(cells.shape[2] * cells.shape[3])

    def _bag_loss(self, tiles: Tensor, mask: Tensor, batch: Batch) -> Tensor:
        logits = self.classify(tiles, mask).logits
        truth = F.one_hot(batch.labels, logits.shape[1])[:, 1:].float()
        truth = truth + self.settings.label_smoothing * (0.5 - truth)
        return F.binary_cross_entropy_with_logits(
            logits[:, 1:].float(), truth, batch.weights[:, None]
        )
