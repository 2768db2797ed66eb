"""Opening napari on the review screen."""

from pathlib import Path

import napari
from qtpy.QtCore import QTimer

from napari_mshan.gui import screen
from napari_mshan.gui.binding import state_of
from napari_mshan.io.slide import Slide


def open_viewer(
    source: Slide | Path | None, device: str | None = None, model: str | None = None
) -> napari.Viewer:
    """A path is a table for the worklist. Without a `model`, the last one is chosen."""
    viewer = napari.Viewer(title="napari-mshan")
    state = state_of(viewer)
    state.device = device or state.device
    if model:
        state.use_model(model)
    docks = (screen.DIAGNOSIS, "Spectra", "Teach", "Train", screen.WORKLIST)
    *_, worklist = [screen.bring(viewer, name) for name in docks]
    if isinstance(source, Path):
        worklist.message.attempt(worklist.controller.add, source)
    elif source:
        state.open(source)
    return viewer


def launch(
    source: Slide | Path | None = None, device: str | None = None, model: str | None = None
) -> None:
    viewer = open_viewer(source, device, model)
    QTimer.singleShot(0, screen.find(viewer, screen.WORKLIST).window().showMaximized)
    napari.run()
