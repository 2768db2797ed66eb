import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from napari_mshan import InputError, diagnose, load_model, train
from napari_mshan.evaluation.comparison import compare
from napari_mshan.io.tables import read_table
from napari_mshan.settings.recipes import VARIANTS
from napari_mshan.settings.registry import architectures
from napari_mshan.training.sweeps import named_variants
from tests import making
from tests.making import rows_of, write_rows

pytestmark = pytest.mark.usefixtures("one_fit")


def invoke(*arguments):
    done = making.invoke(*arguments)
    assert done.exit_code == 0, done.stderr
    return done.stdout


def test_a_sweep_trains_every_variant_on_one_split_and_compares_them(
    split_cohort, tmp_path, tumour
):
    rows = rows_of(split_cohort)
    table = write_rows(
        tmp_path / "t.csv", rows[22:30] + rows[-4:], ("slide", "patient", "label", "split")
    )
    groups = ("architectures", "mshan-ablations", "dsagl-ablations")
    assert list(named_variants(groups)) == list(VARIANTS)
    options = ("--epochs=2", "--width=4", "--encoder=spectral")
    invoke("sweep", table, *groups, "--out", tmp_path / "all", *options)
    by_run = {row["Run"]: row for row in read_table(tmp_path / "all/comparison.csv")}
    assert list(by_run) == list(VARIANTS)
    assert len({(tmp_path / "all" / name / "splits.csv").read_bytes() for name in VARIANTS}) == 1
    results = {name: diagnose(tumour, tmp_path / "all" / name) for name in VARIANTS}
    assert len({result.logits.tobytes() for result in results.values()}) == len(VARIANTS)
    for name in architectures():
        assert (
            results[name].attention_maps[0].shape
            == results[name].evidence_maps[0].shape
            == (91, 70)
        )
        assert results[name].band_attention.sum() == pytest.approx(1)


def test_comparison_is_paired_and_refuses_other_test_slides(run, split_cohort, cohort, tmp_path):
    weak = train(split_cohort, tmp_path / "weak", arch="maxpool", epochs=1, encoder="spectral")
    row = dict(zip(*compare([run, weak]).table[::2], strict=True))
    gap = np.subtract(
        *(trained.read_metrics()["figures"]["auc"]["value"] for trained in (weak, run))
    )
    assert row["AUC difference"].startswith(f"{gap:.3f}")
    with pytest.raises(InputError, match="test slides or labels differ"):
        compare([run, train(cohort, tmp_path / "other", epochs=1, encoder="spectral")])


def test_cohort_bands_find_the_signature_and_its_direction(run, cohort, tmp_path):
    planted = np.isin(
        range(128),
        json.loads((cohort.parent / "truth/signature.json").read_text())["signature_bands"],
    )
    assert "simulated" in invoke("bands", run.folder, "--out", tmp_path)
    rows = read_table(tmp_path / "bands.csv")
    low, mean, high, normal, tumour, difference = (
        np.array([float(row[name]) for row in rows])
        for name in (
            "attention_low",
            "attention",
            "attention_high",
            "mean(normal)",
            "mean(tumour)",
            "difference(tumour)",
        )
    )
    assert roc_auc_score(planted, mean) > 0.95
    assert ((low <= mean) & (mean <= high)).all()
    np.testing.assert_allclose(difference, tumour - normal, atol=1e-6)
    assert list(read_table(tmp_path / "channels.csv")[0]) == ["feature_channel", "weight"]


def test_a_few_chosen_bands_do_the_work(run, tmp_path):
    invoke("bands", run.folder, "--select", 8, "--out", tmp_path)
    wavelengths = load_model(tmp_path / "8-bands").wavelengths
    assert len(wavelengths) == 8
    assert np.abs(wavelengths[:, None] - (620, 790)).min() < 8
    assert float(read_table(tmp_path / "fewer-bands.csv")[0]["AUC"][:5]) > 0.9


def test_explanations_are_more_faithful_than_chance(run):
    scores = run.read_metrics()["faithfulness"]
    for kind in ("maps", "bands"):
        ours, random = scores[kind], scores[f"{kind}_random"]
        assert ours["deletion_auc"] < random["deletion_auc"]
        assert ours["insertion_auc"] > random["insertion_auc"]
        assert ours["confidence_drop"] > random["confidence_drop"]
    assert "Deletion AUC" in run.report.read_text("utf-8")
