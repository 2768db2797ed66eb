import os
import sys
import threading
from importlib.util import find_spec

import pytest

from napari_mshan.phantom.cohort import Phantom
from tests.making import rewrite


def pytest_pycollect_makemodule(module_path, parent):
    if not parent.config.pluginmanager.has_plugin("pytestqt.plugin") or not find_spec("qtpy"):
        return SkippedModule.from_parent(parent, path=module_path)


class SkippedModule(pytest.Module):
    def collect(self):
        pytest.skip("Qt cannot load here: it or its system libraries are missing")


@pytest.fixture
def viewer(request, monkeypatch, tmp_path):
    monkeypatch.setenv("MSHAN_WORKLIST", str(tmp_path / "own/worklist.sqlite"))
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        pytest.skip("the canvas needs a display, and there is neither one nor Xvfb")
    request.getfixturevalue("qtbot")
    import napari

    window = napari.Viewer()
    yield window
    window.close()
    for thread in threading.enumerate():
        if thread.name == "mshan-job":
            thread.join(20)
            assert not thread.is_alive()


@pytest.fixture
def dock(viewer):
    return viewer.window.add_plugin_dock_widget("napari-mshan", "Diagnosis")[1]


@pytest.fixture
def day(tmp_path):
    """Ten slides: four normal, four with a tumour, one broken and one foreign."""
    folder = Phantom(10, 2, (48, 48), seed=9).write(tmp_path / "day").parent
    (folder / "slide008/field01.raw").write_bytes(b"cut")
    rewrite(folder / "slide009", folder / "slide009", reflectance_scale_factor=None)
    return folder
