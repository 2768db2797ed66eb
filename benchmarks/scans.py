"""DSAGL on slides that are assembled: real H&E tiles laid out on glass as pyramidal TIFF files.

MSHAN_REAL_DATA=... xvfb-run python -m benchmarks.scans FOLDER      prints the speeds
"""

import csv
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openslide
import torch

from benchmarks.make_cohort import paired_bags
from benchmarks.measuring import show, watched
from napari_mshan import diagnose, load_model, open_slide, train
from tests.scans import TILE, assembled, write_scan


def bags(seed):
    return paired_bags("colorectal_tiles.zip", "tumour", 12, 0.25, np.random.default_rng(seed))


def write_scans(folder, seed):
    """Each tile is on one slide. The test slides' come from the archive's own test part."""
    rng, slides = np.random.default_rng(seed), [("slide", "patient", "label", "split")]
    tiles = [("slide", "field", "positive")]
    for index, bag in enumerate(bags(seed)):
        name = f"{index}.tif"
        places = [divmod(place, 6) for place in rng.permutation(30)[:12].tolist()]
        write_scan(folder / name, assembled(bag.fields, places, (5, 6)))
        slides.append((name, index, "tumour" if any(bag.positive) else "normal", bag.split))
        for (row, column), positive in zip(places, bag.positive, strict=True):
            tiles.append((name, f"y{row * TILE} x{column * TILE}", int(positive)))
    for name, rows in (("cohort.csv", slides), ("fields.csv", tiles)):
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)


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

    if not (folder / "run").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_scans(folder, 1)
        train(folder, folder / "run", arch="dsagl")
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
    speed(Path(sys.argv[1]))
