"""DSAGL as published: a VSSMamba encoder, under a teacher that learns from bags and a student that
learns from the teacher's pseudo-labels.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.models.aggregator import Aggregator, Features, Maps, Output, Phase, cell_evidence
from napari_mshan.models.bags import Batch
from napari_mshan.models.cnn import block, convolutional_stem, stem_halvings
from napari_mshan.models.encoder import Encoding, TileEncoder
from napari_mshan.models.mamba import Mamba
from napari_mshan.models.network import Network
from napari_mshan.models.pseudo_labels import PROBE_UNTIL, hybrid_loss, pseudo_labels
from napari_mshan.settings.components import DSAGLSettings, VSSMambaSettings

LARGEST_SCAN = 16
"""Cells a side that Mamba may be given."""


class ChannelAttention(nn.Module):
    """ECA: a gate on each channel, from a convolution over the neighbouring channels' means."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Conv1d(1, 1, 3, padding=1, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        return maps * self.mix(maps.mean((2, 3))[:, None])[:, 0, :, None, None].sigmoid()


class VSSMamba(TileEncoder):
    """Three paths, summed, then one last convolution: to feature maps of 4 * width channels."""

    def __init__(self, settings: VSSMambaSettings, components: int, binning: int) -> None:
        super().__init__(settings, components, binning)
        self.tile = tile = max(4, settings.tile // binning)
        narrow, wide, dropout = 2 * settings.width, 4 * settings.width, settings.dropout
        inputs, self.width, self.cost = self.inputs, wide, settings.width**2
        self.local, self.mirror = settings.context == 1, settings.mirror
        smallest, halvings = settings.smallest_map or 0, stem_halvings(tile)
        if smallest:
            halvings = max(1, math.ceil(math.log2(tile / LARGEST_SCAN)))
        self.stem = convolutional_stem(inputs, settings.width, halvings, settings.context)
        side = math.ceil(tile / 2**halvings)
        stages: list[nn.Module] = []
        for depth in range(max(1, settings.mamba_depth)):
            channels = wide if depth else narrow
            if settings.mamba and settings.mamba_depth:
                stages += [
                    Mamba(channels, settings.mamba_expansion)
                    if settings.scan
                    else block(channels, channels),
                    nn.Dropout(dropout),
                    ChannelAttention(),
                ]
            stride = 2 if math.ceil(side / 2) >= smallest else 1
            side = math.ceil(side / stride)
            stages.append(_downsampling(channels, wide, settings.context, stride))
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
        if self.mirror and torch.is_inference_mode_enabled():
            return (self._paths(tiles) + self._paths(tiles.flip(3)).flip(3)) / 2
        return self._paths(tiles)

    def _paths(self, tiles: Tensor) -> Tensor:
        early = self.stem(tiles)
        maps = self.main(early)
        if self.sides:
            attended = self.from_stem(_shrunk(self.attention(early), maps))
            maps = (
                maps + self.dropout(attended) + self.dropout(self.from_input(_shrunk(tiles, maps)))
            )
        return self.last(maps)


def _downsampling(inputs: int, outputs: int, context: int, stride: int) -> nn.Module:
    """Without context, a cell sees little beyond itself, and so evidence stays on its nest."""
    if context > 1:
        return nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        )
    mixing = nn.Conv2d(inputs, outputs, 1, bias=False)
    return nn.Sequential(nn.AvgPool2d(stride, ceil_mode=True), mixing, nn.BatchNorm2d(outputs))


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


class DSAGL(Aggregator):
    """An instance is a tile's K - 1 logits from the teacher, then those from the student.

    The teacher's attention scores follow, where it has a head of its own; or else its logits serve.
    """

    uses_probe = False

    def __init__(self, settings: DSAGLSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        self.settings, self.local, width = settings, features.local, features.width
        self.diseases = classes - 1
        self.teacher = nn.Sequential(
            FASA(width) if settings.fasa else nn.Identity(),
            nn.Conv2d(width, self.diseases * (1 + settings.teacher_head), 1),
        )
        self.offset = nn.Parameter(torch.zeros(self.diseases))
        self.student = nn.Conv2d(width, self.diseases, 1) if settings.student else None

    def tile_scores(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The teacher's logits, followed by any attention scores; and the student's logits."""
        teacher = self._pooled(self.teacher(cells))
        student = self._pooled(self.student(cells)) if self.student else teacher[:, : self.diseases]
        return teacher, student

    def instances(self, encoding: Encoding) -> Tensor:
        teacher, student = self.tile_scores(encoding.cells)
        parts = torch.cat([teacher[:, : self.diseases], student, teacher[:, self.diseases :]], 1)
        return parts.unflatten(0, encoding.embeddings.shape[:2])

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        """The head is linear, so pooling its logits equals applying it to pooled features."""
        weights = self.attention_logits(self._attention(bags), mask).softmax(1)
        pooled = (weights * bags[..., : self.diseases]).sum(1)
        return Output(F.pad(pooled + self.settings.offset_gain * self.offset, (1, 0)), {})

    def attention_logits(self, scores: Tensor, mask: Tensor) -> Tensor:
        return scores.masked_fill(~mask[..., None], -torch.inf)

    def ranking_scores(self, bags: Tensor, mask: Tensor) -> Tensor:
        if self.settings.teacher_head:
            return self._attention(bags)[:, 0]
        return super().ranking_scores(bags, mask)

    def field_logits(self, bags: Tensor, mask: Tensor) -> Tensor:
        """Those of the student's best tile."""
        student = bags.split(self.diseases, 2)[1]
        return F.pad(student.masked_fill(~mask[..., None], -torch.inf).amax(1), (1, 0))

    def maps(self, encoding: Encoding) -> Maps:
        """The student is linear over the last convolution, so its cells' logits are Grad-CAM."""
        cells = (self.student or self.teacher)(encoding.cells)[:, : self.diseases]
        bias = (self.student or self.teacher[1]).get_parameter("bias")[: self.diseases, None, None]
        cam = (cells - bias).relu().amax(1, keepdim=True)
        evidence = cell_evidence(cells, self._pooled(cells)[..., None, None])
        return Maps((encoding.paste(cam)[:, 0] / 8).tanh(), encoding.paste(evidence))

    @torch.no_grad()
    def start_from_logits(self) -> None:
        scorer = self.student or self.teacher[1]
        weight = scorer.get_parameter("weight")
        if self.student or not self.settings.fasa:
            for part in weight.split(self.diseases):
                nn.init.eye_(part.view(self.diseases, -1))
            nn.init.zeros_(scorer.get_parameter("bias"))

    def phases(self) -> list[Phase]:
        kind, alternation = self.settings.pseudo_labels, self.settings.alternation

        def labelling(scores: Tensor, labels: Tensor, slides: Tensor, progress: float) -> Tensor:
            return pseudo_labels(scores, labels, slides, kind, progress)

        student = self.settings.student
        teacher = Phase("bags", self.teacher_loss, self.student if student else None)
        tiles = Phase("tiles", self.student_loss, None, labelling, uses_probe=self.uses_probe)
        if not student and self.uses_probe:  # the teacher starts from its labels itself
            return [teacher, tiles._replace(span=(0, PROBE_UNTIL))]
        if not student:
            return [teacher]
        if alternation == "joint":
            return [tiles._replace(batches="bags", loss=self.joint_loss)]
        first, second = ((0, 0.5), (0.5, 1)) if alternation == "sequential" else ((0, 1), (0, 1))
        return [teacher._replace(span=first), tiles._replace(frozen=self.teacher, span=second)]

    def loss(self, output: Output, batch: Batch) -> Tensor:
        """Binary cross-entropy, for each class against the normal one."""
        truth = F.one_hot(batch.labels, output.logits.shape[1])[:, 1:].float()
        truth = truth + self.label_smoothing * (0.5 - truth)
        logits = output.logits[:, 1:].float()
        return F.binary_cross_entropy_with_logits(logits, truth, batch.weights[:, None])

    def teacher_loss(self, network: Network, batch: Batch) -> Tensor:
        return self.loss(self(*network.bags(batch)), batch)

    def student_loss(self, network: Network, batch: Batch) -> Tensor:
        """Each of the batch's bags is one tile."""
        scorer = self.student or self.teacher
        in_order = batch.targets[:, 0]
        stacked = torch.empty_like(in_order).index_copy_(0, batch.slots[:, 0], in_order)
        logits, blends, teacher = [], [], []
        for stack, targets in zip(
            batch.stacks, stacked.split(list(map(len, batch.stacks))), strict=True
        ):
            if self.settings.mixup:  # a blend cannot be memorised, and nor can its wrong label
                share = (self.settings.mixup * torch.rand(len(stack), 1)).to(stack.device)
                stack = stack.lerp(stack.roll(1, 0), share[..., None, None])
                targets = targets.lerp(targets.roll(1, 0), share)
            cells = network.encode(stack).cells
            logits.append(self._pooled(scorer(cells)))
            blends.append(targets)
            with torch.no_grad():
                own = self.tile_scores(cells)[0] if self.settings.teacher_head else targets
                teacher.append(self._kl_target(own, targets))
        student, labels = torch.cat(logits).float(), torch.cat(blends)
        loss = hybrid_loss(student, labels, torch.cat(teacher).float(), self.settings)
        return loss + network.encoder.penalty(batch.progress)

    def joint_loss(self, network: Network, batch: Batch) -> Tensor:
        bags, mask = network.bags(batch)
        student, targets = bags.split(self.diseases, 2)[1][mask].float(), batch.targets[mask]
        teacher = self._kl_target(bags[mask], targets).detach().float()
        distillation = hybrid_loss(student, targets, teacher, self.settings)
        return self.loss(self(bags, mask), batch) + distillation

    def _attention(self, bags: Tensor) -> Tensor:
        return bags.split(self.diseases, 2)[2 if self.settings.teacher_head else 0]

    def distilled(self, teacher: Tensor) -> Tensor:
        """The head's logits for each tile, from columns that begin with the teacher's."""
        return teacher[:, : self.diseases] + self.settings.offset_gain * self.offset

    def _kl_target(self, teacher: Tensor, pseudo_labels: Tensor) -> Tensor:
        """The logits that the KL term draws the student to: the head's, where there is one."""
        return (
            self.distilled(teacher) if self.settings.teacher_head else pseudo_labels.logit(eps=1e-6)
        )

    def _pooled(self, cells: Tensor) -> Tensor:
        """A tile's logits from its cells', (tile, K - 1, h, w).

        Local cells take the log-mean-exp, as a mean would reward smearing a nest over its tile.
        """
        if not self.local:
            return cells.mean((2, 3))
        return cells.logsumexp((2, 3)) - math.log(cells.shape[2] * cells.shape[3])
