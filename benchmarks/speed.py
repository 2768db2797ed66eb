"""Speed against the yardstick, in one run, on a full simulated slide in the page cache.

python -m benchmarks.speed FOLDER      FOLDER keeps the slides (3 GB) for the next run
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.cohorts import with_splits
from benchmarks.measuring import best_of, watched
from napari_mshan import diagnose, load_model, open_slide, train
from napari_mshan.io.tables import read_table
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.runs import BUNDLED


def python(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def full_slide(folder):
    if not (folder / "full/cohort.csv").exists():
        Phantom(1, seed=77).write(folder / "full")
    return folder / "full/slide000"


def diagnosis(slide):
    def read():
        return [np.max(field.data) for field in open_slide(slide).fields]

    print(f"reading the bytes: {best_of(read):.2f} s")
    whole = float(python("benchmarks.yardstick", "whole", slide))
    print(f"yardstick whole: {whole:.1f} s")
    for name in BUNDLED:
        model = load_model(name)
        with watched() as cost:
            list(diagnose(open_slide(slide), model).attention_maps)
        seconds = best_of(
            lambda own=model: list(diagnose(open_slide(slide), own).attention_maps), 5
        )
        result = diagnose(slide, model)
        explaining = best_of(
            lambda own=result: (own.explainer.weights(), own.hotspots(), list(own.evidence_maps))
        )
        command = best_of(
            lambda own=name: python("napari_mshan", "diagnose", slide, "--model", own)
        )
        print(
            f"{name}: {seconds:.2f} s with attention maps, {whole / seconds:.0f}x; "
            f"explanations {explaining:.2f} s; "
            f"{cost.gigabytes:.2f} GB; the command, with start-up, {command:.1f} s"
        )


def training(folder, slide):
    table = folder / "crops/cohort.csv"
    if not table.exists():
        with_splits(Phantom(12, 20, (128, 128), seed=78).write(table.parent), 8, 2)
    step = float(python("benchmarks.yardstick", "step", slide))
    with tempfile.TemporaryDirectory() as scratch:
        history = read_table(train(table, scratch, epochs=8).history)
    seconds = np.median([float(row["seconds"]) for row in history[1:]]) / 8
    print(f"yardstick step, which reads its cubes each time: {step:.1f} s")
    print(f"training, per slide and epoch: {1000 * seconds:.0f} ms, {step / seconds:.0f}x")


if __name__ == "__main__":
    kept = Path(sys.argv[1])
    diagnosis(full_slide(kept))
    training(kept, full_slide(kept))
    for words in (["--help"], ["info", full_slide(kept)]):
        print(f"mshan {words[0]}: {best_of(lambda own=words: python('napari_mshan', *own)):.2f} s")
