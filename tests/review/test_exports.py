import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from matplotlib.path import Path as Polygon
from typer.testing import CliRunner

from napari_mshan import diagnose, open_slide
from napari_mshan.cli.app import app
from napari_mshan.diagnosis.hotspots import find_hotspots
from napari_mshan.diagnosis.maps import FieldMaps, Grid
from napari_mshan.evaluation.fonts import _advance, printable
from napari_mshan.review.exports import export_slide
from napari_mshan.review.store import SignOff
from napari_mshan.review.tables import export_cohort
from napari_mshan.spectra.display import mosaic
from tests.making import pdf_text, rewrite


def test_outlines_and_maps_lie_on_the_evidence(tumour, bundled, tmp_path):
    result = diagnose(tumour, bundled)
    signoff = SignOff("p", "f", "Иванова $x^$", "tumour", "李雷", "long " * 500)
    folder = export_slide(tmp_path, result.slide, result, [signoff])
    evidence = mosaic(result.slide, result.evidence_maps)
    np.testing.assert_array_equal(tifffile.imread(folder / "maps.ome.tif")[0], evidence)
    centres = np.indices(evidence.shape)[::-1].reshape(2, -1).T + 0.5
    inside = np.zeros(evidence.size, bool)
    for feature in json.loads((folder / "outlines.geojson").read_text())["features"]:
        for ring in feature["geometry"]["coordinates"]:
            assert ring[0] == ring[-1]
            inside ^= Polygon(ring).contains_points(centres)
    positive = evidence.ravel() > 0
    assert (inside & positive).sum() / (inside | positive).sum() > 0.93
    assert pdf_text(folder / "report.pdf").count("long") == 500


@pytest.mark.parametrize(("finding", "disagrees"), [("normal", True), ("Tumor", False)])
def test_the_report_leads_with_the_signed_finding(tumour, bundled, tmp_path, finding, disagrees):
    warnings = [f"Warning {number}: " + "words " * 40 for number in range(5)]
    result = diagnose(tumour, bundled.with_card(warnings=warnings))
    folder = export_slide(tmp_path, result.slide, result, [SignOff("p", "f", "A", finding)])
    text = pdf_text(folder / "report.pdf")
    assert text.index(f"Signed finding: {finding}") < text.index("Model's call: Tumour found in")
    assert ("disagrees" in text, "Warning 4" in text, "[…]" in text) == (disagrees, True, False)


def test_any_file_name_in_a_note_leaves_the_maps_readable(tumour, bundled, tmp_path):
    (shutil.copytree(tumour, tmp_path / "s") / "乳 <a&b>.png").touch()
    result = diagnose(tmp_path / "s", bundled)
    with tifffile.TiffFile(export_slide(tmp_path, result.slide, result) / "maps.ome.tif") as file:
        assert "乳 <a&b>.png" in tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Description"]


def test_a_ring_keeps_its_hole_and_the_stronger_spot_comes_first(normal):
    values = np.full((9, 9), -1.0)
    values[1:6, 1:6], values[3, 3], values[8, 8] = 1, -1, 5
    grid = Grid(values, 4, (range(36), range(36)), (36, 36))
    corner, ring = find_hotspots(FieldMaps(open_slide(normal / "field01.hdr"), [grid]), 0)
    assert (corner.centre, len(corner.outline), len(ring.outline)) == ((34, 34), 1, 2)
    assert (ring.outline[0].min(), ring.outline[0].max()) == (4, 24)


def test_many_slides_past_a_broken_one_and_none_overwritten(normal, tumour, tmp_path):
    slides = [
        shutil.copytree(normal, tmp_path / "a/s"),
        tmp_path / "gone",
        shutil.copytree(tumour, tmp_path / "b/s"),
    ]
    slides.append(rewrite(tumour, tmp_path / "c/s", reflectance_scale_factor=None))
    done = CliRunner().invoke(
        app,
        ["diagnose", *map(str, slides), "--json", "--out", str(tmp_path / "out")],
        catch_exceptions=False,
    )
    folders = [json.loads(line).get("files") for line in done.stdout.splitlines()]
    assert (done.exit_code, folders[1], len(set(folders))) == (1, None, 4)
    assert [len(list((tmp_path / folder).iterdir())) for folder in folders if folder] == [4, 4, 1]


def test_no_letter_is_lost_for_want_of_a_font():
    assert printable("Иванова é")[0] == "Иванова é"
    assert printable("a\U000e0fff")[0] == "a[U+E0FFF]"


def test_the_report_is_marked_unsigned_or_amended(normal, tmp_path):
    slide, first = open_slide(normal), SignOff("p", "f", "Ann", "tumour", "P7", "at first")
    reports = [
        pdf_text(export_slide(tmp_path, slide, None, entries) / "report.pdf")
        for entries in ([], [first, replace(first, reviewer="Bo", decision="normal", comment="")])
    ]
    assert ("UNSIGNED" in reports[0], "UNSIGNED" in reports[1]) == (True, False)
    assert re.match(
        r"Patient: P7\..*slide000.*Reviewer: Bo.*normal \(AMENDED\).*at first", reports[1]
    )


def test_a_mistyped_finding_is_no_training_label(normal, tumour, tmp_path):
    entries = [
        SignOff(str(path), open_slide(path).fingerprint, "A", finding, "P")
        for path, finding in ((normal, "normal"), (tumour, "tumuor"))
    ]
    assert export_cohort(tmp_path / "c.csv", entries, [], ["normal", "tumour"]) == (1, 1)


def test_two_reports_can_measure_their_text_at_once():
    letters = list(filter(str.isalpha, map(chr, range(0x17F))))

    def measure(_):
        return sum(map(_advance.__wrapped__, letters))

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(measure, range(24))) == {measure(None)}
