"""A worklist of 1,000 small simulated slides, and memory over 50 of them opened in turn.

xvfb-run python -m benchmarks.worklist [ROWS]
"""

import gc
import os
import shutil
import sys
import tempfile
from pathlib import Path

import napari
import psutil

from benchmarks.measuring import show
from benchmarks.window import report, step
from napari_mshan.phantom.cohort import Phantom


def main(scratch, rows):
    os.environ["MSHAN_WORKLIST"] = str(scratch / "worklist.sqlite")
    source = Phantom(10, 2, (64, 64)).write(scratch / "source").parent
    for number in range(rows):
        shutil.copytree(
            source / f"slide{number % 10:03}", scratch / f"day/slide{number}", copy_function=os.link
        )
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    dock = viewer.window.add_plugin_dock_widget("napari-mshan", "Worklist")[1]

    def idle():
        return not dock.controller.busy

    step(lambda: None)
    report(
        f"adding and diagnosing {rows} slides", lambda: dock.controller.add(scratch / "day"), idle
    )
    report("scrolling to the end", dock.view.scrollToBottom)
    for number in range(1, 51):
        cost = step(lambda: dock.controller.step(1), idle)
        if number in (10, 30, 50):
            gc.collect()
            gigabytes = psutil.Process().memory_info().rss / 1e9
            show(
                f"opening slide {number}",
                cost.seconds,
                None,
                gigabytes,
                f"longest freeze {cost.freeze:.2f} s",
            )
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 1000)
