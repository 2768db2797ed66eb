"""Whether band attention and evidence find a simulated signature planted at known bands and places.

MSHAN_REAL_DATA=... python -m benchmarks.explanations ARCH [CASE...] [--seed N]
"""

import argparse
import csv
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from spectral import envi

from benchmarks.cohorts import with_splits
from benchmarks.make_cohort import bladder_cube
from napari_mshan import diagnose, load_model, train
from napari_mshan.models.network import Network
from napari_mshan.phantom.cohort import LABELS, Phantom
from napari_mshan.phantom.imaging import TissueModel

TRAIN, VAL, SLIDES = 80, 16, 126


def phantom(tissue_model, out, seed):
    Phantom(SLIDES, 3, (64, 64), seed, tissue_model).write(out)
    return tissue_model.signature_shape > 0.5


def bladder(centre, height, out, seed):
    """Discs with one extra peak, in 48-pixel tiles of the real cube. The splits share no pixel."""
    rng, cube, nm = np.random.default_rng(seed), bladder_cube(), np.arange(380, 790, 10)
    shape = np.exp(-0.5 * ((nm - centre) / 14) ** 2)
    header = {"wavelength": nm.tolist(), "reflectance scale factor": 10000}
    (out / "truth").mkdir(parents=True)
    for index in range(SLIDES):
        rows = (0, 300) if index < TRAIN else (300, 410) if index < TRAIN + VAL else (410, 676)
        nests, folder = np.zeros((3, 48, 48), bool), out / f"slide{index:03}"
        folder.mkdir()
        offsets = np.indices((48, 48)) - rng.uniform(8, 40, (2, 1, 1))
        nests[rng.integers(3)] = (np.hypot(*offsets) < 9) & bool(index % 2)
        for number, nest in enumerate(nests):
            top, left = rng.integers(rows[0], rows[1] - 48), rng.integers(844 - 48)
            tile = cube[top : top + 48, left : left + 48] * np.exp(
                -height * nest[..., None] * shape
            )
            envi.save_image(
                str(folder / f"field{number}.hdr"), tile.astype(np.int16), metadata=header
            )
        np.savez(out / f"truth/{folder.name}.npz", nests=nests)
    with (out / "cohort.csv").open("w", newline="") as file:
        rows = [(f"slide{i:03}", i, LABELS[i % 2]) for i in range(SLIDES)]
        csv.writer(file).writerows([("slide", "patient", "label"), *rows])
    return shape > 0.5


CASES = {
    "phantom": partial(phantom, TissueModel()),
    "phantom-moved-weak": partial(
        phantom, TissueModel(signature=0.012, signature_nm=(500, 880), nuisance=2)
    ),
    "bladder": partial(bladder, 660, 0.06),
    "bladder-moved-weak": partial(bladder, 470, 0.03),
}


def scores(model, folder, planted, count):
    """Band AUC and pixel AUC, each the mean over tumour test slides."""
    aucs = []
    for index in range(SLIDES - 1, TRAIN + VAL, -2)[:count]:
        result = diagnose(folder / f"slide{index:03}", model)
        nests = np.load(folder / f"truth/slide{index:03}.npz")["nests"]
        holding = nests.any(axis=(1, 2))
        pixels = roc_auc_score(
            nests[holding].ravel(), np.array(result.evidence_maps)[holding].ravel()
        )
        aucs.append((roc_auc_score(planted, result.band_attention), pixels))
    return np.mean(aucs, axis=0)


def untrained(model, seed):
    torch.manual_seed(seed)
    network = Network.spectral(model.card.settings, model.basis.projection.shape[1], 2)
    return replace(model, network=network.eval())


def main(arch, cases, seed):
    for name in cases or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "cohort")
            planted = CASES[name](folder, seed)
            model = load_model(
                train(
                    with_splits(folder / "cohort.csv", TRAIN, VAL),
                    folder / "run",
                    arch=arch,
                    epochs=24,
                )
            )
            trained = scores(model, folder, planted, None)
            random = np.mean(
                [scores(untrained(model, seed), folder, planted, 3) for seed in range(20)], axis=0
            )
        print(
            f"{arch}, {name}: bands {trained[0]:.3f}, pixels {trained[1]:.3f}; random weights "
            f"{random[0]:.2f}, {random[1]:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("arch")
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--seed", type=int, default=52)
    main(**vars(parser.parse_args()))
