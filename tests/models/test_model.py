import json
import pickle

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from scipy.special import expit

from napari_mshan import InputError, load_model
from napari_mshan.models.calibrator import Calibrator
from napari_mshan.runs import BUNDLED


def test_saving_again_gives_the_same_file(run, tmp_path):
    load_model(run).save(tmp_path / "copy.safetensors")
    assert (tmp_path / "copy.safetensors").read_bytes() == run.model.read_bytes()


@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_models_are_small_demonstrations(name):
    assert BUNDLED[name].stat().st_size < 5_000_000
    assert load_model(name).card.simulated


@pytest.mark.parametrize(
    "content",
    [b"", pickle.dumps({"a": 1}), BUNDLED["mshan"].read_bytes()[:-50]],
    ids=["empty", "pickle", "cut"],
)
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "m.pt").write_bytes(content)
    with pytest.raises(InputError, match=r"m\.pt: not a napari-mshan model"):
        load_model(tmp_path / "m.pt")


@pytest.mark.parametrize("source", ["mshan", "dsagl", "trained"])
def test_no_flipped_bit_goes_unnoticed(run, tmp_path, source):
    content, rng = BUNDLED.get(source, run.model).read_bytes(), np.random.default_rng(0)
    marks = [content.index(word) for word in (b"sha256", b"format_version")]
    places = [*rng.integers(len(content), size=100), *(m + n for m in marks for n in range(-3, 24))]
    for place in places:
        for bits in (1, 2, 3):
            damaged = bytearray(content)
            damaged[place] ^= bits
            (tmp_path / "m").write_bytes(damaged)
            with pytest.raises(InputError, match=r"damaged|newer"):
                load_model(tmp_path / "m")


def test_newer_format_asks_for_an_upgrade(tmp_path):
    with safe_open(BUNDLED["mshan"], "pt") as file:
        card = json.loads(file.metadata()["napari_mshan"]) | {"format_version": 99}
    save_file(load_file(BUNDLED["mshan"]), tmp_path / "m", {"napari_mshan": json.dumps(card)})
    with pytest.raises(InputError, match="newer"):
        load_model(tmp_path / "m")


def overconfident(rng, count):
    truth = rng.normal(0, 2, count)
    return np.c_[np.zeros(count), 4 * truth + 3], (rng.random(count) < expit(truth)).astype(int)


def test_calibration_undoes_overconfidence_and_the_cut_keeps_its_sensitivity():
    rng = np.random.default_rng(0)
    calibrator = Calibrator.fit(*overconfident(rng, 4000), np.arange(4000), sensitivity=0.97)
    assert (calibrator.slope, calibrator.biases[1]) == pytest.approx((0.25, -0.75), rel=0.1)
    logits, labels = overconfident(rng, 4000)
    missed = [calibrator.call(p) == 0 for p in calibrator.probabilities(logits[labels == 1])]
    assert np.mean(missed) == pytest.approx(0.03, abs=0.012)


@pytest.mark.parametrize(
    ("probabilities", "call"),
    [([0.9, 0.05, 0.05], 0), ([0.5, 0.4, 0.1], None), ([0, 0.5, 0.5], None), ([0.1, 0.1, 0.8], 2)],
)
def test_close_cases_get_no_call(probabilities, call):
    assert Calibrator(biases=[0, 0, 0]).call(np.array(probabilities)) == call
