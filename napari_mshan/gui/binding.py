"""Giving each napari window one `ViewerState`, which runs its jobs on Qt's event loop."""

import gc
import weakref

from napari import Viewer
from qtpy.QtCore import QTimer

from napari_mshan.gui.signoff_controller import SignOffController
from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.worklist_controller import WorklistController
from napari_mshan.viewer.spectra import SpectraState
from napari_mshan.viewer.state import ViewerState
from napari_mshan.viewer.teaching import Teaching

_STATES: weakref.WeakKeyDictionary[object, ViewerState] = weakref.WeakKeyDictionary()
_TEACHING: weakref.WeakKeyDictionary[ViewerState, Teaching] = weakref.WeakKeyDictionary()
_SIGNING: weakref.WeakKeyDictionary[ViewerState, SignOffController] = weakref.WeakKeyDictionary()
_SPECTRA: weakref.WeakKeyDictionary[ViewerState, SpectraState] = weakref.WeakKeyDictionary()


def state_of(viewer: Viewer) -> ViewerState:
    window = viewer.window  # the viewer itself may come in one proxy or another
    window = getattr(window, "__wrapped__", window)
    if window not in _STATES:
        viewer = weakref.proxy(getattr(viewer, "__wrapped__", viewer))
        state = _STATES[window] = ViewerState(viewer, TaskRunner)
        collector = QTimer(singleShot=True, interval=1500, timeout=lambda: gc.collect())
        state.layer_manager.discarded.connect(lambda: collector.isActive() or collector.start())
    return _STATES[window]


def teaching_of(state: ViewerState) -> Teaching:
    if state not in _TEACHING:
        _TEACHING[state] = Teaching(weakref.proxy(state), TaskRunner())
    return _TEACHING[state]


def signing_of(state: ViewerState) -> SignOffController:
    if state not in _SIGNING:
        _SIGNING[state] = SignOffController(WorklistController(weakref.proxy(state)))
    return _SIGNING[state]


def spectra_of(state: ViewerState) -> SpectraState:
    if state not in _SPECTRA:
        teaching = teaching_of(state)
        _SPECTRA[state] = SpectraState(
            weakref.proxy(state), lambda: teaching.painting.strokes.classes
        )
    return _SPECTRA[state]
