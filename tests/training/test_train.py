import numpy as np
import pytest
import torch

from napari_mshan import InputError, diagnose, evaluate, load_model, train
from napari_mshan.io.tables import read_table
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.phantom.imaging import TissueModel
from napari_mshan.settings.resolution import resolve
from napari_mshan.training import batches, tile_table
from napari_mshan.training.schedule import Epoch, Schedule
from tests.making import SPLIT, rewrite, rows_of, write_rows


def auc_of(run):
    return run.read_metrics()["figures"]["auc"]["value"]


def test_run_learns_and_records_itself(run):
    assert auc_of(run) > 0.95
    assert run.read_metrics()["warnings"] == []
    final = [row for row in read_table(run.history) if row["fit"] == "final"]
    assert len(final) == run.read_record()["settings"]["epochs"] == 12
    assert "simulated" in run.report.read_text("utf-8")
    assert not run.work.exists()


def test_predictions_are_what_diagnose_gives(run):
    for row in read_table(run.predictions)[:3]:
        result = diagnose(row["slide"], run, device="cpu")
        assert result.probabilities["tumour"] == pytest.approx(float(row["p(tumour)"]))
        assert not result.seen_in_training


def test_a_copy_of_a_training_slide_is_recognised(run, cohort, tmp_path):
    copy = rewrite(cohort.parent / "slide003", tmp_path, interleave="bip")
    assert "trained on this slide" in diagnose(copy, run).notes[-1]


def test_same_seed_same_model_whatever_the_test_split_holds(run, split_cohort, tmp_path):
    rows = rows_of(split_cohort)[:40]
    for row in rows[34:]:
        row[0] = rewrite(row[0], tmp_path / row[0][-8:], lambda v: v // 2)
        row[2] = "tumour"
    other = train(
        write_rows(tmp_path / "t.csv", rows, SPLIT), tmp_path / "run", epochs=12, device="cpu"
    )
    assert other.model.read_bytes() == run.model.read_bytes()
    assert other.read_metrics()["figures"]["refused"] == 6


def test_few_validation_patients_mean_out_of_fold_cuts(cohort, tmp_path, no_range):
    run = train(cohort, tmp_path / "run", epochs=2, encoder="spectral")
    held_out = [row for row in read_table(run.splits) if row["split"] != "test"]
    assert load_model(run).card.validation["slides"] == len(held_out)
    assert len({row["fit"] for row in read_table(run.history)}) == 4


@pytest.mark.usefixtures("one_fit")
def test_cross_validation_predicts_each_slide_once(cohort, tmp_path):
    run = train(cohort, tmp_path / "run", epochs=10, encoder="spectral", folds=3)
    rows = read_table(run.predictions)
    assert sorted(row["slide"] for row in rows) == [f"slide{i:03}" for i in range(48)]
    assert len({(row["patient"], row["split"]) for row in rows}) == 24
    assert (run.read_metrics()["kind"], auc_of(run) > 0.9) == ("out-of-fold", True)
    refused = sum(not row["p(tumour)"] for row in rows)
    assert refused <= 2 and load_model(run).card.validation["slides"] == 48 - refused


@pytest.mark.usefixtures("one_fit")
def test_three_uneven_classes_of_ragged_slides(tmp_path, no_range):
    rows = []
    kinds = {
        "a <b>$x^$": (TissueModel(), (40, 33), 2),
        "=other": (TissueModel(signature_nm=(500, 900)), (32, 48), 3),
    }
    for seed, (name, (tissue_model, size, fields)) in enumerate(kinds.items()):
        table = Phantom(28, fields, size, seed, tissue_model).write(tmp_path / str(seed))
        for i, (slide, patient, label) in enumerate(rows_of(table)):
            rows.append(
                [
                    slide,
                    f"{seed}{patient}",
                    name if label == "tumour" else label,
                    "train" if i < 18 else "val" if i < 20 else "test",
                ]
            )
    run = train(
        write_rows(tmp_path / "t.csv", rows, SPLIT), tmp_path / "run", epochs=20, encoder="spectral"
    )
    assert auc_of(run) > 0.95
    assert diagnose(rows[-1][0], run).target == "=other"
    assert "<b>$" not in run.report.read_text("utf-8")


@pytest.mark.usefixtures("one_fit")
def test_oversized_slides_keep_their_nest(tmp_path, monkeypatch, no_range):
    monkeypatch.setattr(tile_table, "LARGEST_TILE", 40)
    monkeypatch.setattr(batches, "FEWEST_IN_BAG", 1)
    monkeypatch.setattr(batches, "BAG_PIXELS", 3 * 40 * 40)
    table = Phantom(
        36, 2, (88, 64), 2, TissueModel(one_nest_at_edge=True, nest_radius=(9, 11))
    ).write(tmp_path / "c")
    rows = [
        [*row, "train" if i < 22 else "val" if i < 26 else "test"]
        for i, row in enumerate(rows_of(table))
    ]
    assert (
        auc_of(
            train(write_rows(table, rows, SPLIT), tmp_path / "run", epochs=15, encoder="spectral")
        )
        == 1
    )


@pytest.mark.usefixtures("one_fit")
def test_paper_preset_trains_on_every_band(split_cohort, tmp_path, one_fit):
    model = load_model(train(split_cohort, tmp_path / "run", preset="paper", epochs=1))
    assert model.basis.projection.shape == (128, 128)
    assert [branch.weight.shape for branch in model.network.encoder.convolutions.branches] == [
        (32, 128, k, k) for k in (1, 3, 5, 7)
    ]


@pytest.mark.usefixtures("one_fit")
def test_adapting_to_another_camera_keeps_what_was_learnt(split_cohort, tmp_path, bundled):
    rows = rows_of(split_cohort)[22:]
    for row in rows:
        row[0] = rewrite(
            row[0],
            tmp_path / row[0][-8:],
            lambda v: (v[:-1:2] + v[1::2]) // 2,
            lambda nm: nm[::2] + 2.5,
        )
    run = train(
        write_rows(tmp_path / "t.csv", rows, SPLIT),
        tmp_path / "run",
        start_from="mshan",
        epochs=1,
        learning_rate=1e-6,
    )
    model = load_model(run)
    assert (len(model.wavelengths), auc_of(run)) == (64, 1)
    torch.testing.assert_close(
        model.network.aggregator.head.main.weight,
        bundled.network.aggregator.head.main.weight,
        atol=1e-4,
        rtol=0,
    )


@pytest.mark.usefixtures("one_fit")
def test_a_parent_s_training_slides_cannot_test_its_child(run, cohort, tmp_path):
    with pytest.raises(InputError, match="was trained on this slide"):
        train(cohort, tmp_path / "run", start_from=run)


@pytest.mark.usefixtures("one_fit")
def test_lamp_tilt_and_batch_open_the_report(tmp_path, no_range):
    tissue_model = TissueModel(signature=0, nuisance=0.1, tumour_lamp_tilt=0.01)
    table = Phantom(48, 2, (32, 32), 1, tissue_model).write(tmp_path / "c")
    rows = [
        [*row, "train" if i < 30 else "val" if i < 38 else "test", f"day {i % 2}"]
        for i, row in enumerate(rows_of(table))
    ]
    page = train(
        write_rows(table, rows, (*SPLIT, "batch")), tmp_path / "run", epochs=2
    ).report.read_text("utf-8")
    assert (
        page.index("follows the batch")
        < page.index("glass and references alone")
        < page.index("<h1>")
    )


@pytest.mark.usefixtures("one_fit")
def test_evaluating_leaves_out_training_slides_and_the_run_alone(run, cohort, tmp_path):
    before = run.metrics.read_bytes()
    rows = [
        [slide, patient, str(int(label == "tumour"))] for slide, patient, label in rows_of(cohort)
    ]
    metrics = evaluate(run, write_rows(tmp_path / "t.csv", rows)).read_metrics()
    assert metrics["figures"] == run.read_metrics()["figures"]
    assert "34 slides that the model was trained on" in metrics["warnings"][0]
    assert run.metrics.read_bytes() == before


@pytest.mark.usefixtures("one_fit")
def test_schedule_warms_up_keeps_the_best_and_stops():
    losses = [0.01] + [0.5] * 29 + [0.3, 0.1] + [0.2] * 5
    history = [Epoch(n, 0, loss, 1, 1, 1) for n, loss in enumerate(losses, 1)]
    schedule = Schedule(
        resolve({"max_epochs": 60, "patience": 5, "learning_rate": 0.1}).training, slides=100
    )
    assert [schedule.rate(history[:n], 0) for n in (1, 5)] == pytest.approx([0.02, 0.1])
    assert schedule.best(history) == 31
    assert (schedule.finished(history[:-1]), schedule.finished(history)) == (False, True)
    assert not Schedule(resolve({"epochs": 60, "patience": 5}).training, 100).finished(history)
    plateau = Schedule(resolve({"preset": "paper"}).training, 100)
    assert np.isclose(plateau.rate(history[:20], 0), 1.5e-4)
