"""Teaching: accuracy from ten random pixels a class, and the time to classify.

MSHAN_REAL_DATA=... python -m benchmarks.teach accuracy [--seed N]
xvfb-run python -m benchmarks.teach speed FOLDER
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from imageio.v3 import imread

from benchmarks.make_cohort import DATA
from benchmarks.measuring import show, watched
from napari_mshan import open_slide, teach
from napari_mshan.phantom.cohort import Phantom
from tests.making import write_cube

DRAWS, PIXELS = 10, 10


def drawn(truth, rng):
    labels = np.zeros_like(truth)
    for label in np.unique(truth[truth > 0]):
        labels.flat[rng.choice(np.flatnonzero(truth == label), PIXELS, replace=False)] = label
    return labels


def accuracy(scratch, seed):
    """On the labelled pixels that were not drawn. An unclassified one counts as wrong."""
    pines = np.load(DATA / "pines.npz")
    write_cube(scratch / "pines", pines["cube"].transpose(2, 0, 1), pines["wavelengths"])
    for path, truth in (
        (scratch / "pines.hdr", pines["labels"]),
        (DATA / "bladder/bladder.hdr", imread(DATA / "bladder/regions.png")),
    ):
        slide, rng, scores = open_slide(path), np.random.default_rng(seed), []
        for _ in range(DRAWS):
            labels = drawn(truth, rng)
            (predicted,) = teach(slide, labels).predict(slide)
            scores.append((predicted == truth)[(truth > 0) & (labels == 0)].mean())
        print(f"{slide.name}: {np.mean(scores):.3f}, from {min(scores):.3f} to {max(scores):.3f}")


def speed(folder):
    """On a simulated slide of 20 full fields, and on one of them in the window."""
    if not folder.exists():
        Phantom(2, seed=1).write_slide(1, folder)
    field, labels = open_slide(folder / "field01.hdr"), np.zeros((696, 520), np.uint8)
    for label in (1, 2, 3):
        labels[150 * label :][:10, 100:300] = label
    classifier = teach(field, labels)
    with watched() as cost:
        classifier.predict(folder)
    show("Classifying 20 fields", cost.seconds, None, cost.gigabytes)
    for path in (field.path, folder):
        strokes_in_window(path)


def strokes_in_window(path):
    from qtpy.QtWidgets import QApplication

    from napari_mshan.gui.launch import open_viewer

    def until(condition):
        while not condition():
            QApplication.processEvents()
            time.sleep(0.002)

    viewer, seconds = open_viewer(open_slide(path)), []
    teaching = viewer.window.add_plugin_dock_widget("napari-mshan", "Teach")[1].teaching
    until(lambda: teaching.state.slide and not teaching.state.opener.busy)
    for stroke in range(9):
        teaching.painting.use("paint", 1 + stroke % 2)
        layer, top, shown = teaching.painting.layer, 30 + 70 * stroke, []
        for classes in teaching.state.layer_manager.layers("Classes"):
            classes.events.set_data.connect(lambda _, shown=shown: shown.append(1))
        start = time.perf_counter()
        layer.paint_polygon([(top, 99), (top, 300), (top + 9, 300), (top + 9, 99)], 1 + stroke % 2)
        until(lambda shown=shown: shown or not teaching.runner.busy)
        QApplication.processEvents()
        seconds.append(time.perf_counter() - start)
        until(lambda: not teaching.runner.busy)
    show(f"{path.name}: the first map", seconds[1])
    show(f"{path.name}: a later stroke, until its field is drawn", np.median(seconds[2:]))
    viewer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("job", choices=["accuracy", "speed"])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--seed", type=int, default=2050)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["MSHAN_WORKLIST"] = f"{temporary}/worklist.sqlite"
        if arguments.job == "speed":
            speed(arguments.folder)
        else:
            accuracy(Path(temporary), arguments.seed)
