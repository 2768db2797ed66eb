"""95% intervals that hold with few patients, at 100%, and with several slides a patient."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from scipy import optimize, stats

Z = stats.norm.ppf(0.975)
Patients = Sequence[str] | np.ndarray


class Estimate(TypedDict):
    value: float
    low: float
    high: float


def proportion(hits: np.ndarray, patients: Patients) -> Estimate | None:
    """The share of slides that are hits, or None of no slides.

    This is the Clopper-Pearson interval at the effective sample size, as Korn and Graubard define
    it. Where the slides cannot show how alike one patient's are, each patient counts once.
    """
    if not len(hits):
        return None
    share, size = float(hits.mean()), effective_patients(patients)
    if (variance := _variance(by_patient((hits - share) / len(hits), patients))) > 1e-15:
        size = np.clip(share * (1 - share) / variance, size, len(hits))
    low = stats.beta.ppf(0.025, size * share, size * (1 - share) + 1) if share > 0 else 0
    high = stats.beta.ppf(0.975, size * share + 1, size * (1 - share)) if share < 1 else 1
    return Estimate(value=share, low=float(low), high=float(high))


def auc_estimate(positive: np.ndarray, scores: np.ndarray, patients: Patients) -> Estimate | None:
    """Slides with a score of NaN are left out. None unless both kinds of slide remain.

    This is a score interval on Hanley and McNeil's variance for the numbers of patients, which
    keeps its width at an AUC of 1. It is widened where DeLong's, summed by patient, is larger.
    """
    known, patients = ~np.isnan(scores), np.asarray(patients)
    if not ((known & positive).any() and (known & ~positive).any()):
        return None
    value, influences = auc_influences(positive, scores)
    m, n = sorted(effective_patients(patients[known & side]) for side in (positive, ~positive))

    def model(auc: float) -> float:
        """Either class may be the more varied one, so the smaller is taken to be."""
        less, more = sorted(((1 - auc) / (2 - auc), auc / (1 + auc)))
        return auc * (1 - auc) * (1 + (m - 1) * less + (n - 1) * more) / (m * n)

    observed = _variance(by_patient(influences[known], patients[known]))
    scale = max(1, observed / model(value)) if 0 < value < 1 else 1

    def bound(end: float) -> float:
        def excess(auc: float) -> float:
            return (auc - value) ** 2 - Z**2 * scale * model(auc)

        inner = float(np.clip(value, 1e-9, 1 - 1e-9))
        return end if value == end else float(optimize.brentq(excess, inner, end))

    return Estimate(value=value, low=bound(0.0), high=bound(1.0))


def auc_influences(positive: np.ndarray, scores: np.ndarray) -> tuple[float, np.ndarray]:
    """The AUC, and each slide's term in DeLong's expansion of its error."""
    sides = [side & ~np.isnan(scores) for side in (positive, ~positive)]
    influences, shares = np.zeros(len(scores)), []
    for group, other, sign in zip(sides, sides[::-1], (1, -1), strict=True):
        rivals, mine = np.sort(sign * scores[other]), sign * scores[group]
        beaten = np.searchsorted(rivals, mine, "left") + np.searchsorted(rivals, mine, "right")
        shares.append(beaten / (2 * len(rivals)))
        influences[group] = (shares[-1] - shares[-1].mean()) / group.sum()
    return float(shares[0].mean()), influences


def difference(one: Estimate, other: Estimate, correlation: float) -> Estimate:
    """`one - other`, from their own intervals, by the method of variance estimates recovery."""

    def reach(first: float, second: float) -> float:
        return float(np.sqrt(max(0, first**2 + second**2 - 2 * correlation * first * second)))

    value = one["value"] - other["value"]
    return Estimate(
        value=value,
        low=value - reach(one["value"] - one["low"], other["high"] - other["value"]),
        high=value + reach(one["high"] - one["value"], other["value"] - other["low"]),
    )


def macro(estimates: Sequence[Estimate | None]) -> Estimate | None:
    """The mean over classes. The mean of their bounds holds however they are correlated."""
    known = [
        (estimate["value"], estimate["low"], estimate["high"]) for estimate in estimates if estimate
    ]
    if not known or len(known) < len(estimates):
        return None
    value, low, high = np.mean(known, axis=0).tolist()
    return Estimate(value=value, low=low, high=high)


def patient_mean(values: np.ndarray, patients: Patients) -> np.ndarray:
    """(3, column): the mean over patients of (slide, column), and Student's interval.

    One patient gives an interval without bounds.
    """
    means = by_patient(values, patients) / by_patient(np.ones((len(values), 1)), patients)
    mean = means.mean(axis=0)
    reach = stats.t.ppf(0.975, len(means) - 1) * stats.sem(means) if len(means) > 1 else np.inf
    return np.array([mean, mean - reach, mean + reach])


def mean_share(shares: np.ndarray, patients: Patients) -> np.ndarray:
    return patient_mean(shares, patients).clip(0, 1)


def by_patient(values: np.ndarray, patients: Patients) -> np.ndarray:
    """Sums along the first axis, one for each patient."""
    names, owner = np.unique(patients, return_inverse=True)
    sums = np.zeros((len(names), *values.shape[1:]))
    np.add.at(sums, owner, values)
    return sums


def effective_patients(patients: Patients) -> float:
    """Kish's effective sample size, if each patient's slides all agreed."""
    counts = np.unique(patients, return_counts=True)[1]
    return float(counts.sum() ** 2 / (counts**2).sum())


def _variance(terms: np.ndarray) -> float:
    """Of a sum of patients' terms, enlarged as Student's t asks for so few."""
    if (count := len(terms)) < 2:
        return 0.0
    return float(count / (count - 1) * terms @ terms * (stats.t.ppf(0.975, count - 1) / Z) ** 2)
