import errno
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

from napari_mshan import InputError, train
from napari_mshan.io.tables import read_table
from napari_mshan.runs import Run
from napari_mshan.training.run_state import locked
from tests.making import mshan, mshan_command


class Interrupt(Exception):
    pass


def stop_at(wanted, step):
    def progress(stage, done, total):
        if stage == wanted and done >= step:
            raise Interrupt

    return progress


def test_kill_then_resume_gives_the_unbroken_model(run, split_cohort, tmp_path):
    out = Run(tmp_path / "run")
    arguments = ("train", split_cohort, "--out", out.folder, "--device", "cpu")
    with subprocess.Popen(
        mshan_command(*arguments, "--epochs", 12), stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and not (
            out.history.exists() and len(read_table(out.history)) >= 2
        ):
            time.sleep(0.005)
        process.kill()
    assert not out.report.exists()
    assert mshan(*arguments, "--resume").returncode == 0
    assert out.model.read_bytes() == run.model.read_bytes()


def test_stopping_at_every_stage_of_a_cross_validation(cohort, tmp_path, monkeypatch):
    monkeypatch.setenv("MSHAN_CACHE", str(tmp_path / "cache"))
    options = {"epochs": 4, "folds": 2, "device": "cpu"}
    stops = [
        ("Sampling spectra", 3),
        ("Encoding tiles", 0),
        ("Caching slides", 5),
        ("Training", 3),
        ("Scoring held-out slides", 2),
        ("Training", 6),
        ("Training", 11),
        ("Testing", 0),
    ]
    for stop in stops:
        with pytest.raises(Interrupt):
            train(cohort, tmp_path / "broken", resume=True, progress=stop_at(*stop), **options)
    resumed = train(cohort, tmp_path / "broken", resume=True, device="cpu")
    unbroken = train(cohort, tmp_path / "whole", **options)
    assert resumed.model.read_bytes() == unbroken.model.read_bytes()
    assert resumed.predictions.read_bytes() == unbroken.predictions.read_bytes()


def test_full_disk_leaves_a_resumable_run(run, split_cohort, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_up(stage, done, total):
        if (stage, done) == ("Training", 7):
            monkeypatch.setattr(os, "fsync", full)

    with pytest.raises(InputError, match="No space left"):
        train(split_cohort, tmp_path / "run", epochs=12, device="cpu", progress=fill_up)
    monkeypatch.undo()
    assert (
        train(split_cohort, tmp_path / "run", resume=True, device="cpu").model.read_bytes()
        == run.model.read_bytes()
    )


def test_resume_notices_a_changed_file_or_setting(cohort, tmp_path):
    table = shutil.copytree(cohort.parent, tmp_path / "c") / "cohort.csv"
    with pytest.raises(Interrupt):
        train(table, tmp_path / "run", epochs=3, progress=stop_at("Training", 1))
    with pytest.raises(InputError, match="began with epochs=3"):
        train(table, tmp_path / "run", epochs=4, resume=True)
    with (tmp_path / "c/slide007/field01.raw").open("r+b") as file:
        file.write(b"\1\1")
    with pytest.raises(InputError, match="slide007 changed"):
        train(table, tmp_path / "run", resume=True)


def test_a_damaged_checkpoint_is_not_trained_on(split_cohort, tmp_path, one_fit):
    with pytest.raises(Interrupt):
        train(split_cohort, tmp_path, epochs=3, encoder="spectral", progress=stop_at("Training", 1))
    checkpoint = tmp_path / "work/final/final.safetensors"
    content = bytearray(checkpoint.read_bytes())
    content[len(content) // 2] ^= 1
    checkpoint.write_bytes(content)
    with pytest.raises(InputError, match=r"final\.safetensors: this file is damaged"):
        train(split_cohort, tmp_path, resume=True)


def test_an_existing_or_busy_run_is_never_overwritten(run, split_cohort, tmp_path):
    with pytest.raises(InputError, match="not empty"):
        train(split_cohort, run)
    with locked(Run(tmp_path)), pytest.raises(InputError, match="another training"):
        train(split_cohort, tmp_path)


def test_two_processes_share_the_work(split_cohort, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]

    def losses(launcher, name):
        # The prototypes' loss is of a whole batch, and so is the one term that sharing changes.
        options = ["--epochs=4", "--device=cpu", "--prototypes=0"]
        command = [
            *launcher,
            "-m",
            "napari_mshan",
            "train",
            str(split_cohort),
            f"--out={tmp_path / name}",
            *options,
        ]
        loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=300, env=os.environ | loopback
        )
        assert (done.returncode, done.stdout.count("Report:")) == (0, 1), done.stderr
        history = read_table(Run(tmp_path / name).history)[-8:]  # shape's, then the network's
        return [float(row[key]) for key in ("train_loss", "val_loss") for row in history]

    shared, alone = losses(torchrun, "two"), losses([sys.executable], "one")
    assert shared[-1] < shared[-4]  # the validation loss falls
    assert shared == pytest.approx(alone, abs=0.005)
