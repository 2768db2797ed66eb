"""Our default DSAGL, whose teacher only corrects the student.

A few hundred bag labels cannot train a tile scorer, but they can correct one.
"""

import torch
from torch import Tensor, nn

from napari_mshan.models.aggregator import Features, Phase
from napari_mshan.models.dsagl import DSAGL
from napari_mshan.models.encoder import Encoding
from napari_mshan.settings.components import ResidualDSAGLSettings

TEACHER_BAG, TEACHER_RATE = 16, 0.1
"""The teacher learns from small bags, in small steps."""


class ResidualDSAGL(DSAGL):
    uses_probe = True

    def __init__(self, settings: ResidualDSAGLSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        self.correction, self.top_tiles = settings.correction, settings.top_tiles
        if self.student:
            nn.init.zeros_(self.teacher[1].get_parameter("weight"))

    def instances(self, encoding: Encoding) -> Tensor:
        teacher, student = super().instances(encoding).chunk(2, dim=2)
        if self.student:
            teacher = student.detach() + self.correction * teacher.tanh()
        return torch.cat([teacher, student], dim=2)

    def attention_logits(self, scores: Tensor, mask: Tensor) -> Tensor:
        """Only the best tiles are pooled, or thousands of normal ones would drown one."""
        logits = super().attention_logits(scores, mask)
        least = logits.topk(min(self.top_tiles, logits.shape[1]), dim=1).values[:, -1:]
        return logits.masked_fill(logits < least, -torch.inf)

    def phases(self) -> list[Phase]:
        teacher, *student = super().phases()
        if self.student and self.settings.alternation == "alternating":
            teacher = teacher._replace(
                bag_size=TEACHER_BAG, rate=TEACHER_RATE, batch_statistics=False
            )
        return [teacher, *student]
