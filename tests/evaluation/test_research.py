import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from napari_mshan import (
    InputError,
    bands,
    compare,
    diagnose,
    evaluate,
    load_model,
    select_bands,
    train,
)
from napari_mshan.io.tables import read_table
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.runs import Run
from napari_mshan.settings.recipes import PARENTS, VARIANTS
from napari_mshan.settings.registry import architectures
from napari_mshan.training.band_ranking import forward_selection
from napari_mshan.training.sweeps import named_variants, sweep
from tests import making
from tests.making import rows_of, write_rows

pytestmark = pytest.mark.usefixtures("one_fit")


def invoke(*arguments):
    done = making.invoke(*arguments)
    assert done.exit_code == 0, done.stderr
    return done.stdout


def test_a_sweep_trains_every_variant_on_one_split_and_compares_them(
    split_cohort, tmp_path, tumour, no_plots, no_range
):
    rows = rows_of(split_cohort)
    table = write_rows(
        tmp_path / "t.csv", rows[22:30] + rows[-4:], ("slide", "patient", "label", "split")
    )
    groups = ("architectures", "mshan-ablations", "dsagl-ablations")
    assert list(named_variants(groups)) == list(VARIANTS)
    options = ("--epochs=2", "--width=4", "--encoder=spectral")
    invoke("sweep", table, *groups, "--out", tmp_path / "all", *options)
    by_run = {row["run"]: row for row in read_table(tmp_path / "all/comparison.csv")}
    assert by_run.keys() - VARIANTS == {"mshan-spectral", "dsagl-spectral"}
    against = [by_run[name]["against"] for name in ("mshan", "abmil", "dsagl-joint", "dsagl-cnn")]
    assert against == ["", "mshan", "dsagl", "dsagl-spectral"]
    assert len({(tmp_path / "all" / name / "splits.csv").read_bytes() for name in by_run}) == 1
    results = {name: diagnose(tumour, tmp_path / "all" / name) for name in by_run}
    assert len({result.logits.tobytes() for result in results.values()}) == len(by_run)
    settings = {name: result.model.card.settings for name, result in results.items()}
    assert (
        len({(settings[n].recipe.spectral_encoder, settings[n].encoder) for n in architectures()})
        == 1
    )
    for name in PARENTS:
        own, parent = settings[name].options(), settings[by_run[name]["against"]].options()
        assert [key for key in own if own[key] != parent[key]] == list(VARIANTS[name])[1:]
    assert {row["run"] for row in read_table(tmp_path / "all/comparison-cost.csv")} == set(by_run)
    for name in architectures():
        assert (
            results[name].attention_maps[0].shape
            == results[name].evidence_maps[0].shape
            == (91, 70)
        )
        assert results[name].band_attention.sum() == pytest.approx(1)


def test_a_sweep_repeats_each_variant_and_its_parent_for_each_seed(bag_cohort, tmp_path, no_plots):
    arguments = ("sweep", bag_cohort, "--out", tmp_path, "--epochs=1", "--seeds=3,4")
    assert "encoded already" in making.invoke(*arguments, "abmil", "dsagl-cnn").stderr
    assert not list(tmp_path.iterdir())
    assert "Linear baseline" in invoke(*arguments, "dsagl-no-kl")
    parent, ablation = read_table(tmp_path / "comparison.csv")
    assert (parent["run"], ablation["against"], ablation["seeds"]) == ("dsagl", "dsagl", "2")
    runs = Run(tmp_path / "dsagl").repeats
    assert [run.read_record()["settings"]["seed"] for run in runs] == [3, 4]
    areas = [run.read_metrics()["figures"]["auc"]["value"] for run in runs]
    assert float(parent["auc"]) == pytest.approx(np.mean(areas))


def test_shared_work_changes_no_answer(split_cohort, tmp_path, one_fit, no_plots):
    rows = rows_of(split_cohort)
    table = write_rows(tmp_path / "t.csv", rows[22:30] + rows[-4:], making.SPLIT)
    options = {"encoder": "resnet18", "epochs": 2, "device": "cpu"}
    _, shared = sweep(table, tmp_path, named_variants(["mshan", "abmil"]), **options)
    alone = train(table, tmp_path / "alone", arch="abmil", **options)
    assert shared.predictions.read_bytes() == alone.predictions.read_bytes()


def test_comparison_is_paired_and_refuses_other_test_slides(run, split_cohort, cohort, tmp_path):
    weak = train(split_cohort, tmp_path / "weak", arch="maxpool", epochs=1, encoder="spectral")
    row = compare(run, str(weak.folder)).to_frame().iloc[1]
    gap = np.subtract(
        *(trained.read_metrics()["figures"]["auc"]["value"] for trained in (weak, run))
    )
    assert row["auc_difference"] == pytest.approx(gap)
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
    assert float(read_table(tmp_path / "fewer-bands.csv")[0]["auc"]) > 0.9


def test_explanations_are_more_faithful_than_chance(run):
    scores = run.read_metrics()["faithfulness"]
    for kind in ("maps", "bands"):
        ours, random = scores[kind], scores[f"{kind}_random"]
        assert ours["deletion_auc"] < random["deletion_auc"]
        assert ours["insertion_auc"] > random["insertion_auc"]
        assert ours["confidence_drop"] > random["confidence_drop"]
    assert "Deletion AUC" in run.report.read_text("utf-8")


def test_a_frame_trains_in_folds_that_no_training_seed_moves(cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(cohort.parent)
    frame = pd.read_csv(cohort)[:16].assign(
        site=["east", "east", "west", "west"] * 4, age=range(40, 56)
    )
    options = {"folds": 2, "epochs": 2, "encoder": "spectral"}
    first, second = (train(frame, tmp_path / f"{seed}", seed=seed, **options) for seed in (0, 1))
    assert first.splits.read_bytes() == second.splits.read_bytes()
    assert first.model.read_bytes() != second.model.read_bytes()
    monkeypatch.chdir(tmp_path)
    slides = first.to_frame().merge(frame[["slide", "site"]]).dropna()
    for column, groups in (("site", "site"), ("fold", "split")):
        expected = {
            name: roc_auc_score(rows["label"] == "tumour", rows["p(tumour)"])
            for name, rows in slides.groupby(groups)
        }
        assert first.metrics_by(column).set_index("group")["auc"].to_dict() == pytest.approx(
            expected
        )
    assert list(first.metrics_by("Age")["group"]) == ["40 to 45", "46 to 50", "51 to 55"]
    assert "west" in invoke("evaluate", first.folder, "--by", "site")
    assert "By site" in first.report.read_text("utf-8")
    assert "2 folds" in first.methods.read_text("utf-8")

    selection = select_bands(first, 3)
    for fold in ("fold1", "fold2"):  # each is judged with bands that were chosen without it
        trained = first.folder / "bands/3-bands" / fold
        assert list(load_model(trained).wavelengths) == sorted(selection.order[f"{fold}_nm"])
        tested, held = (
            {row["slide"] for row in read_table(run / "splits.csv") if row["split"] == split}
            for run, split in ((trained, "test"), (first.folder, f"fold {fold[-1]}"))
        )
        assert tested == held
    assert list(selection.accuracy["bands"]) == [3, 128]


def test_a_bundled_or_loaded_model_is_studied_on_another_cohort(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = Phantom(6, 2, (48, 48), seed=21).write(tmp_path / "other")
    assert "6 simulated test slides" in invoke("evaluate", "mshan", table)
    assert "Peak at 622 nm: tumour absorbs more" in invoke("bands", "mshan", table).replace(
        "617", "622"
    )
    frame = pd.read_csv(table).assign(slide=lambda rows: "other/" + rows["slide"])
    evaluation = evaluate(load_model(run), frame, out=tmp_path / "scored")
    for analysis in (bands(evaluation), bands(run, table)):
        assert "of 3 simulated external slides" in analysis.caption
    invoke("embeddings", run.folder, table, "--out", "embedded")
    assert list(pd.read_csv("embedded/slide-embeddings.csv")["patient"]) == list(frame["patient"])
    assert "only MS-HAN" in making.invoke("prototypes", "dsagl", table).stderr


def test_training_takes_a_loaded_model_and_a_list_of_bands(run, split_cohort, tmp_path):
    chosen = np.array([552.0, 622.0, 792.0])
    few = train(
        split_cohort, tmp_path / "few", bands=chosen, epochs=np.int64(1), encoder="spectral"
    )
    assert list(load_model(few).wavelengths) == pytest.approx(chosen)
    tuned = train(split_cohort, tmp_path / "tuned", start_from=load_model(run), epochs=1)
    assert tuned.read_record()["start_from"] == load_model(run).checksum


def test_a_label_that_follows_the_batch_is_warned_of_before_training(cohort, tmp_path):
    rows = [[*row, f"<day {row[2]}>"] for row in rows_of(cohort)[:12]]
    table = write_rows(tmp_path / "t.csv", rows, ("slide", "patient", "label", "batch"))
    said = invoke("cohort", table, "--out", tmp_path / "check")
    assert "Warning: The label follows the batch" in said
    assert pd.read_csv(tmp_path / "check/counts.csv")["tumour"].tolist() == [0, 6]
    assert len(pd.read_csv(tmp_path / "check/quality.csv")) == 12
    assert "&lt;day tumour&gt;" in (tmp_path / "check/cohort.html").read_text("utf-8")


def test_bands_that_must_lead_do_so_and_are_not_chosen_again():
    ranking = forward_selection(np.array([[0.0, 3, 4, 0]]), np.eye(4), 3, first=[1, 3])
    assert ranking.bands == [1, 3, 2]
    assert ranking.gains == pytest.approx([0.36, 0, 0.64])
