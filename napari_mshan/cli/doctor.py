"""`mshan doctor`. Each check that could crash Python runs in a process of its own."""

import os
import platform
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable

import typer

from napari_mshan.cli.viewing import has_display
from napari_mshan.errors import InputError
from napari_mshan.io.writing import size_text
from napari_mshan.settings.registry import PRETRAINED
from napari_mshan.user_cache import cache_folder

LEAST_SPACE = 2e9
TORCH = """
import contextlib
with contextlib.suppress(ImportError):  # as in napari, where Qt's libraries come first
    import qtpy.QtCore
import torch
print(torch.__version__)
"""
DEVICE = """
from napari_mshan.models.devices import device_text, pick_device, unused_gpu
if advice := unused_gpu():
    raise SystemExit(advice)
print(f"jobs run on {device_text(pick_device())}")
"""
QT = """
import qtpy
from qtpy.QtGui import QOpenGLContext
from qtpy.QtWidgets import QApplication
application = QApplication([])
print(qtpy.API_NAME, qtpy.QT_VERSION)
"""
OPENGL = f"""{QT}
context = QOpenGLContext()
if not context.create() or context.format().version() < (2, 1):
    raise SystemExit("napari needs version 2.1 or later")
print("version %d.%d" % context.format().version())
"""
WEIGHTS = """
from napari_mshan.models import hub, pretrained
pretrained.load_encoder(hub.find_encoder({!r}, print))
"""
TORCH_ADVICE = {
    "win32": "Install Microsoft's Visual C++ Redistributable, and upgrade PyQt6 and torch."
}
QT_ADVICE = {"linux": "Install the extra 'all', and the system packages that .ci/run lists."}


def doctor() -> None:
    """Check the installation, and say how to mend it. The exit status is 1 if a check fails."""
    failed = False
    for name, check in CHECKS.items():
        try:
            typer.echo(f"ok      {name}: {check()}")
        except InputError as error:
            typer.echo(f"FAILED  {name}: {error}")
            failed = True
    raise typer.Exit(failed)


def _last_line(program: str, advice: str) -> str:
    """Of a Python program's output. If it fails, its error is raised with the `advice`."""
    done = subprocess.run(
        [sys.executable, "-P", "-c", program],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"PYTHONIOENCODING": "utf-8"},
    )
    line = (done.stderr if done.returncode else done.stdout).strip().rpartition("\n")[2]
    if done.returncode:
        raise InputError(f"{line or 'Python crashed'}. {advice}" if advice else line)
    return line


def _python() -> str:
    if struct.calcsize("P") < 8:
        raise InputError("it is a 32-bit build, which torch lacks. Install a 64-bit Python.")
    return f"{platform.python_version()}, at {sys.executable}"


def _window(program: str, advice: str) -> str:
    if not has_display():
        return "not checked, as there is no display. The other commands need none."
    return _last_line(program, advice)


def _cache() -> str:
    folder, advice = cache_folder(), "Set MSHAN_CACHE to a folder of yours that has room."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{folder} cannot be written ({error.strerror}). {advice}") from error
    if (free := shutil.disk_usage(folder).free) < LEAST_SPACE:
        raise InputError(f"{folder} has only {size_text(free)} free. {advice}")
    return f"{folder}, with {size_text(free)} free"


def _weights() -> str:
    """They are downloaded if they are missing, as the first training would."""
    from napari_mshan.models.hub import find_encoder
    from napari_mshan.progress import silent

    name = next(iter(PRETRAINED.values()))
    folder = find_encoder(name, silent).folder
    _last_line(WEIGHTS.format(name), f"Delete {folder}, and run this again.")
    return f"{name}, in {folder}"


CHECKS: dict[str, Callable[[], str]] = {
    "Python": _python,
    "torch": lambda: _last_line(TORCH, TORCH_ADVICE.get(sys.platform, "Install torch again.")),
    "Device": lambda: _last_line(DEVICE, ""),
    "Qt": lambda: _window(QT, QT_ADVICE.get(sys.platform, "Install the extra 'all' again.")),
    "OpenGL": lambda: _window(OPENGL, "Mend Qt first; then update the graphics driver."),
    "Cache": _cache,
    "Encoder weights": _weights,
}
