"""Seeded simulations, in which the true value is known."""

import numpy as np
import pytest
from scipy import stats

from napari_mshan.evaluation.intervals import auc_estimate, mean_share, proportion
from napari_mshan.evaluation.metrics import call_metrics
from napari_mshan.evaluation.paired import auc_difference, paired_tests
from napari_mshan.evaluation.predictions import Predictions, SlidePrediction
from napari_mshan.evaluation.significance import holm, mann_whitney_p, mcnemar
from napari_mshan.evaluation.summary import cautions
from napari_mshan.models.calibrator import Calibrator

TRIALS, COVERAGE, FALSE_POSITIVES = 400, 0.92, 0.07
COHORTS = pytest.mark.parametrize(("count", "each"), [(4, 1), (4, 4), (12, 1), (12, 4), (50, 4)])


def noise(rng, count, each, alike=0.6):
    """Standard normal, correlated within each patient."""
    shared = rng.normal(size=count).repeat(each)
    return np.sqrt(alike) * shared + np.sqrt(1 - alike) * rng.normal(size=count * each)


def cohort(count, each):
    patients = np.arange(count).repeat(each)
    return patients, patients % 2 == 1


def coverage(estimates, truth):
    return np.mean([estimate["low"] <= truth <= estimate["high"] for estimate in estimates])


def predictions(labels, probabilities, patients, classes="nt"):
    rows = zip(labels, probabilities, patients, strict=True)
    entries = [
        SlidePrediction("s", str(p), classes[int(k)], "test", "", "", "f", list(c))
        for k, c, p in rows
    ]
    return Predictions(list(classes), entries)


def binary(scores):
    return np.c_[stats.norm.sf(scores), stats.norm.cdf(scores)]


@pytest.mark.parametrize(("hits", "slides"), [(3, 3), (0, 5), (17, 20), (150, 200)])
def test_independent_slides_get_the_clopper_pearson_interval(hits, slides):
    estimate = proportion(np.arange(slides) < hits, np.arange(slides))
    assert (estimate["low"], estimate["high"]) == pytest.approx(
        stats.binomtest(hits, slides).proportion_ci()
    )


@COHORTS
@pytest.mark.parametrize("truth", [0.7, 0.95])
def test_coverage_of_proportions_and_f1(count, each, truth):
    rng, (patients, labels) = np.random.default_rng(0), cohort(count, each)
    right = (noise(rng, count, each) < stats.norm.ppf(truth) for _ in range(TRIALS))
    metrics_drawn = [call_metrics(labels * 1, (labels == hits) * 1, 2, patients) for hits in right]
    for name in ("accuracy", "f1", "sensitivity", "specificity"):
        assert coverage([metrics[name] for metrics in metrics_drawn], truth) >= COVERAGE


@COHORTS
@pytest.mark.parametrize(("separation", "missed"), [(0.75, 0), (0.97, 0), (0.999, 0.2)])
def test_coverage_of_the_auc(count, each, separation, missed):
    """A `missed` patient's disease leaves no trace."""
    rng, (patients, positive) = np.random.default_rng(1), cohort(count, each)
    gap, estimates = np.sqrt(2) * stats.norm.ppf(separation), []
    for _ in range(TRIALS):
        shown = positive & (rng.random(count) >= missed).repeat(each)
        estimates.append(auc_estimate(positive, noise(rng, count, each) + gap * shown, patients))
    assert coverage(estimates, separation * (1 - missed) + missed / 2) >= COVERAGE


def test_a_large_cohort_s_auc_interval_is_no_wider_than_it_must_be():
    rng, (patients, positive) = np.random.default_rng(2), cohort(400, 1)
    estimates = [auc_estimate(positive, rng.normal(1.5 * positive), patients) for _ in range(200)]
    needed = 2 * 1.96 * np.std([estimate["value"] for estimate in estimates])
    assert np.mean([estimate["high"] - estimate["low"] for estimate in estimates]) == pytest.approx(
        needed, rel=0.2
    )


@COHORTS
def test_coverage_of_the_auc_difference(count, each):
    rng, (patients, positive), estimates = np.random.default_rng(3), cohort(count, each), []
    for _ in range(TRIALS):
        common = noise(rng, count, each)
        scores = (
            0.8 * common + 0.6 * noise(rng, count, each) + gap * positive for gap in (2.5, 1.5)
        )
        estimates.append(
            auc_difference(*(predictions(positive, binary(s / 3), patients) for s in scores))
        )
    assert (
        coverage(estimates, np.subtract(*stats.norm.cdf(np.array([2.5, 1.5]) / np.sqrt(2))))
        >= COVERAGE
    )


def test_coverage_of_band_attention_with_three_patients():
    shares = np.random.default_rng(4).beta(20, 180, (3, 2000))
    _, low, high = mean_share(shares, ["a", "b", "c"])
    assert ((low <= 0.1) & (high >= 0.1)).mean() >= COVERAGE


@pytest.mark.parametrize("count", [10, 40])
def test_tests_keep_their_level_with_four_slides_a_patient(count):
    rng, (patients, positive) = np.random.default_rng(5), cohort(count, 4)
    draws = [[noise(rng, count, 4, alike=0.9) for _ in range(2)] for _ in range(1000)]
    assert (
        np.mean([mcnemar(a < 0.7, b < 0.7, patients) < 0.05 for a, b in draws]) <= FALSE_POSITIVES
    )
    assert (
        np.mean([mann_whitney_p(positive, a, patients) < 0.05 for a, _ in draws]) <= FALSE_POSITIVES
    )
    assert np.mean([mcnemar(a < 2.5, b < -1, patients) < 0.05 for a, b in draws]) > 0.9


def test_mcnemar_and_holm_by_hand():
    right, other = np.array([[1] * 9 + [0] + [1] * 5, [0] * 9 + [1] + [1] * 5], bool)
    assert mcnemar(right, other, np.arange(15)) == pytest.approx(2 * stats.binom.cdf(1, 10, 0.5))
    assert mcnemar(right, other, np.arange(15) // 3) == pytest.approx(4 / 16)
    assert mcnemar(right, right, np.arange(15)) == 1
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize(("count", "each"), [(38, 1), (38, 4), (240, 1)])
@pytest.mark.parametrize("asked", [0.8, 0.99])
def test_a_threshold_delivers_the_sensitivity_that_it_states(count, each, asked):
    rng, (patients, positive), stated, delivered = (
        np.random.default_rng(6),
        cohort(count, each),
        [],
        [],
    )
    for _ in range(150):
        logits = np.c_[np.zeros(len(positive)), noise(rng, count, each, 0.9) + positive]
        calibrator = Calibrator.fit(logits, positive * 1, patients, asked)
        fresh = calibrator.probabilities(np.c_[np.zeros(2000), rng.normal(1, 1, 2000)])[:, 1]
        stated.append(calibrator.sensitivity)
        delivered.append((fresh >= calibrator.negative_below).mean())
    assert np.mean(delivered) >= np.mean(stated) - 0.01
    assert min(stated) >= min(asked, count / (count + 2)) - 1e-9


def test_a_perfect_score_on_a_few_slides_is_called_too_few():
    patients, positive = cohort(4, 1)
    (said,) = cautions(predictions(positive, binary(positive - 0.5), patients))
    assert "too few" in said
    assert "better than chance" not in said


def test_a_pair_at_chance_does_not_hide_behind_the_mean():
    rng, labels = np.random.default_rng(7), np.arange(90) % 3
    logits = rng.normal(size=(90, 3)) + 8 * np.c_[labels == 0, labels > 0, labels > 0]
    (said,) = cautions(predictions(labels, np.exp(logits), np.arange(90), "nab"))
    assert "no better than chance at telling b from a" in said


def test_abstention_alone_is_no_difference_in_discrimination():
    def predictions(calling):
        entries = []
        for index in range(40):
            label, p = ("normal", "tumour")[index % 2], 0.3 + 0.4 * (index % 2)
            named = (str(index), str(index), label, "test", label * calling, "", "")
            entries.append(SlidePrediction(*named, [1 - p, p]))
        return Predictions(["normal", "tumour"], entries)

    tests = paired_tests([predictions(False)] * 3, [predictions(True)] * 2)
    assert (tests["auc_difference"], tests["mcnemar_p"]) == (0, 1)
    assert tests["no_call_p"] == pytest.approx(2 * 0.5**40)
