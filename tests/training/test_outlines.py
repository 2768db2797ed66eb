import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from napari_mshan import InputError, diagnose, evaluate, open_slide, train
from napari_mshan.diagnosis.maps import FieldMaps, Grid
from napari_mshan.evaluation.localisation import overlap
from napari_mshan.io.outlines import MaskPicture, Outlines, known_labels
from napari_mshan.settings.resolution import resolve
from napari_mshan.training.validated_cohort import prepare
from tests.bags import SPAN, grid, simulated_features, write_bag
from tests.making import SPLIT, rows_of, write_rows
from tests.outlined import write_decoy_cohort
from tests.scans import TILE

OUTLINED = (*SPLIT, "annotations")


def write_boxes(path, corners, side):
    rings = [[(x, y), (x + side, y), (x + side, y + side), (x, y + side)] for x, y in corners]
    path.write_text(json.dumps([{"type": "Polygon", "coordinates": [ring]} for ring in rings]))
    return path


@pytest.fixture(scope="module")
def decoy(tmp_path_factory):
    return write_decoy_cohort(tmp_path_factory.mktemp("decoy"), "spots", 3, test=12, fields=2)


@pytest.mark.parametrize("arch", ["mshan", "dsagl"])
def test_a_decoy_outside_the_outlines_is_not_learnt(decoy, tmp_path, one_fit, arch):
    run = train(decoy, tmp_path / "run", arch=arch, encoder="spectral", epochs=24, device="cpu")
    metrics = run.read_metrics()
    assert metrics["figures"]["slides"] == 12
    assert metrics["figures"]["auc"]["value"] >= 0.97
    assert metrics["localisation"]["pixel_auc"]["value"] > 0.97
    assert metrics["localisation"]["dice"]["value"] > 0.6
    assert "Lesion sensitivity" in run.report.read_text()
    assert evaluate(run, decoy).read_metrics()["localisation"] == metrics["localisation"]


def test_a_counterexample_keeps_its_patient_s_fold_and_none_of_the_nest(decoy):
    cohort = prepare(decoy, resolve({}))
    known = cohort.with_counterexamples(cohort.where("train", "val"))
    folds = dict(zip(known, cohort.folds(known, 4), strict=True))
    assert len(known) == 16 + 8
    for index in known[16:]:
        source = cohort.sources[index]
        assert (cohort.labels[index], folds[index]) == (0, folds[source])
        for field, own in zip(*(cohort.slides[i].fields for i in (index, source)), strict=True):
            nest = (
                np.asarray(Image.open(decoy.parent / f"masks/slide{source:03}/{own.name}.png")) > 0
            )
            spectra = {pixel.tobytes() for pixel in field.data.reshape(128, -1).T}
            assert spectra.isdisjoint(pixel.tobytes() for pixel in own.data[:, nest].T)


def test_a_scan_s_counterexample_lacks_the_outlined_tiles(scan_cohort, tmp_path):
    drawn = write_boxes(tmp_path / "o.json", [(TILE, 0), (2 * TILE, TILE)], TILE)
    rows = [[*row, drawn if row[2] == "tumour" else ""] for row in rows_of(scan_cohort)]
    cohort = prepare(write_rows(tmp_path / "t.csv", rows, OUTLINED), resolve({}))
    assert [tile.origin for tile in cohort.slides[-1].fields] == [(0, 0), (2 * TILE, TILE)]


def test_folds_of_bags_with_some_outlines_ignore_a_decoy(tmp_path):
    rows, decoy = [], 4 * np.random.default_rng(9).normal(size=48)
    for index in range(36):
        tumour, tested = index % 2, index >= 24
        features = simulated_features(index, tumour=[5, 6, 7] * tumour)
        features[20:30] += decoy * (tumour or tested)
        corners = grid(40)[5:8].tolist()
        drawn = write_boxes(tmp_path / f"{index}.json", corners, SPAN) if index % 8 > 2 else ""
        bag = write_bag(tmp_path / f"{index}.h5", features, program="trident")
        split = ("train", "test")[tested]
        rows.append((bag, index, ("normal", "tumour")[tumour], split, drawn if tumour else ""))
    table = write_rows(tmp_path / "t.csv", rows, OUTLINED)
    metrics = train(table, tmp_path / "run", folds=3, device="cpu").read_metrics()
    assert metrics["figures"]["slides"] == 24
    assert metrics["test_figures"]["calls"]["accuracy"]["value"] > 0.9
    assert metrics["localisation"]["slides"] == 13
    assert metrics["localisation"]["lesion_sensitivity"]["value"] == 1
    write_boxes(tmp_path / "3.json", grid(40)[5:7].tolist(), SPAN)
    with pytest.raises(InputError, match=r"changed \(outlines\)"):
        train(table, tmp_path / "run", resume=True, device="cpu")


def test_a_tile_s_label_needs_more_than_a_sliver():
    masks = np.zeros((5, 10, 10), np.int8)
    masks[0, :5], masks[1, 0, 0], masks[3], masks[4, :2] = 2, 2, -1, 1
    assert known_labels(masks).tolist() == [2, -1, 0, -1, 1]
    assert known_labels(masks[1:3]).tolist() == [2, 0]


def test_overlap_against_a_count_by_hand(tumour, bundled):
    result = diagnose(open_slide(tumour / "field01.hdr"), bundled)
    truth, evidence = np.zeros((91, 70), np.int8), np.full((91, 70), -1.0)
    truth[:10, :10] = truth[50:60, 50:60] = 1
    evidence[:10, 5:15] = 1
    maps = FieldMaps(result.slide, [Grid(evidence, 1, (range(91), range(70)), (91, 70))])
    result = replace(result, evidence_maps=maps)
    scores = overlap(
        result, Outlines([MaskPicture(lambda: truth, (0, 0, 70, 91))], 0, True, []), "p"
    )
    assert scores.found == [True, False]
    assert scores.dice == pytest.approx(2 * 50 / (200 + 100))
    assert scores.auc == pytest.approx(0.5 + (50 / 200 - 50 / 6170) / 2)


@pytest.mark.parametrize(
    "options", [{"preset": "paper", "crop": 40}, {"arch": "abmil", "binning": 3}, {"arch": "dsagl"}]
)
def test_outlines_suit_any_recipe_on_scans(scan_cohort, tmp_path, one_fit, options):
    drawn = write_boxes(tmp_path / "o.json", [(TILE, 0), (2 * TILE, TILE)], TILE - 30)
    rows = [[*row, drawn if row[2] == "tumour" else ""] for row in rows_of(scan_cohort)[10:]]
    table = write_rows(tmp_path / "t.csv", rows, OUTLINED)
    run = train(table, tmp_path / "run", encoder="spectral", epochs=1, device="cpu", **options)
    assert run.read_metrics()["localisation"]["lesions"] == 4
