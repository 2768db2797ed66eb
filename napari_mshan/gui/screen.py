"""The review screen: the worklist on the left, a banner over the slide, and the diagnosis."""

from typing import Any

from napari import Viewer
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QDockWidget, QMainWindow

PLUGIN = "napari-mshan"
BANNER, WORKLIST, DIAGNOSIS = "Review screen", "Worklist", "Diagnosis"
LAYER_DOCKS = ("layer controls", "layer list")
LEFT, RIGHT = (330, 460), (392, 480)
"""The least and the most width that the side docks are given."""


def find(viewer: Viewer, name: str) -> Any:
    """One of the plugin's docks, if it is open."""
    return viewer.window.dock_widgets.get(f"{name} ({PLUGIN})")


def bring(viewer: Viewer, name: str) -> Any:
    """Open a dock if need be, and put it in front."""
    holder, widget = viewer.window.add_plugin_dock_widget(PLUGIN, name)
    holder.show()
    holder.raise_()
    return widget


def is_whole(viewer: Viewer) -> bool:
    docks = (find(viewer, name) for name in (WORKLIST, DIAGNOSIS))
    return all(dock and not dock.parent().isHidden() for dock in docks)


def restore(viewer: Viewer) -> None:
    docks = [bring(viewer, name) for name in (WORKLIST, DIAGNOSIS)]
    if banner := find(viewer, BANNER):
        banner.parent().show()
    fit(docks[0].parent().parent())


def fit(window: QMainWindow) -> None:
    """Give each side about a quarter of the window."""
    for name, (least, most) in ((WORKLIST, LEFT), (DIAGNOSIS, RIGHT)):
        if holder := window.findChild(QDockWidget, f"{name} ({PLUGIN})"):
            width = min(max(window.width() // 4, least), most)
            window.resizeDocks([holder], [width], Qt.Orientation.Horizontal)


def show_layer_docks(window: QMainWindow, shown: bool) -> None:
    """napari's own share the left side with the worklist, in turn."""
    found = (window.findChild(QDockWidget, name) for name in LAYER_DOCKS)
    docks = [dock for dock in found if dock and not dock.isFloating()]
    for dock in docks:
        dock.setVisible(shown)
    if shown and docks:
        window.resizeDocks(docks, [280, window.height()][: len(docks)], Qt.Orientation.Vertical)
