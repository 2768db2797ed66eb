"""Giving each napari window one `ViewerState`, which runs its jobs on Qt's event loop."""

import gc
import weakref

from napari import Viewer
from qtpy.QtCore import QTimer

from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.viewer.state import ViewerState
from napari_mshan.viewer.teaching import Teaching

NEXT_KEY, PREVIOUS_KEY = ".", ","
_STATES: weakref.WeakKeyDictionary[Viewer, ViewerState] = weakref.WeakKeyDictionary()
_TEACHING: weakref.WeakKeyDictionary[ViewerState, Teaching] = weakref.WeakKeyDictionary()


def state_of(viewer: Viewer) -> ViewerState:
    viewer = getattr(viewer, "__wrapped__", viewer)  # napari hands docks a proxy
    if viewer not in _STATES:
        state = _STATES[viewer] = ViewerState(weakref.proxy(viewer), TaskRunner)
        for key, step in ((NEXT_KEY, 1), (PREVIOUS_KEY, -1)):
            viewer.bind_key(key, lambda _, step=step: state.hotspots.step(step), overwrite=True)
        collector = QTimer(singleShot=True, interval=1500, timeout=lambda: gc.collect())
        state.layer_manager.discarded.connect(lambda: collector.isActive() or collector.start())
    return _STATES[viewer]


def teaching_of(state: ViewerState) -> Teaching:
    if state not in _TEACHING:
        _TEACHING[state] = Teaching(weakref.proxy(state), TaskRunner())
    return _TEACHING[state]
