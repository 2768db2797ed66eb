"""Cohorts of simulated colour patches. One in five of a positive slide is striped."""

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from napari_mshan import train
from napari_mshan.settings.pipeline import TrainingSettings
from napari_mshan.spectra.acquisition import Acquisition
from napari_mshan.spectra.basis import Basis
from napari_mshan.training import probe
from napari_mshan.training.augmentation import Augmenter, draw_uniforms
from napari_mshan.training.probe import ridge
from tests.making import write_rows

pytestmark = pytest.mark.usefixtures("one_fit", "no_plots")

SLIDES, PATCHES = 30, 10


class Seen(Exception):
    pass


def probe_scores(tmp_path, monkeypatch, stripes):
    rng, truth = np.random.default_rng(0), np.zeros((SLIDES, PATCHES), bool)
    truth[1::2, :2] = True
    for (slide, number), striped in np.ndenumerate(truth):
        (tmp_path / f"{slide}").mkdir(exist_ok=True)
        patch = rng.uniform(100, 180, 3) + rng.normal(0, 20, (16, 15 + number % 2, 3))
        patch[:, ::2] += stripes * striped
        Image.fromarray(patch.clip(0, 255).astype(np.uint8)).save(
            tmp_path / f"{slide}/{number}.png"
        )
    rows = [(n, n, n % 2, "train" if n < SLIDES - 2 else "val") for n in range(SLIDES)]

    def stop(data, seed):
        raise Seen(ridge.ridge_scores(data, seed))

    monkeypatch.setattr(probe, "ridge_scores", stop)
    monkeypatch.setattr(ridge, "FITTED_TILES", 240)  # the other 40 are only scored
    table = write_rows(tmp_path / "t.csv", rows, ("slide", "patient", "label", "split"))
    with pytest.raises(Seen) as seen:
        train(table, tmp_path / "run", arch="dsagl", encoder="spectral")
    return seen.value.args[0], truth[:-2].ravel()


def test_slide_labels_alone_find_the_positive_patches(tmp_path, monkeypatch):
    scores, truth = probe_scores(tmp_path, monkeypatch, stripes=50)
    assert roc_auc_score(truth, scores[:, 0]) > 0.99


def test_labels_that_tell_nothing_give_no_scores(tmp_path, monkeypatch):
    assert probe_scores(tmp_path, monkeypatch, stripes=0)[0] is None


def test_stain_varies_in_hue_and_glass_stays_glass():
    acquisition = Acquisition(
        modality="picture",
        flare=0.25,
        band_count=3,
        wavelengths=None,
        quantity="transmittance",
        floor=0.005,
        pixel_size=None,
    )
    basis = Basis(np.array([0.1, 0.3, 0.2]), np.diag([4.0, 3, 5]), np.ones(3))
    augmenter = Augmenter(basis, acquisition, TrainingSettings(), np.zeros((1, 3)), upright=False)
    gain, offset = augmenter.spectral(draw_uniforms(200, 1, np.random.default_rng(0))[:, 0])

    def varied(colour):
        components = (-np.log(np.array(colour) / 255 + 0.25) - basis.mean) @ basis.projection
        absorbance = (components @ gain + offset) @ np.linalg.inv(basis.projection) + basis.mean
        return 255 * (np.exp(-absorbance) - 0.25)

    glass, nuclei = varied((255, 255, 255)), varied((90, 50, 140))
    assert np.abs(glass - 255).mean() < 8
    np.testing.assert_allclose(np.median(nuclei, axis=0), (90, 50, 140), atol=12)
    assert np.std(nuclei[:, 0] - nuclei[:, 2]) > 2 * np.std(glass[:, 0] - glass[:, 2])
