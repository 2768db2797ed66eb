"""Faults that Windows and shared drives show. `.ci/windows` runs these under Wine too."""

import os
import shutil
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import typer.core

from napari_mshan import InputError, open_slide, train
from napari_mshan.cli.app import app
from napari_mshan.io import writing
from napari_mshan.io.discovery import find_slides
from napari_mshan.io.inputs import has_changed
from napari_mshan.io.tables import read_table
from napari_mshan.review.store import SignOff, Store
from napari_mshan.runs import Run
from napari_mshan.training.cache import Cache
from tests.making import SPLIT, invoke, mshan_command, rows_of, write_rows

AWKWARD = "病例 [1] µ"


@pytest.fixture
def held(monkeypatch):
    """Names of files that cannot be replaced or removed, as on Windows while they are open."""
    names, replace, unlink = set(), Path.replace, os.unlink

    def check(path):
        if Path(path).name in names:
            raise PermissionError(13, "Access is denied")

    def replacing(source, target):
        return (target.exists() and check(target)) or replace(source, target)

    monkeypatch.setattr(Path, "replace", replacing)
    monkeypatch.setattr(os, "unlink", lambda path, **rest: check(path) or unlink(path, **rest))
    return names


def test_a_file_that_is_briefly_open_is_replaced_once_it_is_closed(tmp_path, held, monkeypatch):
    writing.write_whole(path := tmp_path / "a.csv", "old")
    held.add(path.name)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    with pytest.raises(InputError, match=r"[/\\]a\.csv: .* has it open") as error:
        writing.write_whole(path, "new")
    assert "partial" not in str(error.value)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
    monkeypatch.setattr(time, "sleep", lambda _: held.clear())
    writing.write_whole(path, "new")
    assert path.read_text() == "new"


def test_open_files_fail_neither_training_nor_its_clean_up(
    split_cohort, tmp_path, held, one_fit, no_plots, monkeypatch
):
    run, files, writable = Run(tmp_path / AWKWARD), [], []
    monkeypatch.setattr(writing, "WAITS", ())

    def mapped(cache, index, read=Cache._map):
        fields = read(cache, index)
        writable.append(fields[0].flags.writeable)
        return fields

    def hold(stage, *_):
        if stage == "Training" and not files:
            paths = (run.history, run.work / "final/cache/0.f16")
            files.extend(path.open("rb") for path in paths)
            held.update(path.name for path in paths if sys.platform != "win32")

    monkeypatch.setattr(Cache, "_map", mapped)
    train(split_cohort, run, epochs=2, encoder="spectral", device="cpu", progress=hold)
    for file in files:
        file.close()
    assert any("history.final.csv" in warning for warning in run.read_metrics()["warnings"])
    assert [row["epoch"] for row in read_table(run.folder / "history.final.csv")] == ["1", "2"]
    assert writable and not any(writable)
    assert run.read_record()["devices"] == ["cpu"]


@pytest.mark.parametrize("encoding", ["cp1252", "gbk"])
def test_piped_output_survives_any_name(normal, tmp_path, encoding):
    slide = shutil.copytree(normal, tmp_path / AWKWARD)
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    done = subprocess.run(mshan_command("info", slide), capture_output=True, env=environment)
    assert done.returncode == 0
    assert AWKWARD.encode(encoding, "backslashreplace") in done.stdout


def test_brackets_are_part_of_a_name_and_stars_are_wildcards(normal, tumour, tmp_path, monkeypatch):
    shutil.copytree(normal, tmp_path / "case1")
    shutil.copytree(tumour, tmp_path / "case[1]")
    lines = invoke("diagnose", tmp_path / "case[1]*", tmp_path / "case?").stdout.splitlines()
    assert [line.partition(":")[0] for line in lines if line[0] != " "] == ["case[1]", "case1"]
    if sys.platform == "win32":
        printed = subprocess.check_output(mshan_command("info", "case[1]"), cwd=tmp_path)
        assert b"case[1]" in printed
    monkeypatch.setattr(typer.core, "_main", lambda _, **options: options["windows_expand_args"])
    assert app() is False


def test_a_file_whose_date_was_restored_has_still_changed(normal, tmp_path):
    folder = shutil.copytree(normal, tmp_path / AWKWARD)
    slide, before = open_slide(folder), (data := folder / "field01.raw").stat()
    assert not has_changed(slide)
    time.sleep(0.02)  # a tick of the file system's clock
    with data.open("r+b") as file:
        file.write(b"\1\1")
    os.utime(data, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert has_changed(slide)


def test_discovery_passes_a_folder_that_it_may_not_read(normal, tumour, tmp_path, monkeypatch):
    slides = [shutil.copytree(slide, tmp_path / slide.name) for slide in (normal, tumour)]
    shutil.copytree(normal, tmp_path / "$RECYCLE.BIN/old")
    for name in ("Config.Msi", "Users/other", "Users/own"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "Users/own/program.exe").touch()

    def listing(folder, iterdir=Path.iterdir):
        if folder.name in ("Config.Msi", "other"):
            raise PermissionError(13, "Access is denied", str(folder))
        return iterdir(folder)

    monkeypatch.setattr(Path, "iterdir", listing)
    discovery = find_slides(tmp_path, "slides")
    assert list(discovery.labels) == slides
    assert "no right to read: Config.Msi, Users/other" in discovery.notes[-1]
    (slides[0] / "other").mkdir()
    with pytest.raises(InputError, match="Access is denied"):  # it may hold a field
        open_slide(slides[0])


def test_sign_offs_are_safe_where_a_share_s_locks_do_nothing(tmp_path, monkeypatch):
    def unlocked(path, connect=sqlite3.connect, **options):
        return connect(f"{path.as_uri()}?nolock=1", uri=True, **options)

    def sign(name):
        for number in range(15):
            store.sign(SignOff("s", str(number), name, "normal", comment="x" * 20000))

    monkeypatch.setattr(sqlite3, "connect", unlocked)
    store = Store(tmp_path / f"{AWKWARD}.sqlite")
    with ThreadPoolExecutor() as threads:
        list(threads.map(sign, "abcd"))
    assert len({(entry.reviewer, entry.fingerprint) for entry in store.signoffs()}) == 60
    with store._open() as database:
        pragmas = ("integrity_check", "synchronous", "fullfsync")
        assert [database.execute(f"PRAGMA {p}").fetchone()[0] for p in pragmas] == ["ok", 3, 1]


def test_the_dock_s_child_trains_stops_and_resumes(split_cohort, tmp_path):
    qt = pytest.importorskip("qtpy.QtCore")
    table = write_rows(tmp_path / "t.csv", rows_of(split_cohort)[20:36], SPLIT)
    program = Path(__file__).with_name("training_parent.py")
    done = subprocess.run(
        [sys.executable, program, table, tmp_path / AWKWARD],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=600,
        env=os.environ | {"PYTHONIOENCODING": "gbk:backslashreplace"},
    )
    assert done.stdout.decode("gbk").splitlines() == [
        "Stopped. Resume goes on from the last whole epoch.",
        "Training on the CPU.",
        "finished",
    ], (qt.qVersion(), done.stderr)
    assert Run(tmp_path / AWKWARD).report.exists()
