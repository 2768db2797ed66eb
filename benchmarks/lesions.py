"""How well hotspots measure lesions, at the default threshold.

python -m benchmarks.lesions nests [--seed N]
MSHAN_REAL_DATA=... python -m benchmarks.lesions bladder|scans FOLDER [--seed N]

FOLDER keeps the cohort and its model for the next run.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import shapely
from imageio.v3 import imread
from scipy import ndimage
from skimage.measure import regionprops

from benchmarks.make_cohort import DATA, UROTHELIUM
from benchmarks.real import COHORTS, write_cohort
from benchmarks.scans import bags
from napari_mshan import diagnose, train
from napari_mshan.diagnosis.lesions import Lesions
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.phantom.imaging import TissueModel
from napari_mshan.runs import BUNDLED, Run
from napari_mshan.spectra.display import mosaic
from tests.scans import TILE, assembled, write_scan


def errors(result, truth):
    """For each true lesion: the relative errors in area and diameter, its pieces and its holes."""
    spots, size = result.hotspots(), result.slide.pixel_size or 1
    for lesion in regionprops(ndimage.label(truth, np.ones((3, 3)))[0]):
        points = (lesion.coords[:: 1 + lesion.num_pixels // 5000] + 0.5).T[::-1]
        on = [spot for spot in spots if shapely.contains_xy(spot.polygon, *points).any()]
        yield (
            sum(spot.area for spot in on) / (lesion.area * size**2) - 1,
            max((spot.diameter for spot in on), default=0) / (lesion.feret_diameter_max * size) - 1,
            len(on),
            sum(len(spot.outline) - 1 for spot in on),
        )


def report(name, rows):
    area, diameter, pieces, holes = np.transpose(rows)
    print(
        f"{name}: {len(rows)} lesions. Error in area: median {np.median(abs(area)):.0%}, 90th "
        f"percentile {np.quantile(abs(area), 0.9):.0%}, signed median {np.median(area):+.0%}. "
        f"In diameter: {np.median(abs(diameter)):.0%}. Missed {sum(pieces == 0)}, in pieces "
        f"{sum(pieces > 1)}, with holes {sum(holes > 0)}."
    )


def nests(_, seed):
    phantom = Phantom(60, 4, (320, 320), seed, TissueModel(nest_radius=(8, 80)))
    rows = {name: [] for name in BUNDLED}
    for index in range(1, phantom.slides, 2):
        with tempfile.TemporaryDirectory() as scratch:
            truth = phantom.write_slide(index, Path(scratch))
            for name in BUNDLED:
                result = diagnose(scratch, name)
                rows[name] += errors(result, mosaic(result.slide, truth) > 0)
    for name in BUNDLED:
        report(f"{name}, on simulated nests", rows[name])


def trained(name, folder, seed):
    if not Run(folder / "run").model.exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_cohort(name, folder, seed)
        train(folder, folder / "run", seed=seed, split_seed=seed, **COHORTS[name])
    return folder / "run"


def bladder(folder, seed):
    """Against the model-labelled urothelium, in the rows of the test slides."""
    result = diagnose(DATA / "bladder/bladder.hdr", trained("bladder", folder, seed))
    regions, outlined = imread(DATA / "bladder/regions.png")[410:], Lesions.of(result).mask()[410:]
    truth, outlined = regions[regions > 0] == UROTHELIUM, outlined[regions > 0]
    dice = 2 * (truth & outlined).sum() / (truth.sum() + outlined.sum())
    print(f"bladder: error in area {outlined.sum() / truth.sum() - 1:+.0%}, Dice {dice:.2f}")


def scans(folder, seed):
    """One patch of adjoining tumour tiles among normal ones, all from the source's test tiles."""
    run, rng, rows = trained("scans", folder, seed), np.random.default_rng(seed), []
    held_out = [bag for bag in bags(seed) if bag.split == "test"]
    tiles = [pair for bag in held_out for pair in zip(bag.positive, bag.fields, strict=True)]
    piles = [[tile for positive, tile in tiles if positive == kind] for kind in (False, True)]
    for number in range(12):
        patch = np.zeros((6, 6), bool)
        patch[1 : rng.integers(2, 6), 1 : rng.integers(2, 6)] = True
        chosen = [piles[kind][rng.integers(len(piles[kind]))] for kind in patch.ravel().tolist()]
        picture = assembled(chosen, list(np.ndindex(6, 6)), (7, 7))
        result = diagnose(write_scan(folder / f"patch{number}.tif", picture), run)
        rows += errors(result, patch.repeat(TILE, 0).repeat(TILE, 1))
    report("assembled scans", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("test", choices=["nests", "bladder", "scans"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--seed", type=int, default=2060)
    args = parser.parse_args()
    globals()[args.test](args.folder, args.seed)
