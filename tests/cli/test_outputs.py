"""No command replaces a file that it did not write, or that was edited since."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from tests.making import invoke, rows_of, write_rows


@pytest.fixture
def commands(run, split_cohort, tumour, tmp_path):
    table = write_rows(tmp_path / "t.csv", [row[:3] for row in rows_of(split_cohort)[-2:]])
    out = tmp_path / "mine"
    return {
        "cohort.csv": ("compare", run.folder, run.folder, "--out", out / "cohort.html"),
        "bands.png": ("bands", run.folder, "--out", out),
        "predictions.csv": ("evaluate", run.folder, table, "--out", out),
        "outlines.geojson": ("diagnose", tumour, "--out", out),
    }


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["cohort.csv", "bands.png", "predictions.csv", "outlines.geojson"])
def test_only_its_own_unedited_files_are_replaced(commands, tmp_path, name):
    out = tmp_path / "mine"
    assert [invoke(*commands[name]).exit_code for _ in range(2)] == [0, 0]
    (file,) = out.rglob(name)
    file.write_bytes(file.read_bytes() + b" ")
    for cause in ("it was edited", "no record of writing it"):
        before, done = contents(out), invoke(*commands[name])
        assert (done.exit_code, contents(out)) == (1, before)
        assert f"{name}: this file was left as it is" in done.stderr
        assert cause in done.stderr
        shutil.rmtree(out / ".mshan", ignore_errors=True)
        for other in contents(out).keys() - {file}:
            other.unlink()


def test_edited_outlines_are_not_removed_as_stale(commands, tmp_path):
    invoke(*commands["outlines.geojson"])
    (file,) = tmp_path.rglob("outlines.geojson")
    file.write_text("{}")
    assert invoke(*commands["outlines.geojson"], "--pixel-size=5").exit_code == 1
    assert file.read_text() == "{}"


def test_resuming_a_finished_run_touches_nothing(run, split_cohort, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    (folder / "work").mkdir()
    for name in ("work/thesis.txt", "splits.csv"):
        (folder / name).write_text("mine")
    before = contents(folder)
    assert invoke("train", split_cohort, "--out", folder, "--resume").exit_code == 0
    assert contents(folder).items() >= before.items()


def test_a_failed_write_spoils_one_slide_and_none_of_its_files(
    normal, tumour, tmp_path, monkeypatch
):
    invoke("diagnose", tumour, "--out", tmp_path)
    (folder,) = tmp_path.glob("slide001-*")
    before, write = contents(folder), Path.write_bytes

    def full(path, content):
        if path.parent == folder and "maps" in path.name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", full)
    done = invoke("diagnose", tumour, normal, "--model=dsagl", "--out", tmp_path, "--json")
    failed, written = map(json.loads, done.stdout.splitlines())
    assert f"{folder / 'maps.ome.tif'}: it could not be written: No space" in failed["error"]
    assert (done.exit_code, contents(folder), written["error"]) == (1, before, None)
