"""From the branches' held-out logits to their weights, the thresholds and their comparison."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_mshan.evaluation.metrics import auc, class_auc
from napari_mshan.io.cube import Modality
from napari_mshan.models.calibrator import Calibrator
from napari_mshan.models.fusion import Branch, Fusion, spectra_name
from napari_mshan.models.model import Model
from napari_mshan.training.context import RunContext
from napari_mshan.training.validated_cohort import ValidatedCohort

Candidates = Sequence[Sequence[Branch]]


@dataclass(frozen=True)
class HeldOut:
    """Slides of the cohort, and the logits of branches that were not trained on them."""

    indices: np.ndarray
    logits: dict[Branch, np.ndarray]
    areas: np.ndarray

    def where(self, mask: np.ndarray) -> HeldOut:
        return HeldOut(
            self.indices[mask],
            {name: rows[mask] for name, rows in self.logits.items()},
            self.areas[mask],
        )

    def of_rows(self, cohort: ValidatedCohort) -> HeldOut:
        """Without the counterexamples, which no metric counts."""
        return self.where(self.indices < len(cohort.rows))

    @classmethod
    def joined(cls, parts: Sequence[HeldOut]) -> HeldOut:
        """Only the branches that every part has."""
        names = [name for name in parts[0].logits if all(name in part.logits for part in parts)]
        logits = {name: np.concatenate([part.logits[name] for part in parts]) for name in names}
        return cls(
            np.concatenate([part.indices for part in parts]),
            logits,
            np.concatenate([part.areas for part in parts]),
        )


def candidates(context: RunContext) -> Candidates:
    """The sets of branches that a model may keep. Of equally good ones, the first is kept.

    Spectra are the faster to read, and what a hyperspectral camera is for. On colour pictures a
    pretrained encoder is the more robust.
    """
    if not {"network", "shape"} <= context.branches:
        return [["shape" if "shape" in context.branches else "network"]]
    if context.cohort.acquisition.modality is Modality.PICTURE:
        return [["shape"], ["network"], ["network", "shape"]]
    spectra: list[Branch] = ["network", "mean_spectrum"]
    return [["network"], ["shape"], spectra, ["network", "shape"], [*spectra, "shape"]]


def calibrate(context: RunContext, held: HeldOut, among: Candidates) -> tuple[Fusion, Calibrator]:
    labels, patients = context.cohort.labels[held.indices], context.cohort.owners(held.indices)
    fusion = Fusion.fit(held.logits, labels, among)
    sensitivity = context.settings.calibration.sensitivity
    normal = held.where(labels == 0)
    oversampled = max(1, len(normal.indices)) / max(1, len(normal.of_rows(context.cohort).indices))
    return fusion, Calibrator.fit(
        fusion.fused(held.logits), labels, patients, sensitivity, held.areas, oversampled
    )


def finalised(context: RunContext, model: Model, held: HeldOut) -> Model:
    """The model with only the branches that help on the held-out slides, calibrated on those."""
    fusion, calibrator = calibrate(context, held, candidates(context))
    held = held.of_rows(context.cohort)
    positive = context.cohort.labels[held.indices] > 0
    area = auc(positive, 1 - calibrator.probabilities(fusion.fused(held.logits))[:, 0])
    validation = {"slides": float(len(positive)), "positives": float(positive.sum())}
    validation |= {"auc": area} if np.isfinite(area) else {}
    return model.calibrated(fusion, calibrator, validation=validation)


def compare_branches(
    context: RunContext, splits: Sequence[tuple[HeldOut, HeldOut]]
) -> list[dict[str, Any]]:
    """The AUC of each kind of model. A split holds slides to calibrate on, and to score."""
    cohort, sets = context.cohort, candidates(context)
    splits = [(known, held.of_rows(cohort)) for known, held in splits]
    scored = HeldOut.joined([held for _, held in splits])
    modality = cohort.acquisition.modality
    mean = "spectrum" if modality is Modality.SPECTRAL else "colour"
    rows: dict[str, tuple[str, Candidates]] = {
        "spectra": (
            f"{spectra_name(modality).capitalize()} alone",
            [names for names in sets if "shape" not in names],
        ),
        "shape": ("Shape alone", [names for names in sets if list(names) == ["shape"]]),
        "both": ("Both", [names for names in sets if {"network", "shape"} <= set(names)]),
        "linear_spectrum": (f"Linear baseline: the mean {mean}", [["linear_spectrum"]]),
        "linear_features": ("Linear baseline: the mean pretrained features", [["linear_features"]]),
    }
    table = []
    for key, (title, among) in rows.items():
        if not (among and len(scored.indices) and set(among[-1]) <= scored.logits.keys()):
            continue
        probabilities = []
        for known, held in splits:
            fusion, calibrator = calibrate(context, known, among)
            probabilities.append(calibrator.probabilities(fusion.fused(held.logits)))
        labels, patients = cohort.labels[scored.indices], np.array(cohort.owners(scored.indices))
        estimate = class_auc(labels, np.concatenate(probabilities), patients)
        table.append({"name": key, "title": title, "auc": estimate})
    return table
