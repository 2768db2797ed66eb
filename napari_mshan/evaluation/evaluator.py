"""Diagnosing held-out slides as any user would, and noting what the report needs."""

import time

import numpy as np

from napari_mshan.diagnosis.pipeline import diagnose
from napari_mshan.diagnosis.result import Result
from napari_mshan.evaluation.faithfulness import Scores, faithfulness
from napari_mshan.evaluation.instances import FieldOutcomes, field_outcomes
from napari_mshan.evaluation.localisation import Overlap, overlap
from napari_mshan.evaluation.predictions import SlidePrediction
from napari_mshan.io.cohort import Row
from napari_mshan.io.outlines import Outlines
from napari_mshan.io.slide import Slide
from napari_mshan.models.model import Model

EXPLAINED_SLIDES = 6


class Evaluator:
    def __init__(self, model: Model, device: str | None) -> None:
        self.model, self.device = model, device
        self._seconds: list[float] = []
        self.explained: list[Scores] = []
        """The faithfulness of the first few diseased slides' explanations."""
        self.overlaps: list[Overlap] = []
        self.fields: list[FieldOutcomes] = []
        self.bounds: list[FieldOutcomes] = []
        """The same under a model that learnt from the fields' true labels."""

    def diagnose(self, slide: Slide) -> Result:
        start = time.perf_counter()
        result = diagnose(slide, self.model, device=self.device)
        self._seconds.append(time.perf_counter() - start)
        return result

    def test(
        self,
        row: Row,
        slide: Slide,
        outlines: Outlines | None,
        field_labels: Outlines | None = None,
    ) -> SlidePrediction:
        result = self.diagnose(slide)
        explain(self.explained, row, result, EXPLAINED_SLIDES)
        self.compare(row, result, outlines, field_labels)
        return SlidePrediction.of(row, "test", result)

    def compare(
        self, row: Row, result: Result, outlines: Outlines | None, field_labels: Outlines | None
    ) -> None:
        self.fields += field_outcomes(row, result, field_labels or outlines)
        if outlines:
            self.overlaps += filter(None, [overlap(result, outlines, row.patient)])

    @property
    def seconds_per_slide(self) -> float:
        return float(np.median(self._seconds))


def explain(explained: list[Scores], row: Row, result: Result, most: int) -> None:
    """Add a held-out slide's faithfulness, if it is diseased and more are wanted."""
    if (
        result.valid
        and result.model.explainable
        and row.label == result.target
        and len(explained) < most
    ):
        explained += filter(None, [faithfulness(result)])
