"""The table of one prediction for each slide."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_mshan.evaluation.discrimination import Pair, pairs_of
from napari_mshan.evaluation.metrics import NO_CALL
from napari_mshan.io.cohort import Row
from napari_mshan.io.tables import read_table, table_bytes
from napari_mshan.messages import TYPE_UNCERTAIN

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result

TEXT = ("slide", "patient", "label", "split", "call", "reason", "fingerprint")


class SlidePrediction(NamedTuple):
    slide: str
    patient: str
    label: str
    split: str
    call: str
    """Empty for no call."""
    reason: str
    fingerprint: str
    probabilities: list[float] | None

    @classmethod
    def of(cls, row: Row, split: str, result: Result) -> SlidePrediction:
        probabilities = list(result.probabilities.values()) if result.probabilities else None
        return cls(
            row.slide,
            row.patient,
            row.label,
            split,
            result.call or "",
            " ".join(result.reasons),
            result.slide.fingerprint,
            probabilities,
        )


@dataclass(frozen=True)
class Predictions:
    classes: list[str]
    entries: Sequence[SlidePrediction]

    @property
    def labels(self) -> np.ndarray:
        return np.array([self.classes.index(entry.label) for entry in self.entries], int)

    @property
    def calls(self) -> np.ndarray:
        """Disease of an uncertain type is one past the last class."""
        codes = {name: code for code, name in enumerate(self.classes)}
        uncalled = {TYPE_UNCERTAIN: len(self.classes)}
        return np.array(
            [codes[e.call] if e.call else uncalled.get(e.reason, NO_CALL) for e in self.entries],
            int,
        )

    @property
    def probabilities(self) -> np.ndarray:
        """(slide, class), NaN for a slide outside the model's domain."""
        missing = [np.nan] * len(self.classes)
        return np.reshape(
            [e.probabilities or missing for e in self.entries], (-1, len(self.classes))
        )

    @property
    def likeliest(self) -> np.ndarray:
        probabilities = self.probabilities
        return np.where(np.isnan(probabilities[:, 0]), NO_CALL, probabilities.argmax(axis=1))

    @property
    def patients(self) -> np.ndarray:
        return np.array([entry.patient for entry in self.entries], str)

    @cached_property
    def pairs(self) -> list[Pair]:
        return pairs_of(self.classes, self.labels, self.probabilities, self.patients)

    @property
    def kind(self) -> str:
        return "out-of-fold" if self.where("fold").entries else "test"

    def where(self, split: str) -> Predictions:
        return replace(self, entries=[e for e in self.entries if e.split.startswith(split)])

    def headline(self) -> Predictions:
        """The out-of-fold slides of a cross-validation, or else all."""
        return self if self.kind == "test" else self.where("fold")

    def to_bytes(self) -> bytes:
        header = [*TEXT, *(f"p({name})" for name in self.classes)]
        blank = [""] * len(self.classes)
        return table_bytes(
            header, [(*e[: len(TEXT)], *(e.probabilities or blank)) for e in self.entries]
        )

    @classmethod
    def read(cls, path: Path, classes: list[str]) -> Predictions:
        entries = []
        for row in read_table(path):
            probabilities = [float(cell) for name in classes if (cell := row[f"p({name})"])]
            entries.append(
                SlidePrediction._make([*(row[name] for name in TEXT), probabilities or None])
            )
        return cls(classes, entries)
