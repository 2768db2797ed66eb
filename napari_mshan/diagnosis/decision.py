"""From logits, and what the checks found, to a call. Diagnosis and cross-validation share it."""

from typing import NamedTuple

import numpy as np

from napari_mshan.messages import AT_EDGE, HIDDEN
from napari_mshan.models.calibrator import Calibrator
from napari_mshan.models.fusion import Branch, Fusion

HIDDEN_SHARE = 1 / 3
"""A lesion may be missed once this much of it is covered."""
MOST_UNASSESSED = 0.25
"""However it is scattered."""


class Findings(NamedTuple):
    """What the checks made of a slide. Areas are in pixels."""

    refusal: str
    """Why it gets no probability, or ''."""
    area: float = 0
    hidden_area: float = 0
    """That of the largest region that was not assessed."""
    unassessed: float = 0
    advice: str = ""
    peaks: dict[Branch, list[list[float]]] | None = None
    """(2, K - 1): the strongest evidence anywhere, and away from the mask. None without a mask."""


class Decision(NamedTuple):
    reasons: list[str]
    """Why there is no call."""
    call: int | None = None
    probabilities: np.ndarray | None = None


def decide(
    logits: np.ndarray,
    findings: Findings,
    fusion: Fusion,
    calibrator: Calibrator,
    lesion_area: float,
) -> Decision:
    """`logits` are the fused ones, (K,)."""
    if findings.refusal:
        return Decision([findings.refusal])
    probabilities = calibrator.probabilities(logits, findings.area)
    if calibrator.is_positive(probabilities) and _rests_on_edge(
        logits, findings, fusion, calibrator
    ):
        return Decision([findings.advice, AT_EDGE])
    call = calibrator.call(probabilities)
    if call == 0 and (
        findings.hidden_area >= HIDDEN_SHARE * lesion_area or findings.unassessed > MOST_UNASSESSED
    ):
        return Decision([findings.advice, HIDDEN])
    return Decision(calibrator.reasons(probabilities), call, probabilities)


def _rests_on_edge(
    logits: np.ndarray, findings: Findings, fusion: Fusion, calibrator: Calibrator
) -> bool:
    """Whether a positive call would fall without the evidence beside the mask."""
    names = [name for name in fusion.weights if name in (findings.peaks or {})]
    if not (names and findings.peaks):
        return False
    target = int(calibrator.calibrated(logits)[1:].argmax())
    anywhere, away = np.array([findings.peaks[name] for name in names])[..., target].T
    excess = np.dot([fusion.weights[name] for name in names], (anywhere - away).clip(0))
    lessened = calibrator.probabilities(np.r_[logits[0], logits[1:] - excess], findings.area)
    return bool(excess and (away.max() <= 0 or not calibrator.is_positive(lessened)))
