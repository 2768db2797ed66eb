"""The table of speeds against the yardstick, in one run, on a full simulated slide.

xvfb-run python -m benchmarks.speed FOLDER
python -m benchmarks.speed FOLDER --device cuda --slides 328

FOLDER keeps the slides for the next run: 2 GB, and 84 MB for each training slide. Without a display
the window's rows are left out, and neither napari nor Qt is needed.
"""

import argparse
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from benchmarks.cohorts import with_splits
from benchmarks.measuring import best_of, evict, python, show, watched
from napari_mshan import diagnose, load_model, open_slide, train
from napari_mshan.io.tables import read_table
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.runs import BUNDLED

PAPER_SLIDES, PAPER_EPOCHS = 328, 200


def full_slide(folder):
    if not (folder / "full/cohort.csv").exists():
        Phantom(1, seed=77).write(folder / "full")
    return folder / "full/slide000"


def tenfold(slide):
    """Ten hard links to each field."""
    folder = slide.with_name("tenfold")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for copy in range(10):
        for file in slide.iterdir():
            (folder / f"{copy}-{file.name}").hardlink_to(file)
    return folder


def read(slide):
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(lambda field: np.max(field.data), open_slide(slide).fields))


def cold(job, slide):
    evict(slide)
    return best_of(job, 1)


def diagnosis(slide, device):
    show("Reading the bytes, cold", cold(lambda: read(slide), slide))
    show("Reading the bytes, warm", best_of(lambda: read(slide)))
    whole = float(python("benchmarks.yardstick", "whole", slide, "--device", device))
    show("Yardstick `whole`, warm", whole)
    for name in BUNDLED:
        model = load_model(name)

        def run(path=slide, model=model):
            return sum(
                attention.size for attention in diagnose(path, model, device=device).attention_maps
            )

        with watched() as cost:
            run()
        warm = best_of(run, 5)
        show(f"{name}: every pixel, with attention maps, warm", warm, whole / warm, cost.gigabytes)
        show(f"{name}: the same, cold", cold(run, slide))
        with watched() as cost:
            run(tenfold(slide))
        note = f"{cost.seconds / warm:.1f} times as long"
        show(f"{name}: 10 times the fields, warm", cost.seconds, None, cost.gigabytes, note)
        result = diagnose(slide, model, device=device)
        explaining = best_of(
            lambda r=result: (r.explainer.difference(), r.hotspots(), [*r.evidence_maps])
        )
        show(f"{name}: band attention, hotspots and evidence maps", explaining)
        words = ("napari_mshan", "diagnose", slide, "--model", name, "--device", device)
        show(
            f"{name}: `mshan diagnose`, with start-up",
            best_of(lambda arguments=words: python(*arguments), 2),
        )
    if device == "cuda":
        print(f"Peak GPU memory: {torch.cuda.max_memory_allocated() / 1e9:.2f} GB")


def training(folder, slide, device, slides):
    table = folder / f"crops{slides}/cohort.csv"
    if not table.exists():
        with_splits(Phantom(slides + 4, 20, (128, 128), seed=78).write(table.parent), slides, 2)
    step = float(python("benchmarks.yardstick", "step", slide, "--device", device))
    show("Yardstick `step`, which reads its cubes each time", step)
    with tempfile.TemporaryDirectory() as scratch, watched() as cost:
        history = read_table(
            train(table, scratch, encoder="spectral", epochs=5, device=device).history
        )
    history = [row for row in history if row["fit"] == "final"]
    seconds = np.mean([float(row["seconds"]) for row in history[1:]]) / slides
    minutes = seconds * PAPER_SLIDES * PAPER_EPOCHS / 60
    note = f"{PAPER_EPOCHS} epochs of {PAPER_SLIDES} slides: {minutes:.0f} min"
    show("Training, per slide and epoch", seconds, step / seconds, cost.gigabytes, note)


def commands(slide):
    for words in (["--help"], ["info", slide]):
        show(
            f"`mshan {words[0]}`",
            best_of(lambda arguments=words: python("napari_mshan", *arguments)),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--slides", type=int, default=8, help="how many to train on")
    args = parser.parse_args()
    full = full_slide(args.folder)
    diagnosis(full, args.device)
    training(args.folder, full, args.device, args.slides)
    commands(full)
    if os.environ.get("DISPLAY"):
        print(python("benchmarks.window", full), end="")
