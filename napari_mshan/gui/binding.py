"""Giving each napari window one `ViewerState`, which runs its jobs on Qt's event loop."""

import gc
import weakref
from typing import TYPE_CHECKING

from qtpy.QtCore import QTimer

from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.viewer.state import ViewerState

if TYPE_CHECKING:
    from napari import Viewer

NEXT_KEY, PREVIOUS_KEY = ".", ","
_STATES: weakref.WeakKeyDictionary[Viewer, ViewerState] = weakref.WeakKeyDictionary()


def state_of(viewer: Viewer) -> ViewerState:
    viewer = getattr(viewer, "__wrapped__", viewer)  # napari hands docks a proxy
    if viewer not in _STATES:
        state = _STATES[viewer] = ViewerState(weakref.proxy(viewer), TaskRunner)
        for key, step in ((NEXT_KEY, 1), (PREVIOUS_KEY, -1)):
            viewer.bind_key(key, lambda _, step=step: state.hotspots.step(step), overwrite=True)
        collector = QTimer(singleShot=True, interval=1500, timeout=lambda: gc.collect())
        state.layer_manager.discarded.connect(lambda: collector.isActive() or collector.start())
    return _STATES[viewer]
