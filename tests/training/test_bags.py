"""Simulated feature bags. A tumour bag has three shifted tiles among 40."""

import json

import numpy as np
import pytest

from napari_mshan import InputError, diagnose, load_model, open_slide, train
from napari_mshan.review.serialisation import pack, unpack
from napari_mshan.settings.registry import architectures
from tests.bags import SPAN, grid, simulated_features, write_bag
from tests.making import invoke, pdf_text, rows_of, write_rows

NEST = (10, 11, 18)


def test_a_nest_is_found_and_drawn_where_it_lies(bag_run, tmp_path):
    slide = open_slide(write_bag(tmp_path / "a.h5", simulated_features(900, tumour=NEST)))
    result = diagnose(slide, bag_run)
    assert result.call == "tumour" and set(result.ranking[:3]) == set(NEST)
    centres = grid(40)[:, ::-1] + SPAN // 2
    image = result.evidence_maps.image
    drawn = [np.asarray(image[y : y + 1, x : x + 1]).item() for y, x in centres.tolist()]
    assert set(np.argsort(drawn)[-3:]) == set(NEST)
    assert result.hotspots()[0].field in NEST and result.band_attention is None
    assert unpack(pack(result), slide, result.model).hotspots()[0].field in NEST
    normal = write_bag(tmp_path / "b.h5", simulated_features(901))
    assert diagnose(normal, bag_run).call == "normal"


@pytest.mark.parametrize("arch", architectures()[1:])
def test_every_aggregator_learns_from_bags(bag_cohort, tmp_path, no_plots, arch):
    metrics = train(bag_cohort, tmp_path, arch=arch, folds=2, epochs=12).read_metrics()
    assert metrics["figures"]["auc"]["value"] > 0.9


def test_other_features_and_pixels_get_no_call(bag_run, tumour, tmp_path):
    features, path = simulated_features(900, tumour=NEST), tmp_path / "a.h5"
    for arguments, cause in (
        ((features[:, :32],), "32 features a tile, and the model needs 48"),
        ((features, None, "stamp", "conch"), "its encoder is 'conch'"),
        ((features, None, "stamp", "uni_v1", 256), "tiles of 256 µm, and the model needs 128"),
        ((3 + features[:, ::-1],), "unlike any"),
    ):
        result = diagnose(write_bag(path, *arguments), bag_run)
        assert result.probabilities is None and cause in result.reasons[0]
    assert "needs a feature bag" in diagnose(tumour, bag_run).reasons[0]
    assert "is a feature bag" in diagnose(path, "mshan").reasons[0]


def test_a_cohort_must_have_one_encoder(bag_cohort, tmp_path):
    odd = write_bag(tmp_path / "odd.h5", simulated_features(900)[:, :32])
    table = write_rows(tmp_path / "t.csv", [*rows_of(bag_cohort), (odd, "odd", "normal")])
    with pytest.raises(InputError, match=r"row 42: .*32 features"):
        train(table, tmp_path / "run")
    with pytest.raises(InputError, match="encoded already"):
        train(bag_cohort, tmp_path / "run", encoder="resnet18")


def test_a_bag_is_exported_and_recognised(bag_run, bag_cohort, tmp_path):
    path = write_bag(tmp_path / "a.h5", simulated_features(900, tumour=NEST))
    assert invoke("diagnose", path, "--model", bag_run.folder, "--out", tmp_path).exit_code == 0
    assert "Tumour found in 3 of the 40 tiles" in pdf_text(next(tmp_path.glob("*/report.pdf")))
    outlines = json.loads(next(tmp_path.glob("*/outlines.geojson")).read_text())["features"]
    ring = np.array(outlines[0]["geometry"]["coordinates"][0])
    np.testing.assert_allclose(ring.min(axis=0), grid(40)[10], atol=SPAN / 3)
    assert "48 features" in invoke("info", path).stdout
    assert "no bands" in invoke("bands", bag_run.folder).output
    model = load_model(bag_run)
    seen = [model.has_seen(open_slide(row[0])) for row in rows_of(bag_cohort)]
    assert sum(seen) == 32
