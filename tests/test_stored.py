"""What a release stored must open whole in every later one. Never remake these files.

The data is simulated. Each `expected.json` holds what that release gave for the slides beside it.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from napari_mshan import compare, diagnose, load_model, train
from napari_mshan.io.tables import read_table
from napari_mshan.review.store import Store
from napari_mshan.runs import Run
from tests.making import invoke

FOLDER = Path(__file__).parent / "stored/1"
RECIPES = json.loads((FOLDER.with_name("1-models") / "expected.json").read_text())


@pytest.mark.parametrize("arch", ["mshan", "dsagl"])
def test_models_give_the_answers_that_they_gave(arch):
    expected = json.loads((FOLDER / "expected.json").read_text())[arch]
    result = diagnose(FOLDER / "field.hdr", FOLDER / arch, device="cpu")
    assert result.logits.tolist() == pytest.approx(expected["logits"], abs=1e-3)
    assert result.probabilities == pytest.approx(expected["probabilities"], abs=1e-3)


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_gives_the_scores_that_it_gave(name, tmp_path):
    """After migration, and again after saving in the current format."""
    folder, expected = FOLDER.with_name("1-models"), RECIPES[name]
    (slide,) = folder.glob({"scan": "scan.tif"}.get(kind := name.split("-")[0], kind))
    load_model(folder / f"{name}.safetensors").save(tmp_path / "saved")
    for model in (folder / f"{name}.safetensors", tmp_path / "saved"):
        result = diagnose(slide, model, device="cpu")
        scores = {
            "probabilities": result.probabilities and list(result.probabilities.values()),
            "logits": result.logits,
            "field_scores": result.field_scores,
            "evidence": sampled(result.evidence_maps),
            "attention": sampled(result.attention_maps),
            "band_attention": result.band_attention,
        }
        assert result.call == expected["call"]
        for key, values in scores.items():
            assert values == pytest.approx(expected[key], rel=1e-3, abs=1e-3), key


def sampled(maps):
    lattices = (np.ix_(*(np.linspace(3, n - 4, 3).astype(int) for n in m.shape)) for m in maps[:2])
    return np.ravel([values[lattice] for values, lattice in zip(maps, lattices, strict=False)])


def test_an_old_run_is_evaluated_on_a_new_cohort(cohort, tmp_path):
    run = shutil.copytree(FOLDER / "dsagl", tmp_path / "run")
    assert "48 simulated test slides" in invoke("evaluate", run, cohort).stdout


@pytest.mark.parametrize("arch", ["mshan", "dsagl"])
def test_a_stopped_run_goes_on_as_it_would_have(arch, tmp_path):
    folder = shutil.copytree(FOLDER.with_name("1-stopped"), tmp_path / "copy")
    for file in (folder / "slides").iterdir():
        os.utime(file, (1e9, 1e9))  # as the run recorded them
    run = train(folder / "cohort.csv", folder / arch, resume=True, device="cpu")
    losses = [float(row["train_loss"]) for row in read_table(run.history) if row["fit"] == "final"]
    expected = json.loads((folder / "expected.json").read_text())[arch]
    assert losses == pytest.approx(expected, rel=1e-3)


def test_runs_still_compare():
    runs = [Run(FOLDER / arch) for arch in ("mshan", "dsagl")]
    assert [run.read_record()["settings"]["arch"] for run in runs] == ["mshan", "dsagl"]
    assert compare(runs).caption == "4 simulated test slides of 2 patients."


def test_a_run_s_metrics_get_honest_intervals_and_its_model_a_warning():
    said = invoke("evaluate", FOLDER / "mshan").stdout
    assert ("AUC 1.000 (0.3" in said, "too few" in said, "than chance" in said) == (
        True,
        True,
        False,
    )
    card = load_model(FOLDER / "mshan").card
    assert "4 validation slides do not show" in card.warnings[0]
    assert "they support 66.6%" in card.negative_cautions[0]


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
