"""Remake the README's picture, on simulated tissue.

xvfb-run -s "-screen 0 1600x1000x24" python -m benchmarks.screenshot
"""

import os
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.window import step
from napari_mshan import open_slide
from napari_mshan.gui.launch import open_viewer
from napari_mshan.phantom.sample import sample_slide

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MSHAN_WORKLIST"] = str(Path(scratch, "worklist.sqlite"))
        viewer = open_viewer(open_slide(sample_slide()))
        viewer.window.resize(1366, 900)
        dock = viewer.window.dock_widgets["Diagnosis (napari-mshan)"]
        step(lambda: None, lambda: not dock.state.opener.busy)
        step(dock.run.click, lambda: not dock.state.diagnoser.busy)
        step(viewer.reset_view)
        picture = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)).convert("RGB")
        picture.save(Path(__file__).parents[1] / "docs/diagnosis.jpg", quality=85)
        viewer.close()
