"""Teaching: accuracy from ten random pixels a class, and the time to classify.

MSHAN_REAL_DATA=... python -m benchmarks.teach accuracy [--seed N]
xvfb-run python -m benchmarks.teach speed FOLDER
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from imageio.v3 import imread

from benchmarks.make_cohort import DATA
from napari_mshan import open_slide, teach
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
    write_cube(
        scratch / "pines",
        pines["cube"].transpose(2, 0, 1),
        pines["wavelengths"],
    )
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("job", choices=["accuracy", "speed"])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--seed", type=int, default=2040)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        accuracy(Path(temporary), arguments.seed)
