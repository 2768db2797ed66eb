"""The viewer's state, driven with no window."""

import subprocess
import sys
from collections.abc import Generator

import numpy as np
import pytest
from napari.components import ViewerModel
from psygnal import Signal

from napari_mshan.errors import InputError
from napari_mshan.progress import silent
from napari_mshan.viewer.state import ViewerState

SLIDE = ["Pseudo-RGB", "Bands", "Field names"]


class ManualRunner:
    """Holds its job until `finish`."""

    progressed, failed, raised = Signal(str, int, int), Signal(str), Signal(Exception)
    busy_changed = Signal(bool)
    busy = False

    def start(self, job, then):
        self.job, self.then, self.busy = job, then, True
        self.busy_changed.emit(True)

    def cancel(self):
        if self.busy:
            self.busy = False
            self.busy_changed.emit(False)

    def finish(self):
        try:
            if isinstance(steps := self.then(self.job(silent)), Generator):
                list(steps)
        finally:
            self.cancel()


@pytest.fixture
def state():
    return ViewerState(ViewerModel(), ManualRunner)


def names(state):
    return [layer.name for layer in state.viewer.layers]


def diagnosed(state, slide):
    state.open(slide, then=lambda: state.diagnose("cpu", "mshan"))
    state.opener.finish()
    state.diagnoser.finish()
    return state.result


def test_open_diagnose_and_switch(state, normal, tumour):
    calls = []
    state.result_changed.connect(lambda: calls.append(state.result and state.result.call))
    assert diagnosed(state, tumour).call == "tumour"
    assert names(state) == [*SLIDE, "Attention", "Evidence", "Hotspots"]
    state.hotspots.step(1)
    assert state.hotspots.index == 0

    state.open(normal)
    state.opener.finish()
    assert (state.slide.name, state.result, state.hotspots.spots) == (normal.name, None, [])
    assert names(state) == SLIDE
    assert (calls.count("tumour"), calls[-1]) == (1, None)


def test_no_qt_is_loaded(monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)  # they may name a plugin
    test = f"{__file__}::test_open_diagnose_and_switch"
    script = (
        "import sys, pytest; sys.modules.update(qtpy=None, PyQt6=None, PyQt5=None, PySide6=None); "
        f"sys.exit(pytest.main(['-q', '--disable-plugin-autoload', {test!r}]))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def test_layers_are_filled_in_place_and_show_what_new_ones_would(state, normal, tumour):
    diagnosed(state, normal)
    before = list(state.viewer.layers)
    state.viewer.layers["Evidence"].opacity = 0.3
    diagnosed(state, tumour)
    assert list(state.viewer.layers)[: len(before)] == before
    assert state.viewer.layers["Evidence"].opacity == 0.3

    fresh = ViewerState(ViewerModel(), ManualRunner)
    diagnosed(fresh, tumour)
    for reused, new in zip(state.viewer.layers, fresh.viewer.layers, strict=True):
        assert (reused.name, reused.visible) == (new.name, new.visible)
        assert getattr(reused, "contrast_limits", None) == getattr(new, "contrast_limits", None)
        np.testing.assert_array_equal(np.asarray(reused.data), np.asarray(new.data))


def test_a_waiting_layer_holds_nothing_of_the_last_result(state, normal, tumour):
    diagnosed(state, tumour)
    state.open(normal, then=lambda: state.diagnose("cpu", "mshan"))
    state.opener.finish()
    for name in ("Evidence", "Attention", "Hotspots"):
        assert not (state.viewer.layers[name].visible or state.viewer.layers[name].data.any())
    state.diagnoser.cancel()
    assert names(state) == SLIDE


def test_another_slide_or_model_cancels_a_diagnosis(state, normal, tumour):
    state.open(tumour, then=lambda: state.diagnose("cpu", "mshan"))
    state.opener.finish()
    state.use_model("dsagl")
    assert not state.diagnoser.busy
    state.diagnose("cpu", "dsagl")
    state.open(normal)
    state.opener.finish()
    assert (state.diagnoser.busy, state.result) == (False, None)


def test_a_slide_that_does_not_open_leaves_the_current_one(state, tumour, tmp_path):
    result = diagnosed(state, tumour)
    state.open(tmp_path)
    with pytest.raises(InputError):
        state.opener.finish()
    assert (state.slide.name, state.result) == (tumour.name, result)
