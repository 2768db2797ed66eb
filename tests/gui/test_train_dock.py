import psutil
import pytest
from qtpy.QtWidgets import QMessageBox

from napari_mshan import diagnose, open_slide
from napari_mshan.io.tables import read_table
from tests.gui.acting import PATIENCE, click, drop, run_diagnosis
from tests.making import mshan, rows_of, write_cube, write_rows


@pytest.fixture
def training(viewer, qtbot, split_cohort, tmp_path):
    widget = viewer.window.add_plugin_dock_widget("napari-mshan", "Train")[1]
    widget.set_cohort(split_cohort)
    widget.out.setText(str(tmp_path / "run"))
    widget.device.setCurrentText("cpu")
    qtbot.waitUntil(lambda: not widget.checker.busy, timeout=PATIENCE)
    return widget


def start_and_wait_for_an_epoch(qtbot, training):
    training.form.fields["encoder"].native.setEditText("spectral")
    click(qtbot, training.start)
    qtbot.waitUntil(
        lambda: training.run.history.exists() and bool(read_table(training.run.history)),
        timeout=PATIENCE,
    )


def test_train_stop_resume_and_diagnose_as_the_command_line_does(
    qtbot, training, dock, split_cohort, tumour, tmp_path
):
    assert "48 simulated slides" in training.summary.text()
    assert (training.check_panel.table.rowCount(), training.check_panel.plot.isVisible()) == (
        48,
        True,
    )
    training.form.fields["epochs"].value = "20"
    training.form.fields["seed"].value = 3
    start_and_wait_for_an_epoch(qtbot, training)
    click(qtbot, training.stop)
    assert training.place.text() == "Training on the CPU."
    assert training.start.text() == "Resume"
    click(qtbot, training.start)
    drop(qtbot, dock, tumour)
    qtbot.waitUntil(training.report.isVisible, timeout=PATIENCE)
    assert len(training.curves.figure.axes[0].lines[0].get_xdata()) == 20

    mshan(
        "train",
        split_cohort,
        "--out",
        tmp_path / "cli",
        "--epochs=20",
        "--seed=3",
        "--encoder=spectral",
        "--device=cpu",
    )
    for name in ("model.safetensors", "predictions.csv"):
        assert (tmp_path / "run" / name).read_bytes() == (tmp_path / "cli" / name).read_bytes()
    assert (
        run_diagnosis(qtbot, dock).probabilities == diagnose(tumour, tmp_path / "cli").probabilities
    )


def test_closing_the_dock_leaves_a_resumable_run_and_no_process(qtbot, viewer, training):
    start_and_wait_for_an_epoch(qtbot, training)
    child = training.process.process.processId()
    viewer.window.remove_dock_widget(training)
    assert not psutil.pid_exists(child)
    assert training.start.text() == "Resume"


def test_closing_napari_leaves_no_process(qtbot, viewer, training):
    start_and_wait_for_an_epoch(qtbot, training)
    child, run = training.process.process.processId(), training.run
    viewer.window.close()
    qtbot.waitUntil(lambda: not psutil.pid_exists(child), timeout=PATIENCE)
    assert (run.record.exists(), run.report.exists()) == (True, False)


def test_child_ends_when_its_parent_s_pipe_closes(qtbot, training):
    start_and_wait_for_an_epoch(qtbot, training)
    training.process.process.closeWriteChannel()
    qtbot.waitUntil(lambda: not training.process.running, timeout=PATIENCE)
    assert not training.run.report.exists()


def test_problems_are_listed(qtbot, training, cohort, tmp_path):
    rows = rows_of(cohort)
    rows[0][0], rows[1][2] = "gone", ""
    training.set_cohort(write_rows(tmp_path / "t.csv", rows))
    qtbot.waitUntil(lambda: "2 problems" in training.problems.text(), timeout=PATIENCE)
    click(qtbot, training.start)
    qtbot.waitUntil(
        lambda: "row 3: the label is empty" in training.warnings.text(), timeout=PATIENCE
    )


def test_unclear_folders_are_asked_about(qtbot, training, normal, tmp_path):
    for number, field in enumerate(open_slide(normal).fields):
        write_cube(tmp_path / "c" / ("naevus", "melanoma")[number % 2] / f"s{number}", field.data)
    training.draft(tmp_path / "c")
    qtbot.waitUntil(lambda: training.findChild(QMessageBox) is not None, timeout=PATIENCE)
    box = training.findChild(QMessageBox)
    click(qtbot, next(choice for choice in box.buttons() if choice.text() == "Each is a class"))
    qtbot.waitUntil(lambda: "lists 4 slides" in training.summary.text(), timeout=PATIENCE)


def test_form_follows_the_preset_and_keeps_edits(training):
    form = training.form
    form.fields["batch_size"].value = 2
    form.fields["preset"].value = "paper"
    assert form.fields["learning_rate"].value == "0.0003"
    assert form.options() == {"arch": "mshan", "preset": "paper", "batch_size": 2}


def test_the_form_offers_only_the_settings_that_the_recipe_reads(training):
    fields = training.form.fields
    fields["prototypes"].value = 4
    fields["arch"].value = "dsagl"
    assert [fields[name].native.isHidden() for name in ("prototypes", "fasa")] == [True, False]
    assert training.form.options() == {"arch": "dsagl", "preset": "default"}
