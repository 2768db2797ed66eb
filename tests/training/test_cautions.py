"""What is wrong with a model goes wherever its answers do."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from napari_mshan import diagnose, evaluate, load_model, train
from napari_mshan.io.tables import read_table
from napari_mshan.messages import DEMONSTRATION
from napari_mshan.models.calibrator import Calibrator
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.phantom.imaging import TissueModel
from tests.making import SPLIT, invoke, pdf_text, rows_of, write_rows

pytestmark = pytest.mark.usefixtures("one_fit")


@pytest.fixture(scope="module")
def confounded(split_cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("confounded")
    rows = [[*row, f"day {n % 2}"] for n, row in enumerate(rows_of(split_cohort))]
    return train(
        write_rows(folder / "t.csv", rows, (*SPLIT, "batch")),
        folder / "run",
        epochs=6,
        encoder="spectral",
    )


def test_a_warning_travels_in_the_model_file(confounded, run, cohort, tumour, tmp_path):
    alone, warning = shutil.copy(confounded.model, tmp_path / "m.safetensors"), "follows the batch"
    assert warning in " ".join(diagnose(tumour, alone).notes)
    done = invoke("diagnose", tumour, "--model", alone, "--out", tmp_path, "--json")
    (pdf,) = tmp_path.glob("*/report.pdf")
    scored = evaluate(alone, cohort, out=tmp_path / "scored")
    texts = [
        done.stdout,
        pdf_text(pdf),
        scored.report.read_text("utf-8"),
        invoke("bands", confounded.folder, "--out", tmp_path).stdout,
        (tmp_path / "bands.svg").read_text("utf-8"),
        invoke("compare", run.folder, confounded.folder, "--out", tmp_path).stdout,
        *((tmp_path / f"comparison.{kind}").read_text("utf-8") for kind in ("html", "csv")),
    ]
    assert [warning in text for text in texts] == [True] * len(texts)


def test_a_confound_is_inherited_by_fine_tuning(confounded, split_cohort, tmp_path):
    child = train(split_cohort, tmp_path, start_from=confounded.model, epochs=1)
    assert "started from: The label follows the batch" in " ".join(load_model(child).card.warnings)


def test_a_fold_s_model_has_its_cohort_s_warnings(cohort, tmp_path):
    rows = [[*row, f"day {n % 2}"] for n, row in enumerate(rows_of(cohort)[:16])]
    table = write_rows(tmp_path / "t.csv", rows, (*SPLIT[:3], "batch"))
    run = train(table, tmp_path / "run", folds=2, epochs=1, encoder="spectral")
    said = " ".join(load_model(run.fold_model("fold 2")).card.warnings)
    assert "follows the batch" in said


def test_a_sound_model_has_no_warning(run, split_cohort):
    assert diagnose(rows_of(split_cohort)[-1][0], run).notes == [DEMONSTRATION]


def test_a_model_at_chance_says_so_with_each_call(split_cohort, tumour, tmp_path):
    rows = rows_of(split_cohort)
    for number, row in enumerate(rows):  # half of each class takes the other's label
        row[2] = ("normal", "tumour")[number // 2 % 2]
    run = train(
        write_rows(tmp_path / "t.csv", rows, SPLIT), tmp_path / "run", epochs=12, encoder="spectral"
    )
    assert "no better than chance" in run.report.read_text("utf-8")
    assert "no better than chance" in " ".join(diagnose(tumour, run.model).notes)


def test_a_model_that_was_never_validated_makes_no_call(cohort, tumour, tmp_path):
    run = train(
        write_rows(tmp_path / "t.csv", rows_of(cohort)[:2]),
        tmp_path / "run",
        epochs=2,
        encoder="spectral",
    )
    for slide in (tumour, rows_of(cohort)[1][0]):
        result = diagnose(slide, run)
        assert (result.call, result.probabilities) == (None, None)
        assert "too few patients (1 normal, 1 tumour)" in " ".join(result.notes)
    assert "never validated" in result.reasons[0]
    assert run.read_metrics()["faithfulness"] is None
    assert "training slides" in invoke("bands", run.folder).stdout


def test_validation_rows_of_one_class_do_not_leave_a_model_unvalidated(cohort, tmp_path):
    rows = [[*row, "train"] for row in rows_of(cohort)[:12]] + [[*rows_of(cohort)[12], "val"]]
    run = train(
        write_rows(tmp_path / "t.csv", rows, SPLIT), tmp_path / "run", epochs=1, encoder="spectral"
    )
    assert load_model(run).card.validation["positives"] == 6


def test_what_three_patients_support_is_said_everywhere(split_cohort, tmp_path):
    run = train(split_cohort, tmp_path, epochs=12, encoder="spectral")
    promise = run.read_metrics()["sensitivity"]
    assert (promise["asked"], promise["attained"]) == (0.95, 0.75)
    assert "they support 75%" in invoke("evaluate", run.folder).stdout
    slides = (row[0] for row in rows_of(split_cohort)[34:])
    records = invoke("diagnose", *slides, "--model", run.folder, "--json").stdout.splitlines()
    said = {(record["call"], "75%" in record["notes"][-1]) for record in map(json.loads, records)}
    assert said - {(None, False)} == {("normal", True), ("tumour", False)}


@pytest.mark.parametrize("tilt", [0, 0.1])
def test_the_lamp_check_works_on_five_slides_a_class(run, tmp_path, tilt):
    table = Phantom(10, 2, (32, 32), 3, TissueModel(tumour_lamp_tilt=tilt)).write(tmp_path / "c")
    for scored in (
        train(table, tmp_path / "run", epochs=1, encoder="spectral"),
        evaluate(run, table, out=tmp_path / "e"),
    ):
        assert ("glass and references" in str(scored.read_metrics()["warnings"])) == bool(tilt)


def test_disease_of_an_uncertain_type_is_still_disease(tmp_path):
    rows = []
    for seed, name in enumerate(("adenoma", "carcinoma")):  # which are drawn alike
        table = Phantom(24, 2, (32, 32), seed).write(tmp_path / name)
        for i, (slide, patient, label) in enumerate(rows_of(table)):
            split = "train" if i < 14 else "val" if i < 18 else "test"
            rows.append([slide, f"{seed}{patient}", name if i % 2 else label, split])
    run = train(
        write_rows(tmp_path / "t.csv", rows, SPLIT), tmp_path / "run", epochs=10, encoder="spectral"
    )
    assert "telling carcinoma from adenoma" in " ".join(load_model(run).card.warnings)
    assert "AUC for carcinoma against adenoma" in invoke("evaluate", run.folder).stdout
    called = [
        row["call"] != "normal" and float(row["p(normal)"] or 1) <= 0.4
        for row in read_table(run.predictions)
        if row["label"] != "normal"
    ]
    assert run.read_metrics()["figures"]["calls"]["sensitivity"]["value"] == np.mean(called)

    model = load_model(run)
    calibrator = Calibrator(slope=0, biases=np.log([0.01, 0.5, 0.49]).tolist())
    result = diagnose(
        rows[-1][0], replace(model, card=model.card.model_copy(update={"calibrator": calibrator}))
    )
    assert (result.call, result.positive) == (None, True)
    assert result.headline.startswith("Disease found")
    assert result.headline.endswith("its type is uncertain")
