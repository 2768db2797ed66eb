"""DSAGL on slides that are assembled: real H&E tiles laid out on glass as pyramidal TIFF files.

MSHAN_REAL_DATA=... python -m benchmarks.scans accuracy FOLDER      trains FOLDER/run
MSHAN_REAL_DATA=... xvfb-run python -m benchmarks.scans speed FOLDER      needs that run
"""

import csv
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openslide
import torch

from benchmarks.make_cohort import paired_bags
from benchmarks.measuring import show, watched
from napari_mshan import diagnose, load_model, open_slide, train
from napari_mshan.evaluation.formatting import shown
from napari_mshan.evaluation.intervals import auc_estimate
from tests.scans import TILE, assembled, write_scan


def bags(seed):
    return paired_bags("colorectal_tiles.zip", "tumour", 12, 0.25, np.random.default_rng(seed))


def accuracy(folder):
    """Each tile is on one slide. The test slides' come from the archive's own test part."""
    folder.mkdir(parents=True)
    rng, rows, truth = np.random.default_rng(1), [("slide", "patient", "label", "split")], {}
    for index, bag in enumerate(bags(1)):
        name = f"{index}.tif"
        places = [divmod(place, 6) for place in rng.permutation(30)[:12].tolist()]
        write_scan(folder / name, assembled(bag.fields, places, (5, 6)))
        rows.append((name, index, "tumour" if any(bag.positive) else "normal", bag.split))
        if bag.split == "test":
            truth[name] = dict(zip(places, bag.positive, strict=True))
    with (folder / "cohort.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    start = time.perf_counter()
    run = train(folder / "cohort.csv", folder / "run", arch="dsagl")
    seconds = time.perf_counter() - start
    figures = run.read_metrics()["figures"]
    model = load_model(run)
    outcomes = []
    for name, labels in truth.items():
        result = diagnose(folder / name, model)
        for tile, score in zip(result.slide.fields, result.field_scores, strict=True):
            outcomes.append((name, labels[tile.origin[0] // TILE, tile.origin[1] // TILE], score))
    owners, positive, scores = map(np.array, zip(*outcomes, strict=True))
    tiles = auc_estimate(positive, scores, owners)
    print(
        f"{figures['slides']} assembled test slides: slide AUC {shown(figures['auc'])}, tile AUC "
        f"{shown(tiles)}; {len(outcomes)} of {12 * len(truth)} tiles found; {figures['refused']} "
        f"refused and {figures['close']} close; {seconds:.0f} s"
    )


def large_scan(folder):
    """10,000 tiles of normal tissue, with one patch of tumour, and glass around them."""
    if not (path := folder / "large.tif").exists():
        tiles = [pair for bag in bags(2) for pair in zip(bag.positive, bag.fields, strict=True)]
        piles = [[tile for positive, tile in tiles if positive == kind] for kind in (False, True)]
        places = [(row + 5, column + 5) for row, column in np.ndindex(100, 100)]
        chosen = (piles[(y - 40) ** 2 + (x - 70) ** 2 < 100] for y, x in places)
        write_scan(
            path,
            assembled([pile[n % len(pile)] for n, pile in enumerate(chosen)], places, (110, 110)),
        )
    return path


def speed(folder):
    from benchmarks.window import first_picture, report, started

    path, model = large_scan(folder), load_model(folder / "run")
    viewer, dock = started()
    seconds, cost = first_picture(
        viewer, lambda: dock.state.open(path), lambda: not dock.state.opener.busy
    )
    show("First picture", seconds, None, cost.gigabytes, f"longest freeze {cost.freeze:.2f} s")
    places = [tile.origin[::-1] for tile in open_slide(path).fields]
    file = openslide.OpenSlide(path)
    with watched() as alone, ThreadPoolExecutor(torch.get_num_threads()) as pool:
        sum(pool.map(lambda place: file.read_region(place, 0, (TILE, TILE)).width, places))
    show(f"OpenSlide alone reads the {len(places):,} tiles, on every core", alone.seconds)
    with watched() as cost:
        result = diagnose(path, model)
    note = f"{alone.seconds / cost.seconds:.2f} of its rate; {result.headline}"
    show("Diagnosis", cost.seconds, None, cost.gigabytes, note)
    dock.model.use_file(folder / "run")
    report(
        "Run diagnosis, until all is drawn", dock.run.click, lambda: not dock.state.diagnoser.busy
    )
    viewer.close()


if __name__ == "__main__":
    {"accuracy": accuracy, "speed": speed}[sys.argv[1]](Path(sys.argv[2]))
