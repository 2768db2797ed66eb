"""How long each step in the window takes, and the longest that the window freezes during it.

xvfb-run python -m benchmarks.window SLIDE      `benchmarks.speed` runs this on its slide
"""

import gc
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import napari
import numpy as np
import spectral
from qtpy.QtCore import QEventLoop, QTimer
from qtpy.QtWidgets import QApplication

from benchmarks.measuring import evict, show, watched


def step(action, finished=lambda: True):
    """Act, and handle events until finished. Gives `.seconds`, `.freeze` and `.gigabytes`."""
    loop, ticks = QEventLoop(), [time.perf_counter()]

    def tick():
        ticks.append(time.perf_counter())
        if len(ticks) > 4 and finished():
            loop.quit()

    timer = QTimer(interval=5, timeout=tick)
    with watched() as cost:
        action()
        timer.start()
        loop.exec()
    return SimpleNamespace(**vars(cost), freeze=max(np.diff(ticks)))


def report(job, action, finished=lambda: True):
    cost = step(action, finished)
    show(job, cost.seconds, None, cost.gigabytes, f"longest freeze {cost.freeze:.2f} s")


def started():
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    dock = viewer.window.add_plugin_dock_widget("napari-mshan", "Diagnosis")[1]
    step(lambda: None)
    return viewer, dock


def first_picture(viewer, action, finished=lambda: True):
    """The seconds until the canvas has drawn a layer, and the cost of the whole action."""
    viewer.layers.clear()
    step(lambda: None)
    drawn, start = [], time.perf_counter()

    def note(_):
        if len(viewer.layers):
            drawn.append(time.perf_counter() - start)

    draws = viewer.window._qt_viewer.canvas.events.draw
    draws.connect(note, position="last")
    cost = step(action, lambda: drawn and finished())
    draws.disconnect(note)
    return drawn[0], cost


def load_everything(viewer, slide):
    """What a user would write: Spectral Python reads each cube, and napari shows the stack."""
    cubes = [spectral.envi.open(header).load() for header in sorted(slide.glob("*.hdr"))]
    viewer.add_image(np.stack([np.moveaxis(np.asarray(cube), 2, 0) for cube in cubes]))


def each_frame(action, values):
    """The median seconds of an action, and of it with the drawing that follows."""
    timings = []
    for value in values:
        start = time.perf_counter()
        action(value)
        acted = time.perf_counter()
        QApplication.processEvents()
        timings.append((acted - start, time.perf_counter() - start))
    return np.median(timings, axis=0)


def main(slide):
    for file in slide.iterdir():
        file.read_bytes()  # into the page cache
    viewer, dock = started()
    state, openings = dock.state, {}
    for turn in ("the window's first, warm", "a later one, warm", "cold"):
        if turn == "cold":
            step(viewer.layers.clear)
            gc.collect()  # a mapped file stays in the cache
            evict(slide)
        openings[turn] = first_picture(
            viewer, lambda: state.open(slide), lambda: not state.opener.busy
        )
    for turn in ("first", "second"):
        report(
            f"Run diagnosis, until all is drawn: the {turn}",
            dock.run.click,
            lambda: not dock.state.diagnoser.busy,
        )
    for view in ("the whole slide", "one field"):
        acting, drawn = each_frame(
            lambda band: viewer.dims.set_current_step(0, band), range(30, 70)
        )
        show(
            f"A step of the band slider, on {view}",
            acting,
            note=f"{1000 * drawn:.0f} ms with drawing",
        )
        step(lambda: state.layer_manager.fly_to((0, 0), state.slide.fields[0].extent))
    spectra = viewer.window.add_plugin_dock_widget("napari-mshan", "Spectra", tabify=True)[1]
    step(spectra.parent().raise_, lambda: not spectra.busy)
    places = [(40, *place) for place in np.random.default_rng(0).uniform(0, 500, (200, 2))]
    show(
        "A hover spectrum, drawn",
        each_frame(lambda place: setattr(viewer.cursor, "position", place), places)[1],
    )
    plain, cost = first_picture(viewer, lambda: load_everything(viewer, slide))
    show("Loading it all into napari, warm", plain, None, cost.gigabytes)
    for turn, (seconds, cost) in openings.items():
        note = f"all layers {cost.seconds:.2f} s, longest freeze {cost.freeze:.2f} s"
        show(
            f"First picture: {turn}",
            seconds,
            plain / seconds * (turn != "cold"),
            cost.gigabytes,
            note,
        )
    viewer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
