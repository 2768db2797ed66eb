"""Opening napari with the docks in place."""

import napari
from qtpy.QtCore import QTimer

from napari_mshan.gui.binding import state_of
from napari_mshan.io.slide import Slide

PLUGIN = "napari-mshan"


def open_viewer(slide: Slide, device: str | None = None, model: str | None = None) -> napari.Viewer:
    """Without a `model`, the worklist's last one is chosen."""
    viewer = napari.Viewer(title="napari-mshan")
    if model:
        state_of(viewer).use_model(model)
    front, diagnosis = viewer.window.add_plugin_dock_widget(PLUGIN, "Diagnosis")
    if device:
        diagnosis.device.setCurrentText(device)
    for name in ("Spectra", "Teach", "Worklist", "Train"):
        viewer.window.add_plugin_dock_widget(PLUGIN, name, tabify=True)
    QTimer.singleShot(0, front.raise_)  # the tabs exist only once events have run
    state_of(viewer).open(slide)
    return viewer


def launch(slide: Slide, device: str | None, model: str | None) -> None:
    viewer = open_viewer(slide, device, model)  # noqa: F841  This keeps the window alive.
    napari.run()
