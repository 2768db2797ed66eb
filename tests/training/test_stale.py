"""A stored result serves only the inputs that it came from."""

import shutil

import numpy as np
import pytest

from napari_mshan import InputError, open_cube, train
from napari_mshan.runs import BUNDLED
from tests.making import SPLIT, invoke, rows_of, write_cube, write_rows

pytestmark = pytest.mark.usefixtures("one_fit", "no_plots")

COLUMNS = (*SPLIT, "white", "wavelengths", "scale", "pixel_size", "batch")


@pytest.fixture(scope="module")
def study(split_cohort, tmp_path_factory):
    """A function that writes the table with some columns changed, and a finished sweep of it."""
    folder = tmp_path_factory.mktemp("stale")
    rows = rows_of(split_cohort)[22:38]
    field = open_cube(f"{rows[0][0]}/field01.hdr")
    white = np.full((128, 1, 32), 10100, "<u2")
    write_cube(folder / "glass", white, reflectance_scale_factor=10000)

    def table(**changed):
        given = {"white": "glass.hdr", "wavelengths": "nm.txt"} | changed
        np.savetxt(folder / "nm.txt", field.wavelengths + given.pop("shift", 0))
        cells = [given.get(name, "") for name in COLUMNS[4:]]
        return write_rows(folder / "t.csv", [[*row, *cells] for row in rows], COLUMNS)

    assert invoke("sweep", table(), "mshan", "--out", folder / "sweep", "--epochs=2").exit_code == 0
    return table, folder / "sweep"


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"shift": 3}, "wavelengths"),
        ({"wavelengths": "400:1000"}, "wavelengths"),
        ({"white": ""}, "references"),
        ({"scale": 9000}, "scale"),
        ({"pixel_size": 1.1}, "pixel size"),
        ({"batch": "day 1"}, "batch"),
    ],
)
def test_a_changed_column_is_noticed(study, changed, cause):
    table, sweep = study
    commands = [
        ("sweep", table(**changed), "mshan", "--out", sweep, "--epochs=2"),
        ("train", table(**changed), "--out", sweep / "mshan", "--resume"),
        *[("bands", sweep / "mshan")] * (cause != "batch"),
    ]
    for done in (invoke(*command) for command in commands):
        assert done.exit_code == 1
        assert cause in done.stderr.splitlines()[-1].partition("changed")[2]


def test_a_sweep_goes_on_only_with_the_same_settings(study):
    table, sweep = study
    assert invoke("sweep", table(), "mshan", "--out", sweep, "--epochs=2").exit_code == 0
    assert "began with epochs=2" in invoke("sweep", table(), "mshan", "--out", sweep).stderr
    resumed = invoke("train", table(), "--out", sweep / "mshan", "--resume")
    assert "keeps the settings that it began with: epochs=2" in resumed.stderr


def test_bands_follow_a_cohort_that_has_moved_but_not_other_tissue(cohort, tmp_path):
    first = shutil.copytree(cohort.parent, tmp_path / "first") / "cohort.csv"
    first.write_text("\n".join(first.read_text().splitlines()[:13]))
    run = train(first, tmp_path / "run", epochs=1, encoder="spectral")
    moved = shutil.copytree(first.parent, tmp_path / "moved", copy_function=shutil.copy)
    assert invoke("bands", run.folder, "--cohort", moved).exit_code == 0
    np.memmap(moved / "slide003/field01.raw", "<u2", "r+")[1] += 1
    assert "slide003 changed (pixels)" in invoke("bands", run.folder, "--cohort", moved).stderr
    shutil.copytree(moved / "slide021", moved / "slide003", dirs_exist_ok=True)
    assert (
        "slide003 changed (fields, pixels)" in invoke("bands", run.folder, "--cohort", moved).stderr
    )


def test_a_replaced_starting_model_is_noticed(run, study, tmp_path):
    def stop(stage, done, total):
        if stage == "Training":
            raise KeyboardInterrupt

    table, parent = study[0](), shutil.copy(BUNDLED["mshan"], tmp_path / "parent.safetensors")
    with pytest.raises(KeyboardInterrupt):
        train(table, tmp_path / "run", start_from=parent, epochs=2, progress=stop)
    shutil.copy(run.model, parent)
    with pytest.raises(InputError, match=r"parent\.safetensors, changed"):
        train(table, tmp_path / "run", resume=True)


def test_a_finished_run_notices_a_replaced_starting_model(run, study, tmp_path):
    table, parent = study[0](), shutil.copy(BUNDLED["mshan"], tmp_path / "parent.safetensors")
    train(table, tmp_path / "run", start_from=parent, epochs=1)
    shutil.copy(run.model, parent)
    with pytest.raises(InputError, match=r"parent\.safetensors, changed"):
        train(table, tmp_path / "run", resume=True)


def test_resuming_keeps_an_edited_history(study, tmp_path):
    def stop(stage, done, total):
        if stage == "Training" and done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(study[0](), tmp_path, epochs=2, encoder="spectral", progress=stop)
    (tmp_path / "history.csv").write_text("my notes")
    assert "val_loss" in train(study[0](), tmp_path, resume=True).history.read_text()
    assert (tmp_path / "history.1.csv").read_text() == "my notes"
