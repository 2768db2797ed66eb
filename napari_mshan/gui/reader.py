"""What napari calls for File > Open, a drop on the canvas, and File > Open Sample."""

from collections.abc import Callable
from pathlib import Path

import napari
from napari.utils import progress as activity
from napari.utils.notifications import show_error

from napari_mshan.io.contents import is_offered
from napari_mshan.io.slide import Slide, open_slide
from napari_mshan.progress import Progress, silent
from napari_mshan.viewer.layers import LayerData, slide_layers

NOTHING: list = [(None,)]
"""napari's way to say that a file was handled and gave no layers."""


def get_reader(path: str | list[str]) -> Callable[..., list[LayerData]] | None:
    """Decline what is not ours, so that other plugins get it."""
    paths = [path] if isinstance(path, str | Path) else path
    if len(paths) != 1 or not is_offered(Path(paths[0])):
        return None
    return lambda _: _read(lambda progress: open_slide(paths[0]))


def open_sample() -> list[LayerData]:
    from napari_mshan.phantom.sample import sample_slide

    return _read(lambda progress: open_slide(sample_slide(progress)))


def _read(opening: Callable[[Progress], Slide]) -> list[LayerData]:
    """napari waits for the layers. In a window, events go on meanwhile and a fault is a message."""
    viewer = napari.current_viewer()
    if viewer is None:
        return slide_layers(opening(silent))
    from qtpy.QtCore import QEventLoop

    from napari_mshan.gui.binding import state_of
    from napari_mshan.gui.tasks import TaskRunner

    state_of(viewer).opener.cancel()
    opened: list[LayerData] = []
    runner, loop = TaskRunner(), QEventLoop()
    with activity(desc="Opening the slide") as bar:

        def advance(stage: str, done: int, total: int) -> None:
            bar.total = total
            bar.set_description(stage)
            bar.update(done - bar.n)

        runner.progressed.connect(advance)
        runner.failed.connect(show_error)
        runner.start(lambda progress: slide_layers(opening(progress)), opened.extend)
        runner.busy_changed.connect(loop.quit)
        loop.exec()
    return opened or NOTHING
