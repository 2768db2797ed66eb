"""The GPUs that a machine and its torch have, found without loading torch, which takes seconds."""

import platform
import runpy
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path


@cache
def nvidia_cards() -> tuple[str, ...]:
    """Their names, as the driver's own program gives them."""
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    unseen = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    with suppress(OSError, subprocess.SubprocessError):
        names = subprocess.check_output(
            query,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=10,
            creationflags=unseen,
        )
        return tuple(names.decode(errors="replace").strip().splitlines())
    return ()


@cache
def cuda_version() -> str | None:
    """That which torch was built for, if any."""
    spec = find_spec("torch")
    assert spec and spec.origin
    return runpy.run_path(str(Path(spec.origin).with_name("version.py")))["cuda"]


def offered_devices() -> list[str]:
    cards = nvidia_cards() if cuda_version() else ()
    cuda = [f"cuda:{number}" if number else "cuda" for number in range(len(cards))]
    apple = (sys.platform, platform.machine()) == ("darwin", "arm64")
    return ["auto", *cuda, *["mps"] * apple, "cpu"]


def reinstall_advice() -> str:
    """uv chooses the build of torch that suits the driver."""
    python, steps = f'"{sys.executable}"', []
    if not shutil.which(uv := "uv"):
        uv = f"{python} -m uv"
        steps.append(f"{python} -m pip install uv")
    steps.append(
        f"{uv} pip install --python {python} --torch-backend auto --reinstall-package torch torch"
    )
    return f"Close napari, and run: {' && '.join(steps)}"
