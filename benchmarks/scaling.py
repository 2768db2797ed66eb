"""Training's time and memory on a simulated cohort, and on one ten times as large.

python -m benchmarks.scaling
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.cohorts import with_splits
from benchmarks.measuring import watched
from napari_mshan import train
from napari_mshan.phantom.cohort import Phantom


def measure(table):
    with watched() as cost:
        train(table, table.parent / "run", epochs=10)
    return cost


if __name__ == "__main__":
    for slides in (60, 600):
        with tempfile.TemporaryDirectory() as folder:
            table = Phantom(slides, 4, (64, 64)).write(Path(folder))
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                cost = fresh.submit(
                    measure, with_splits(table, slides * 7 // 10, slides // 10)
                ).result()
        print(f"{slides} slides, 10 epochs: {cost.seconds:.1f} s, {cost.gigabytes:.2f} GB")
