"""What a release stored must open whole in every later one. Never remake these files.

The data is simulated. `expected.json` holds what the release that wrote them gave for `field.hdr`.
"""

import json
import shutil
from pathlib import Path

import pytest

from napari_mshan import diagnose, load_model
from napari_mshan.evaluation.comparison import compare
from napari_mshan.review.store import Store
from napari_mshan.runs import Run
from tests.making import invoke

FOLDER = Path(__file__).parent / "stored/1"


@pytest.mark.parametrize("arch", ["mshan", "dsagl"])
def test_models_give_the_answers_that_they_gave(arch):
    expected = json.loads((FOLDER / "expected.json").read_text())[arch]
    result = diagnose(FOLDER / "field.hdr", FOLDER / arch, device="cpu")
    assert result.logits.tolist() == pytest.approx(expected["logits"], abs=1e-3)
    assert result.probabilities == pytest.approx(expected["probabilities"], abs=1e-3)


def test_runs_still_compare():
    runs = [Run(FOLDER / arch) for arch in ("mshan", "dsagl")]
    assert [run.read_record()["settings"]["arch"] for run in runs] == ["mshan", "dsagl"]
    assert compare(runs).caption == "4 simulated test slides of 2 patients."


def test_a_run_s_figures_get_honest_intervals_and_its_model_a_warning():
    said = invoke("evaluate", FOLDER / "mshan").stdout
    assert ("AUC 1.000 (0.3" in said, "too few" in said, "than chance" in said) == (
        True,
        True,
        False,
    )
    card = load_model(FOLDER / "mshan").card
    assert "4 validation slides do not show" in card.warnings[0]
    assert "they vouch for 66.6%" in card.negative_cautions[0]


def test_sign_offs_are_whole(tmp_path):
    store = Store(Path(shutil.copy(FOLDER / "worklist.sqlite", tmp_path)))
    deferred, signed = store.signoffs()
    assert (deferred.decision, signed.decision, signed.patient, signed.blind) == (
        None,
        "tumour",
        "007",
        True,
    )
    assert signed.regions == [{"kind": "polygon", "points": [[1, 2], [3, 9], [8, 2]]}]
    assert [listing.options for listing in store.listings()] == [{"pixel_size": 1.0}]
    store.mark_seen("A", ["f"])
    assert Store(store.path).has_seen(" a", "f")
