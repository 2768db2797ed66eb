"""Remake the README's picture, on simulated tissue.

xvfb-run -s "-screen 0 1600x1000x24" python -m benchmarks.screenshot
"""

import os
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.window import step
from napari_mshan.gui import screen
from napari_mshan.gui.launch import open_viewer
from napari_mshan.phantom.cohort import Phantom

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MSHAN_WORKLIST"] = str(Path(scratch, "worklist.sqlite"))
        viewer = open_viewer(Phantom(12, 6, (348, 260), seed=4).write(Path(scratch, "day")))
        viewer.window.resize(1366, 768)
        dock = screen.find(viewer, screen.DIAGNOSIS)
        worklist, hotspots = dock.signing.worklist, dock.state.hotspots

        def idle():
            return not (worklist.busy or dock.result_panel.hotspots.runner.busy)

        dock.form.reviewer.setText("Reviewer")
        step(lambda: None, idle)
        step(lambda: worklist.step(1), idle)
        for finding in (2, 1):
            dock.form.choose(finding)
            step(lambda: dock.form.sign_off(advance=True), idle)
        hotspots.step(1)
        hotspots.judge(True)
        dock.form.choose(2)
        step(lambda: viewer.reset_view(margin=0.1), idle)
        picture = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)).convert("RGB")
        picture.save(Path(__file__).parents[1] / "docs/diagnosis.jpg", quality=85)
        viewer.close()
