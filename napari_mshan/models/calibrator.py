"""From a network's logits to probabilities and a call."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from scipy.special import log_softmax, logit, logsumexp, softmax

from napari_mshan.messages import TOO_CLOSE, TYPE_UNCERTAIN

CLOSE = (0.4, 0.6)
"""A slide whose probability of not being normal lies in this range is always a close case."""
GUMBEL_SCALE = 6**0.5 / np.pi
"""Over the standard deviation."""
MOST_SHARE = 0.9
"""Of the way to the held-out positives' scores, the threshold never rises further."""
OUTLYING = 4.5
"""Median absolute deviations: three standard deviations of a normal distribution."""
FADE = 1.0
"""Log-odds this far above a raised threshold are no longer discounted."""


class Calibrator(BaseModel, frozen=True):
    """The calibration and the thresholds. Class 0 is the normal class."""

    slope: float = 1.0
    biases: list[float]
    negative_below: float = CLOSE[0]
    positive_from: float = CLOSE[1]
    sensitivity: float = 0.0
    """The sensitivity that the held-out slides support for the negative threshold."""
    area: float | None = None
    """The pixels in the larger of the held-out normal slides."""
    total_area: float = 0.0
    """The pixels in all of them."""
    normal_mean: float = 0.0
    normal_deviation: float = 0.0
    """Of their calibrated log-odds."""
    most_allowance: float = 0.0
    """Nine in ten of the held-out slides that were called positive would still be called."""

    def calibrated(self, logits: np.ndarray) -> np.ndarray:
        return self.slope * logits + np.array(self.biases)

    def probabilities(self, logits: np.ndarray, area: float = 0) -> np.ndarray:
        """On a slide of a larger `area` than was held out, weak positive odds are discounted."""
        calibrated = self.calibrated(logits.astype(np.float64))
        if allowance := self._allowance(area):
            raised = logit(self.positive_from) + allowance
            knots = [0, raised, raised + FADE]
            calibrated[..., 0] += np.interp(_log_odds(calibrated), knots, [0, allowance, 0])
        return softmax(calibrated, axis=-1)

    def _allowance(self, area: float) -> float:
        """How far chance alone would take a large normal slide past the positive threshold.

        A slide's score is that of its worst part, so it follows a Gumbel distribution, which rises
        by its scale with each e-fold of area. But rare structures lie outside that distribution.
        The slide's share of all the normal tissue is the chance that its worst part is a new one,
        and that share of the way to the positives' scores is allowed too.
        """
        if not self.area or area <= self.area:
            return 0.0
        growth = GUMBEL_SCALE * self.normal_deviation * np.log(area / self.area)
        room = logit(self.positive_from) - (self.normal_mean + 4 * self.normal_deviation)
        share = (area - self.area) / (area + self.total_area)
        unseen = share * self.most_allowance / MOST_SHARE
        return float(np.clip(max(growth - max(0, room), unseen), 0, self.most_allowance))

    def call(self, probabilities: np.ndarray) -> int | None:
        """The class to call, or None for a close case."""
        if 1 - probabilities[0] < self.negative_below:
            return 0
        likeliest = 1 + int(probabilities[1:].argmax())
        return likeliest if probabilities[likeliest] >= self.positive_from else None

    def is_positive(self, probabilities: np.ndarray) -> bool:
        """Whether disease is found, even if its type is not."""
        return bool(probabilities[1:].sum() >= self.positive_from)

    def reasons(self, probabilities: np.ndarray) -> list[str]:
        """Why there is no call."""
        if self.call(probabilities) is not None:
            return []
        return [TYPE_UNCERTAIN if self.is_positive(probabilities) else TOO_CLOSE]

    @classmethod
    def fit(
        cls,
        logits: np.ndarray,
        labels: np.ndarray,
        patients: Sequence[str],
        sensitivity: float,
        areas: np.ndarray | None = None,
        oversampled: float = 1,
    ) -> Calibrator:
        """Fit on held-out logits, (slide, class), among which normal ones are `oversampled`."""
        if len(set(labels > 0)) < 2:
            return cls(biases=[0.0] * logits.shape[1])
        (slope,), biases = fit_scaling(winsorised(logits, labels)[None], labels, least=0.01)
        biases[1:] += np.log(oversampled)
        fitted = cls(slope=slope, biases=biases.tolist())
        if areas is not None:
            log_odds = _log_odds(fitted.calibrated(logits))
            normal, spare = log_odds[labels == 0], log_odds[labels > 0] - logit(CLOSE[1])
            spare = spare[spare > 0] if (spare > 0).any() else np.zeros(1)
            fitted = cls(
                slope=slope,
                biases=biases.tolist(),
                area=np.quantile(areas[labels == 0], 0.9),
                total_area=areas[labels == 0].sum(),
                normal_mean=normal.mean(),
                normal_deviation=normal.std(),
                most_allowance=MOST_SHARE * np.quantile(spare, 0.1),
            )
        probabilities = 1 - fitted.probabilities(logits[labels > 0])[:, 0]
        _, owner, slides = np.unique(
            np.array(patients)[labels > 0], return_inverse=True, return_counts=True
        )
        # Conformal prediction by patient: each of the n, and a new one, weighs 1 / (n + 1).
        order = np.argsort(probabilities, kind="stable")
        missed = (1 + np.r_[0, np.cumsum(1 / slides[owner[order]])]) / (len(slides) + 1)
        rank = max(0, int((missed[:-1] <= 1 - sensitivity + 1e-9).sum()) - 1)
        threshold = min(CLOSE[0], float(probabilities[order[rank]]))
        attained = max(0.0, 1 - float(missed[(probabilities < threshold).sum()]))
        return fitted.model_copy(update={"negative_below": threshold, "sensitivity": attained})


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Of not being normal."""
    return logsumexp(logits[..., 1:], axis=-1) - logits[..., 0]


def winsorised(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(slide, class), with none far beyond the classes' medians.

    A structure that a fold never saw can get any logit, and one such slide would flatten a fit.
    """
    odds, classes = logits - logits[:, :1], np.unique(labels)
    medians = np.array([np.median(odds[labels == label], axis=0) for label in classes])
    residuals = np.abs(odds - medians[classes.searchsorted(labels)])
    reach = OUTLYING * np.median(residuals, axis=0)
    return odds.clip(medians.min(axis=0) - reach, medians.max(axis=0) + reach)


def fit_scaling(
    logits: np.ndarray, labels: np.ndarray, least: float
) -> tuple[np.ndarray, np.ndarray]:
    """Platt scaling of (source, slide, class): each source's slope, and each class's bias."""
    from scipy.optimize import minimize  # slow to import, and diagnosis does not need it

    sources, _, classes = logits.shape
    # Platt's soft targets: n slides cannot support more than (n + 1) / (n + 2).
    smoothing = 1 / (np.bincount(labels)[labels, None] + 2)
    truth = np.eye(classes, dtype=bool)[labels]
    targets = np.where(truth, 1 - smoothing, smoothing / (classes - 1))

    def loss(terms: np.ndarray) -> float:
        scaled = np.tensordot(terms[:sources], logits, 1) + np.r_[0, terms[sources:]]
        return -(targets * log_softmax(scaled, axis=1)).sum()

    start = np.r_[np.full(sources, 1 / sources), np.zeros(classes - 1)]
    terms = minimize(loss, start, bounds=[(least, 10)] * sources + [(-50, 50)] * (classes - 1)).x
    return terms[:sources], np.r_[0, terms[sources:]]
