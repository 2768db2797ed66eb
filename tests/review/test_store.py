import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from napari_mshan import InputError, open_slide
from napari_mshan.progress import silent
from napari_mshan.review.result_cache import ResultCache
from napari_mshan.review.store import SignOff, Store

WRITER = """
import itertools, pathlib, sys
from napari_mshan.review.store import SignOff, Store
store = Store(pathlib.Path(sys.argv[1]))
for number in itertools.islice(itertools.count(), 5000):
    store.sign(SignOff("s", str(number), sys.argv[2], "normal", comment="x" * 20000))
    print(number, flush=True)
"""


def test_two_writers_killed_mid_write_lose_no_confirmed_entry(tmp_path):
    path, confirmed = tmp_path / "w.sqlite", set()
    writers = {
        name: subprocess.Popen(
            [sys.executable, "-c", WRITER, path, name], stdout=subprocess.PIPE, text=True
        )
        for name in "ab"
    }
    for name, writer in writers.items():
        with writer:
            first = [writer.stdout.readline() for _ in range(20)]
            writer.kill()
            confirmed |= {(name, line.strip()) for line in (*first, *writer.stdout)}
    assert len(confirmed) >= 40
    assert confirmed <= {(entry.reviewer, entry.fingerprint) for entry in Store(path).signoffs()}


def test_entries_are_kept_whole_and_cannot_be_erased(tmp_path):
    store = Store(tmp_path / "w.sqlite")
    entry = SignOff(
        "a'); DROP TABLE signoffs;--",
        "f",
        "李",
        None,
        "007",
        "x\ny",
        [{"kind": "path", "points": [[1.5, 2]]}],
        blind=True,
    )
    store.sign(entry)
    store.remove([entry.path])
    with closing(sqlite3.connect(store.path)) as database, pytest.raises(sqlite3.IntegrityError):
        database.execute("DELETE FROM signoffs")
    assert Store(store.path).signoffs() == [entry]


def test_other_databases_are_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.sqlite")) as database:
        database.execute("CREATE TABLE mine (a)")
    with pytest.raises(InputError, match="not a napari-mshan worklist"):
        Store(tmp_path / "other.sqlite")


def test_a_stored_result_is_whole_and_belongs_to_one_model(tmp_path, tumour, run):
    store, slide = Store(tmp_path / "w.sqlite"), open_slide(tumour)
    before = sorted((path, path.stat().st_mtime_ns) for path in tumour.parent.rglob("*"))
    fresh, stored = (
        ResultCache(store, "mshan", "cpu").result("p", slide, silent) for _ in range(2)
    )
    assert (stored.call, stored.probabilities) == (fresh.call, fresh.probabilities)
    np.testing.assert_array_equal(stored.band_attention, fresh.band_attention)
    np.testing.assert_allclose(stored.evidence_maps, fresh.evidence_maps, atol=0.02)
    assert (
        ResultCache(store, str(run.folder), "cpu").result("p", slide, silent).probabilities
        != fresh.probabilities
    )
    assert before == sorted((path, path.stat().st_mtime_ns) for path in tumour.parent.rglob("*"))
