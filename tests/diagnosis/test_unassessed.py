"""Mishaps on simulated slides, with the bundled models and with the released ones' kind of file."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from scipy.ndimage import binary_dilation, gaussian_filter

from benchmarks.mishap_kinds import HARMLESS, MISHAPS, Field
from napari_mshan import diagnose, load_model, open_slide
from napari_mshan.messages import HIDDEN
from napari_mshan.models.calibrator import Calibrator
from napari_mshan.review.serialisation import pack, unpack
from tests.making import invoke, pdf_text, rewrite, write_cube

SHAPE = (91, 70)
COVERS = {
    "missing": lambda v: np.nan * v,
    "No light": lambda v: 0.02 * v,
    "saturated": lambda v: 0 * v + 1.1,
    "unlike": lambda v: v * np.exp(-np.hanning(128))[:, None, None],
}


@pytest.fixture(scope="module")
def nests(phantoms):
    return np.load(phantoms / "truth/slide001.npz")["nests"]


def changed(slide, folder, change):
    """`change` takes a field's transmittance and its index."""
    for index, field in enumerate(open_slide(slide).fields):
        values = change(field.data / 1e4, index).astype("f4")
        write_cube(folder / field.name, values, field.wavelengths, reflectance_scale_factor=1)
    return folder


def covered(slide, folder, cover, masks):
    return changed(slide, folder, lambda v, index: np.where(masks[index], COVERS[cover](v), v))


@pytest.mark.parametrize("model", ["mshan", "dsagl"])
@pytest.mark.parametrize("cover", COVERS)
def test_a_covered_tumour_is_never_called_normal(tumour, nests, tmp_path, model, cover):
    masks = np.array([binary_dilation(nest, iterations=4) for nest in nests])
    result = diagnose(covered(tumour, tmp_path, cover, masks), model)
    assert (result.call, result.probabilities) == (None, None) and cover in result.reasons[0]
    assert masks.mean() <= result.unassessed <= 1.5 * masks.mean()
    assert np.array(result.unassessed_maps)[masks].mean() > 0.9
    assert np.array(result.evidence_maps)[masks].max() <= 0


@pytest.mark.parametrize("cover", COVERS)
def test_a_tumour_in_assessed_tissue_is_still_called(tumour, nests, bundled, tmp_path, cover):
    masks = np.zeros_like(nests)
    masks[np.argmin(nests.sum(axis=(1, 2)))] = True
    result = diagnose(covered(tumour, tmp_path, cover, masks), bundled)
    assert result.call == "tumour" and result.unassessed == pytest.approx(0.25, abs=0.01)
    assert "25% of the tissue could not be assessed." in result.notes


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (lambda v: gaussian_filter(v, (0, 8, 8)), "Out of focus: image field02 again."),
        (lambda v: 0.83 * v, "lamp is too dim"),
        (lambda v: np.where(np.arange(128)[:, None, None] > 40, np.nan, v), "dead or missing"),
    ],
)
def test_outside_the_range_the_reason_says_what_to_do(normal, bundled, tmp_path, change, advice):
    folder = changed(normal, tmp_path, lambda v, index: change(v) if index == 1 else v)
    result = diagnose(folder, bundled)
    assert result.call is None and advice in " ".join(result.reasons)


@pytest.mark.parametrize("kind", [*MISHAPS, *HARMLESS])
def test_no_wrong_call_and_no_needless_one(phantoms, nests, bundled, tmp_path, kind):
    nm = open_slide(phantoms / "slide000").fields[0].wavelengths[:, None, None]
    for number, label in enumerate(("normal", "tumour")):

        def change(values, index, number=number):
            lesion = nests[index] & (number > 0 and kind != "local blur")
            return (MISHAPS | HARMLESS)[kind](Field(values, nm, lesion, 7))

        call = diagnose(changed(phantoms / f"slide00{number}", tmp_path, change), bundled).call
        assert call == label or (call is None and kind in MISHAPS)


@pytest.mark.parametrize("band", [0, 127])
@pytest.mark.parametrize("fault", ["zero", "stuck", "erratic", "listed"])
def test_a_bad_band_that_does_not_matter_changes_nothing(tumour, bundled, tmp_path, band, fault):
    def spoilt(values):
        noise = np.random.default_rng(0).integers(100, 20_000, SHAPE)
        values[band] = {"zero": 0, "stuck": 65535}.get(fault, noise)
        return values

    good = "{" + ", ".join(str(int(abs(n - band) > 1)) for n in range(128)) + "}"
    result = diagnose(rewrite(tumour, tmp_path, spoilt, bbl=good if fault == "listed" else None))
    assert result.probabilities == pytest.approx(diagnose(tumour).probabilities, abs=0.005)
    assert result.unassessed == 0


def test_a_released_model_is_protected_too(tmp_path):
    stored = Path(__file__).parents[1] / "stored/1"
    field = open_slide(stored / "field.hdr").fields[0]
    values = (field.data / 1e4).astype("f4")
    values[:, : values.shape[1] // 2] = np.nan
    result = diagnose(write_cube(tmp_path / "a", values, field.wavelengths), stored / "mshan")
    assert result.call != "normal" and result.unassessed == pytest.approx(0.5, abs=0.15)


def test_the_mask_is_stored_reported_and_exported(normal, bundled, tmp_path):
    masks = np.zeros((4, *SHAPE), bool)
    masks[0, 20:52, 20:52] = True
    folder = covered(normal, tmp_path / "slide", "No light", masks)
    result = diagnose(folder, bundled)
    assert result.reasons[1] == HIDDEN
    again = unpack(pack(result), result.slide, bundled)
    assert again.unassessed == result.unassessed and again.unassessed_maps[0][36, 36] == 1
    printed = json.loads(invoke("diagnose", folder, "--json", "--out", tmp_path / "out").stdout)
    assert printed["unassessed"] == result.unassessed
    exported = tifffile.imread(Path(printed["files"]) / "unassessed.ome.tif")
    assert exported[24:48, 24:48].min() == 1 and not exported[64:].any()
    assert "Unassessed" in pdf_text(Path(printed["files"]) / "report.pdf")


def test_training_measures_a_range_and_a_lesion_size(run):
    card = load_model(run).card
    assert set(card.limits["range"]) == {"blurred", "thin", "thick", "dim", "bright", "noisy"}
    assert 64 < card.lesion_area < 32 * 32


def test_a_large_normal_slide_is_no_likelier_to_be_positive():
    """A slide's score is the highest of its parts', and a lesion scores 12."""
    rng, labels = np.random.default_rng(0), np.arange(400) % 2

    def logits(parts, lesions):
        scores = np.maximum(rng.gumbel(0, 1.5, (len(lesions), parts)).max(axis=1), 12 * lesions)
        return np.c_[0 * scores, scores]

    calibrator = Calibrator.fit(logits(1, labels), labels, np.arange(400), 0.95, np.ones(400))

    def positives(parts, area):
        probabilities = calibrator.probabilities(logits(parts, np.zeros(4000)), area)
        return np.mean([calibrator.is_positive(row) for row in probabilities])

    assert positives(15, 15) < max(0.02, 1.2 * positives(1, 1)) < positives(15, 1) / 3
    assert calibrator.call(calibrator.probabilities(np.array([0, 12]), 15)) == 1
