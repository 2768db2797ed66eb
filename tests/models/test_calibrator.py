import numpy as np

from napari_mshan.models.calibrator import Calibrator


def test_beyond_all_the_held_out_tissue_only_a_typical_positive_is_called():
    labels = np.arange(80) % 2
    odds = np.random.default_rng(0).normal(8 * labels - 4, 0.3)
    logits, patients = np.c_[0 * odds, odds], list(map(str, range(80)))
    calibrator = Calibrator.fit(logits, labels, patients, 0.95, np.full(80, 1e4))

    def calls(area):
        return [
            calibrator.call(calibrator.probabilities(np.array([0, x]), area)) for x in (-4, 2, 4)
        ]

    assert calls(1e4) == calls(3e4) == [0, 1, 1]
    assert calls(1e6) == [0, None, 1]
    rising = calibrator.probabilities(np.c_[np.zeros(99), np.linspace(-6, 6, 99)], 1e6)[:, 1]
    assert (np.diff(rising) > 0).all()


def test_one_wild_logit_does_not_flatten_the_probabilities():
    labels = np.arange(24) % 2
    odds = np.random.default_rng(0).normal(8 * labels - 4, 0.5)
    odds[0] = 60
    calibrator = Calibrator.fit(np.c_[0 * odds, odds], labels, list(map(str, range(24))), 0.95)
    calls = [calibrator.call(calibrator.probabilities(np.array([0, x]))) for x in (-4, 4)]
    assert calls == [0, 1]
