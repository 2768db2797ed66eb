"""How long each step in the window takes, and the longest that the window freezes during it.

xvfb-run python -m benchmarks.window FOLDER      the same FOLDER as benchmarks.speed
"""

import sys
import time
from pathlib import Path

import napari
import numpy as np
from qtpy.QtCore import QEventLoop, QTimer
from qtpy.QtWidgets import QApplication


def step(name, action, finished=lambda: True, quiet=False):
    loop, ticks = QEventLoop(), [time.perf_counter()]

    def tick():
        ticks.append(time.perf_counter())
        if len(ticks) > 4 and finished():
            loop.quit()

    timer = QTimer(interval=5, timeout=tick)
    action()
    timer.start()
    loop.exec()
    if not quiet:
        print(f"{name}: {ticks[-1] - ticks[0]:.2f} s, longest freeze {max(np.diff(ticks)):.2f} s")


if __name__ == "__main__":
    slide = Path(sys.argv[1], "full/slide000")
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    dock = viewer.window.add_plugin_dock_widget("napari-mshan", "Diagnosis")[1]
    step("starting", lambda: None)
    for turn in ("first", "second"):
        step(
            f"{turn} opening",
            lambda: dock.session.open(slide),
            lambda: not dock.session.opener.busy,
        )
        step(f"{turn} diagnosis", dock.run.click, lambda: not dock.runner.busy)
    for band in (40, 41, 90):
        step("band step", lambda own=band: viewer.dims.set_current_step(0, own))
    spectra = viewer.window.add_plugin_dock_widget("napari-mshan", "Spectra", tabify=True)[1]
    step("opening the Spectra dock", spectra.parent().raise_, lambda: not spectra.busy)
    start = time.perf_counter()
    for place in np.random.default_rng(0).uniform(0, 2500, (200, 2)):
        viewer.cursor.position = (40, *place)
        QApplication.processEvents()
    print(f"hover spectrum: {(time.perf_counter() - start) * 5:.0f} ms a frame")
    viewer.close()
