"""Late fusion: a weighted mean of the logits of a model's branches."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, PositiveFloat
from scipy.special import log_softmax

from napari_mshan.io.cube import Modality
from napari_mshan.models.calibrator import fit_scaling, winsorised

Branch = Literal["network", "mean_spectrum", "shape", "linear_spectrum", "linear_features"]
"""The last two are only ever baselines."""
Logits = Mapping[Branch, np.ndarray]
"""Each (..., class)."""
READS: dict[Branch, str] = {"network": "spectra", "mean_spectrum": "spectra", "shape": "shape"}
AIC_MARGIN = 2.0
"""Models within this of the lowest Akaike criterion are as well supported as that one."""


def spectra_name(modality: Modality) -> str:
    """What the learnt encoder reads, in words."""
    return "spectra" if modality is Modality.SPECTRAL else "colour and texture"


class Fusion(BaseModel, frozen=True):
    weights: dict[Branch, PositiveFloat] = {"network": 1.0}
    """They sum to 1. A model holds only the branches that are named here."""
    centres: dict[Branch, list[float]] = {}
    """Each branch's logits halfway between the classes, where it speaks for none."""

    def fused(self, logits: Logits) -> np.ndarray:
        return np.sum([weight * logits[name] for name, weight in self.weights.items()], axis=0)

    def shares(self, logits: Logits, target: int, margin: float) -> dict[str, float]:
        """How much of the support for one slide's answer came from spectra, and from shape.

        `margin` is how far its fused log-odds of the `target` lie from even odds. A branch that
        argues for the other side has no share.
        """
        names, weights = list(self.weights), np.array(list(self.weights.values()))
        centred = np.array([logits[name] - self.centres.get(name, 0) for name in names])
        support = weights * (centred[:, target] - centred[:, 0])
        support += weights * (margin - support.sum())
        totals = dict.fromkeys(READS.values(), 0.0)
        for name, amount in zip(names, np.sign(margin) * support + 1e-9 * weights, strict=True):
            totals[READS[name]] += amount
        whole = sum(max(0, amount) for amount in totals.values())
        return {kind: float(max(0, amount) / whole) for kind, amount in totals.items()}

    @classmethod
    def fit(
        cls, logits: Logits, labels: np.ndarray, candidates: Sequence[Sequence[Branch]]
    ) -> Fusion:
        """From held-out logits: the first set of branches that is about as good as the best."""
        if len(set(labels > 0)) < 2:
            return cls(weights=dict.fromkeys(candidates[0], 1 / len(candidates[0])))
        fits, criteria = [], []
        for names in candidates:
            stack = np.stack([winsorised(logits[name], labels) for name in names])
            slopes, biases = fit_scaling(stack, labels, least=1e-4)
            losses = -log_softmax(np.tensordot(slopes, stack, 1) + biases, axis=1)
            fits.append(dict(zip(names, (slopes / slopes.sum()).tolist(), strict=True)))
            criteria.append(2 * losses[np.arange(len(labels)), labels].sum() + 2 * len(names))
        weights = fits[int(np.argmax(np.array(criteria) <= min(criteria) + AIC_MARGIN))]
        centres = {
            name: np.mean([logits[name][labels == k].mean(0) for k in set(labels)], 0).tolist()
            for name in weights
        }
        return cls(weights=weights, centres=centres)
