import json

import numpy as np
import openslide
import pytest
import tifffile

from napari_mshan import diagnose, load_model, open_slide, train
from napari_mshan.review.exports import export_slide
from napari_mshan.review.serialisation import pack, unpack
from napari_mshan.settings.resolution import resolve
from napari_mshan.training import builder
from napari_mshan.training.validated_cohort import prepare
from tests.making import rows_of, write_rows
from tests.scans import GLASS, simulated_scan, write_scan

pytestmark = pytest.mark.usefixtures("one_fit")

PLACES = [(0, 0), (0, 1), (1, 1), (2, 2), (2, 3)]


@pytest.fixture(scope="module")
def result(large_scan, scan_run):
    return diagnose(large_scan, scan_run)


def test_the_tumour_tiles_are_one_hotspot_in_the_file_s_coordinates(result, tmp_path):
    assert result.headline == "Tumour found in 2 of the 49 tiles of tissue scanned"
    top = {result.slide.fields[index].origin for index in result.ranking[:2]}
    assert top == {(5 * 224, 7 * 224), (5 * 224, 8 * 224)}
    assert result.evidence_maps[0].shape == (224, 224)
    folder = export_slide(tmp_path, result.slide, result)
    (feature,) = json.loads((folder / "outlines.geojson").read_text())["features"]
    ring = np.array(feature["geometry"]["coordinates"][0])
    np.testing.assert_allclose(
        [ring.min(0), ring.max(0)], 224 * np.array([[7, 5], [9, 6]]), atol=33
    )
    with tifffile.TiffFile(folder / "maps.ome.tif") as file:
        assert 'PhysicalSizeX="16.0"' in file.ome_metadata
        assert (file.asarray()[0, 35:42, 49:63] > 0).mean() > 0.9


def test_glass_is_in_no_hotspot_at_any_threshold(result):
    (everything,) = result.hotspots(-100)
    np.testing.assert_array_equal(everything.box, [(2 * 224, 3 * 224), (7 * 224, 7 * 224)])


@pytest.mark.parametrize(("glass", "call"), [(GLASS, None), (255, "normal")])
def test_a_white_hole_is_missing_tissue_unless_glass_is_white(scan_run, tmp_path, glass, call):
    picture = simulated_scan(7, [(y + 1, x + 1) for y, x in np.ndindex(3, 3)], grid=(5, 5))
    picture[(picture == GLASS).all(axis=2)] = glass
    picture[2 * 224 : 3 * 224, 2 * 224 : 3 * 224] = 255
    result = diagnose(write_scan(tmp_path / "holed.tif", picture), scan_run)
    assert result.call == call
    assert result.unassessed == pytest.approx(0 if call else 1 / 9, abs=0.02)
    assert call or "missing" in result.reasons[0]


def test_another_magnification_is_rescaled_unless_it_lacks_the_detail(scan_run, tmp_path):
    picture, model = simulated_scan(50, PLACES, [(2, 2)]), load_model(scan_run)
    usual = diagnose(write_scan(tmp_path / "20x.tif", picture), model)
    path = write_scan(tmp_path / "40x.tif", picture.repeat(2, 0).repeat(2, 1), 0.25)
    opened = open_slide(path, resolution=2)
    finer = diagnose(opened, model)
    assert (model.card.acquisition.pixel_size, usual.call, finer.call) == (0.5, "tumour", "tumour")
    np.testing.assert_allclose(finer.field_scores, usual.field_scores, atol=0.5)
    np.testing.assert_allclose(
        finer.hotspots()[0].box, np.multiply(usual.hotspots()[0].box, 2), atol=64
    )
    np.testing.assert_allclose(
        unpack(pack(finer), opened, model).evidence_maps, finer.evidence_maps, atol=0.01
    )
    coarse = diagnose(write_scan(tmp_path / "5x.tif", picture[::4, ::4].repeat(3, 1), 2), model)
    assert (coarse.call, "another magnification" in coarse.reasons[0]) == (None, True)


def test_cubes_and_scans_get_no_call_from_each_other_s_models(
    large_scan, scan_run, tumour, bundled
):
    for slide, model, cause in (
        (large_scan, bundled, "colour scan"),
        (tumour, scan_run, "is hyperspectral"),
    ):
        result = diagnose(slide, model)
        assert (result.call, result.probabilities, cause in result.reasons[0]) == (None, None, True)


@pytest.mark.parametrize("ink", [(40, 200, 90), (15, 15, 15)])
def test_ink_is_marked_and_another_stain_is_refused(ink, scan_run, tmp_path):
    places = [(row, column) for row in range(5) for column in range(5)]
    picture = simulated_scan(51, places, grid=(5, 5))
    for tumours, call in (((), None), ([(3, 3), (3, 4)], "tumour")):
        inked = simulated_scan(51, places, tumours, (5, 5))
        inked[:224, :224] = ink
        result = diagnose(write_scan(tmp_path / f"{call}.tif", inked), scan_run)
        assert result.call == call and result.unassessed == pytest.approx(1 / 25, rel=0.2)
    assert not diagnose(write_scan(tmp_path / "b.tif", picture[..., [1, 0, 2]]), scan_run).valid


def test_the_label_picture_is_never_read(real_data, scan_run, tmp_path, monkeypatch):
    monkeypatch.delattr(openslide.OpenSlide, "associated_images")
    monkeypatch.delattr(openslide.AbstractSlide, "associated_images")
    result = diagnose(real_data / "wsi/cmu_small_region.svs", scan_run)
    assert (export_slide(tmp_path, result.slide, result) / "report.pdf").exists()


def test_training_samples_a_large_scan_and_calibrates_on_all_of_it(
    scan_cohort, large_scan, tmp_path, monkeypatch
):
    rows = [*rows_of(scan_cohort)[:6], (large_scan, 99, "tumour", "val")]
    table = write_rows(tmp_path / "t.csv", rows, ("slide", "patient", "label", "split"))
    study = prepare(table, resolve({"scan_tiles": 16}))
    assert [len(sample.fields) for sample in study.samples] == [4] * 6 + [13]
    whole = []
    read = builder.read_slide
    monkeypatch.setattr(
        builder, "read_slide", lambda s, *a, **k: whole.append(len(s.fields)) or read(s, *a, **k)
    )
    run = train(
        table,
        tmp_path / "run",
        arch="dsagl",
        epochs=1,
        encoder="spectral",
        width=4,
        binning=4,
        scan_tiles=16,
    )
    assert (max(whole), diagnose(large_scan, run).seen_in_training) == (49, True)
