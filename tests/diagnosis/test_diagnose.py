import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from napari_mshan import InputError, diagnose, open_cube, open_slide
from napari_mshan.diagnosis.maps import Grid
from napari_mshan.phantom.cohort import Phantom
from tests.making import rewrite, write_cube


@pytest.fixture(scope="module")
def result(tumour, bundled):
    return diagnose(tumour, bundled, device="cpu")


def test_bundled_model_on_a_new_seed(tmp_path, bundled):
    folder = Phantom(30, 4, (64, 64), seed=123).write(tmp_path).parent
    calls = [diagnose(folder / f"slide{i:03}", bundled).call for i in range(30)]
    assert calls == ["normal", "tumour"] * 15


def test_sample_data_holds_a_tumour(bundled):
    assert (
        diagnose(Path(__file__).parents[2] / "sample_data/simulated-slide", bundled).call
        == "tumour"
    )


def test_explanations_find_what_was_planted(result, phantoms):
    nests = np.load(phantoms / "truth/slide001.npz")["nests"]
    holds_nest = nests.any(axis=(1, 2))
    assert holds_nest[result.ranking[0]]
    assert list(result.field_scores > 0) == list(holds_nest)
    for maps in (result.attention_maps, result.evidence_maps):
        assert roc_auc_score(nests[holds_nest].ravel(), np.array(maps)[holds_nest].ravel()) > 0.97
    planted = json.loads((phantoms / "truth/signature.json").read_text())["signature_bands"]
    assert roc_auc_score(np.isin(range(128), planted), result.band_attention) > 0.95
    assert result.band_attention.min() >= 0


def test_normal_slide_is_quiet_and_says_so(normal, bundled):
    result = diagnose(normal, bundled)
    assert result.headline == "No tumour found in the 4 fields imaged"
    assert np.max(result.evidence_maps) < 0
    assert "simulated" in result.notes[0]


SAME = {
    "bsq": {"interleave": "bsq"},
    "bip big-endian": {"interleave": "bip", "values": lambda v: v.astype(">u2")},
    "descending": {"values": lambda v: v[::-1], "wavelengths": lambda nm: nm[::-1]},
    "float": {"values": lambda v: v / 10000, "reflectance_scale_factor": None},
}


@pytest.mark.parametrize("form", SAME)
def test_same_answer_however_it_is_stored(form, result, tumour, bundled, tmp_path):
    other = diagnose(rewrite(tumour, tmp_path, **SAME[form]), bundled, device="cpu")
    assert other.probabilities == pytest.approx(result.probabilities, abs=1e-4)
    np.testing.assert_allclose(other.field_scores, result.field_scores, atol=0.01)


def spotted(values):
    values = (values / 10000).astype("<f4")
    values[:, :3], values[40], values[70, 20, 20] = np.nan, np.nan, np.inf
    return values


def specked(values):
    """Dust, and pixels that are dead or hot in one band or in all."""
    values[:, 10:14, 10:14] //= 50
    values[:, 30, 30], values[:, 50, 50] = 0, 65535
    for band in range(0, 128, 4):
        values[band, 60 + band // 8, 5 + band // 2] = 65535 if band % 8 else 0
    return values


@pytest.mark.parametrize("model", ["mshan", "dsagl"])
@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize(
    "keys",
    [{"values": spotted, "reflectance_scale_factor": None}, {"values": specked}],
    ids=["missing", "specks"],
)
def test_small_faults_do_not_change_the_call(phantoms, model, tmp_path, index, keys):
    assert (
        diagnose(rewrite(phantoms / f"slide00{index}", tmp_path, **keys), model).call
        == ("normal", "tumour")[index]
    )


def glass(values):
    return np.random.default_rng(0).normal(10000, 80, values.shape).astype("<u2")


def stained(values):
    dye = np.exp(-0.5 * ((np.arange(128) - 28) / 6) ** 2)[:, None, None]
    return (values * (values[30] / 10000) ** (3 * dye)).astype("<u2")


FOREIGN = {
    "raw counts": {"reflectance_scale_factor": None},
    "blank glass": {"values": glass},
    "saturated": {"values": lambda v: np.minimum(v, 8500)},
    "unlike": {"values": stained},
    "magnification": {"pixel_size": "{0.5, 0.5, units=um}"},
    "no wavelengths": {"wavelengths": lambda nm: None},
    "covers": {"wavelengths": lambda nm: nm + 60},
}


@pytest.mark.parametrize("cause", FOREIGN)
def test_foreign_slide_gets_a_reason_and_nothing_else(cause, tumour, bundled, tmp_path):
    result = diagnose(rewrite(tumour, tmp_path, **FOREIGN[cause]), bundled)
    assert (result.call, result.probabilities, result.probability_text) == (None, None, "")
    assert cause in " ".join(result.reasons)
    assert (result.attention_maps is None) == (cause in ("no wavelengths", "covers"))


def test_one_foreign_field_is_named(normal, bundled, tmp_path):
    field = open_slide(rewrite(normal, tmp_path)).fields[0]
    write_cube(
        tmp_path / "odd", stained(field.data), field.wavelengths, reflectance_scale_factor=10000
    )
    assert "in odd are unlike" in diagnose(tmp_path, bundled).reasons[0]


def test_real_tissue_gets_no_call_even_when_stretched(real_data, bundled, tmp_path):
    header = real_data / "bladder/bladder.hdr"
    assert diagnose(header, bundled).probabilities is None
    values = open_cube(header).data[:, :200, :200]
    for count in (41, 128):
        stretched = values[np.linspace(0, 39, count).round().astype(int)]
        path = write_cube(
            tmp_path / f"s{count}",
            stretched,
            np.linspace(397, 1032, count),
            reflectance_scale_factor=10000,
        )
        result = diagnose(path, bundled)
        assert result.probabilities is None
        assert "unlike" in result.reasons[0]


def test_grid_is_centred_on_its_cells():
    centres = np.arange(5) * 4 + 1.5
    enlarged = Grid(
        centres[:, None] + 100 * centres, 4, (range(2, 20), range(19)), (22, 19)
    ).enlarged()
    y, x = np.mgrid[2:17, 2:17]
    np.testing.assert_allclose(enlarged[4:19, 2:17], y + 100 * x, rtol=1e-6)
    assert not enlarged[:2].any()


def test_unknown_device_lists_the_known(tumour, bundled):
    with pytest.raises(InputError, match="this machine has"):
        diagnose(tumour, bundled, device="tpu")
