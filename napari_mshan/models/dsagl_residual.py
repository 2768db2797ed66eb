"""Our default DSAGL, whose teacher starts from the student's scores.

A few hundred bag labels cannot train a tile scorer, but they can correct one.
"""

import torch
from torch import Tensor, nn

from napari_mshan.models.aggregator import Features, Phase
from napari_mshan.models.dsagl import DSAGL
from napari_mshan.settings.components import ResidualDSAGLSettings

TEACHER_BAG = 16
"""The tiles of a slide that it learns from in a step."""


class ResidualDSAGL(DSAGL):
    uses_probe = True

    def __init__(self, settings: ResidualDSAGLSettings, features: Features, classes: int) -> None:
        super().__init__(settings, features, classes)
        self.correction, self.top_tiles = settings.correction, settings.top_tiles
        self.teacher_rate = settings.teacher_rate
        if settings.teacher_head and not self.student:  # the teacher takes over its weights
            self.student = nn.Conv2d(features.width, self.diseases, 1)
        for parameter in self.teacher[1].parameters() if self.student else ():
            nn.init.zeros_(parameter)

    def tile_scores(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        teacher, student = super().tile_scores(cells)
        if not self.student:
            return teacher, student
        if self.correction:
            teacher = self.correction * teacher.tanh()
        start = student.detach() if self.settings.student else student
        return teacher + start.repeat(1, 1 + self.settings.teacher_head), student

    def distilled(self, teacher: Tensor) -> Tensor:
        """Without the offset, which suits a bag's best tiles and not one alone."""
        return teacher[:, : self.diseases]

    def attention_logits(self, scores: Tensor, mask: Tensor) -> Tensor:
        """Only the best tiles are pooled, or thousands of normal ones would drown one."""
        logits = super().attention_logits(scores, mask)
        least = logits.topk(min(self.top_tiles, logits.shape[1]), dim=1).values[:, -1:]
        return logits.masked_fill(logits < least, -torch.inf)

    def phases(self) -> list[Phase]:
        teacher, *student = super().phases()
        if self.settings.student and self.settings.alternation == "alternating":
            teacher = teacher._replace(
                bag_size=TEACHER_BAG, rate=self.teacher_rate, batch_statistics=False
            )
        return [teacher, *student]
