"""Simulated cohorts with masks, and a decoy that comes with the tumour in training."""

import csv

import numpy as np
from PIL import Image
from scipy import ndimage

from napari_mshan.phantom.cohort import LABELS, Phantom
from napari_mshan.phantom.imaging import WAVELENGTHS, TissueModel


def peak(nm, width):
    return np.exp(-0.5 * ((WAVELENGTHS - nm) / width) ** 2)[:, None]


def spots(nest, rng):
    """Discs with an absorption peak four times the tumour's."""
    y, x = np.indices(nest.shape)
    disc = np.hypot(y - rng.uniform(0, len(nest)), x - rng.uniform(0, nest.shape[1])) < 11
    return 0.1 * peak(540, 16) * (disc & ~ndimage.binary_dilation(nest, iterations=2))[:, None]


def tint(nest, rng):
    """Another peak, in all the tissue around the nests."""
    return 0.04 * peak(700, 25) * ~nest[:, None]


def grain(nest, rng):
    """A speckle around the nests."""
    speckle = ndimage.gaussian_filter(rng.standard_normal(nest.shape), 1) * ~nest
    return 0.25 * peak(500, 150) * speckle[:, None]


DECOYS = {decoy.__name__: decoy for decoy in (spots, tint, grain)}


def save_masks(folder, nests):
    folder.mkdir(parents=True)
    for number, nest in enumerate(nests, 1):
        Image.fromarray(np.uint8(255) * nest).save(folder / f"field{number:02}.png")


def write_decoy_cohort(folder, decoy, seed, *, outlined=True, train=16, test=40, fields=4):
    phantom = Phantom(train + test, fields, (64, 64), seed, TissueModel(nest_radius=(7, 14)))
    rng, rows = np.random.default_rng(seed), [("slide", "patient", "label", "split", "annotations")]
    for index in range(phantom.slides):
        name, tested = f"slide{index:03}", index >= train
        nests = phantom.write_slide(index, folder / name)
        for number, nest in enumerate(nests if index % 2 or tested else [], 1):
            stored = np.memmap(folder / name / f"field{number:02}.raw", "<u2", shape=(64, 128, 64))
            stored[:] = stored * np.exp(-DECOYS[decoy](nest, rng))
        save_masks(folder / "masks" / name, nests)
        masks = f"masks/{name}" * (outlined or tested)
        rows.append((name, f"P{index // 2}", LABELS[index % 2], ("train", "test")[tested], masks))
    with (folder / "cohort.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "cohort.csv"
