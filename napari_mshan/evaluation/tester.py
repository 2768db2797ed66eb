"""Diagnosing held-out slides as any user would, and noting what the report needs."""

import time
from typing import Any

import numpy as np

from napari_mshan.diagnosis.pipeline import diagnose
from napari_mshan.diagnosis.result import Result
from napari_mshan.evaluation.faithfulness import faithfulness
from napari_mshan.evaluation.predictions import Entry
from napari_mshan.io.cohort import Row
from napari_mshan.io.slide import Slide
from napari_mshan.models.model import Model

EXPLAINED_SLIDES = 6


class Tester:
    def __init__(self, model: Model, device: str | None) -> None:
        self.model, self.device = model, device
        self._seconds: list[float] = []
        self._explained: list[Result] = []

    def test(self, row: Row, slide: Slide) -> Entry:
        start = time.perf_counter()
        result = diagnose(slide, self.model, device=self.device)
        self._seconds.append(time.perf_counter() - start)
        if result.valid and row.label == result.target and len(self._explained) < EXPLAINED_SLIDES:
            self._explained.append(result)
        return Entry.of(row, "test", result)

    @property
    def seconds_per_slide(self) -> float:
        return float(np.median(self._seconds))

    def faithfulness(self) -> dict[str, Any] | None:
        return faithfulness(self._explained)
