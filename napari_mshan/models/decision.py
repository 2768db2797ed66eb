"""From a network's logits to probabilities and a call."""

import numpy as np
from pydantic import BaseModel
from scipy.special import log_softmax, softmax

CLOSE = (0.4, 0.6)
"""A slide whose chance of not being normal lies in this range is always a close case."""


class Decision(BaseModel, frozen=True):
    """The calibration and the cuts. Class 0 is the normal class."""

    slope: float = 1.0
    biases: list[float]
    negative_below: float = CLOSE[0]
    positive_from: float = CLOSE[1]

    def calibrated(self, logits: np.ndarray) -> np.ndarray:
        return self.slope * logits + np.array(self.biases)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(self.calibrated(logits.astype(np.float64)), axis=-1)

    def call(self, probabilities: np.ndarray) -> int | None:
        """The class to call, or None for a close case."""
        if 1 - probabilities[0] < self.negative_below:
            return 0
        likeliest = 1 + int(probabilities[1:].argmax())
        return likeliest if probabilities[likeliest] >= self.positive_from else None

    @classmethod
    def fit(cls, logits: np.ndarray, labels: np.ndarray, sensitivity: float) -> "Decision":
        """Fit on held-out logits, (slide, class)."""
        from scipy.optimize import minimize  # slow to import, and diagnosis does not need it

        classes = logits.shape[1]
        counts = np.bincount(labels, minlength=classes)
        if counts[0] == 0 or counts[1:].sum() == 0:
            return cls(biases=[0.0] * classes)
        # Platt's soft targets: n slides cannot vouch for more than (n + 1) / (n + 2).
        doubt = 1 / (counts[labels, None] + 2)
        targets = np.where(np.eye(classes, dtype=bool)[labels], 1 - doubt, doubt / (classes - 1))

        def loss(terms: np.ndarray) -> float:
            return -(targets * log_softmax(terms[0] * logits + np.r_[0, terms[1:]], axis=1)).sum()

        bounds = [(0.01, 10.0)] + [(-50.0, 50.0)] * (classes - 1)
        slope, *biases = minimize(loss, np.eye(classes)[0], bounds=bounds).x
        fitted = cls(slope=slope, biases=[0.0, *biases])
        # A new positive slide falls below the k-th lowest of n with probability k / (n + 1).
        positives = np.sort(1 - fitted.probabilities(logits[labels > 0])[:, 0])
        rank = max(1, int((1 - sensitivity) * (len(positives) + 1) + 1e-9))
        return fitted.model_copy(
            update={"negative_below": min(CLOSE[0], float(positives[rank - 1]))}
        )
