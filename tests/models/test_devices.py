import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from napari_mshan import InputError
from napari_mshan.cli import doctor
from napari_mshan.models import devices, hardware
from tests.making import invoke


def test_the_product_on_a_simulated_device():
    checks = Path(__file__).parents[1] / "simulated_device/checks.py"
    command = [sys.executable, "-m", "pytest", "-q", "-n0", "--tb=short", checks]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]


@pytest.fixture
def card(monkeypatch):
    """A machine with an NVIDIA card, and a function that says what torch makes of it."""

    def with_torch(build, available):
        monkeypatch.setattr(hardware, "cuda_version", lambda: build)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: int(available))

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(hardware, "nvidia_cards", lambda: ("RTX 4090",))
    monkeypatch.setattr(devices, "cuda_fault", lambda _: "no kernel image is available")
    return with_torch


@pytest.mark.parametrize(
    ("build", "available", "cause"),
    [(None, False, "for the CPU alone"), ("13.2", False, "driver"), ("13.2", True, "no kernel")],
)
def test_an_unused_card_is_explained_and_the_cpu_answers(card, normal, build, available, cause):
    card(build, available)
    done = invoke("diagnose", normal)
    assert "Ran on the CPU." in done.stdout
    for words in ("RTX 4090 is not used", cause, "--torch-backend auto", sys.executable):
        assert words in done.stderr
    with pytest.raises(InputError, match=cause):
        devices.pick_device("cuda")
    assert ("cuda" in hardware.offered_devices()) == bool(build)


def test_only_devices_that_exist_are_offered(monkeypatch):
    monkeypatch.setattr(hardware, "nvidia_cards", tuple)
    assert not any(name.startswith("cuda") for name in hardware.offered_devices())
    assert devices.unused_gpu() == ""
    assert hardware.cuda_version() == torch.version.cuda


def test_jobs_take_turns_on_mps(monkeypatch):
    monkeypatch.setattr(torch.mps, "empty_cache", lambda: None)
    busy = threading.Lock()

    def job(_):
        alone = busy.acquire(blocking=False)
        time.sleep(0.02)
        return alone and not busy.release()

    with ThreadPoolExecutor() as threads:
        assert all(threads.map(devices.within_memory, [job] * 3, [torch.device("mps")] * 3))


def test_doctor_names_each_failure_and_goes_on(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MSHAN_CACHE", str(tmp_path / "file/cache"))
    monkeypatch.setattr(doctor, "has_display", lambda: True)
    monkeypatch.setattr(doctor, "QT", "import os; os._exit(3)")
    monkeypatch.setattr(doctor, "OPENGL", "raise SystemExit('too old')")
    monkeypatch.setattr(doctor, "WEIGHTS", "raise SystemExit('damaged')")
    done = invoke("doctor")
    lines = dict(line.split(maxsplit=1)[1].split(": ", 1) for line in done.stdout.splitlines())
    assert (done.exit_code, list(lines)) == (1, list(doctor.CHECKS))
    assert lines["torch"] == torch.__version__
    assert lines["Device"].startswith("jobs run on the")
    assert lines["Qt"].startswith("Python crashed. Install")
    assert lines["OpenGL"].startswith("too old. Mend")
    assert "Set MSHAN_CACHE" in lines["Cache"]
    assert lines["Encoder weights"].startswith("damaged. Delete")
