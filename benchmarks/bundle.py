"""Remake the bundled models and `sample_data/`, from fixed seeds.

python -m benchmarks.bundle [ARCH...]
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.cohorts import with_splits
from napari_mshan import train
from napari_mshan.io.tables import read_table, write_table
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.phantom.imaging import TissueModel
from tests.outlined import save_masks

ROOT = Path(__file__).parents[1]
# A full slide holds more tissue than all of these, so whatever is rare in it is made common here:
# wide variation, small nests and, above all, blood vessels, whose strong spectra gave false peaks.
RECIPE = TissueModel(nuisance=1.5, vessels=250, nest_radius=(5, 16))
RECIPES = {"mshan": RECIPE, "dsagl": replace(RECIPE, background=0.22)}
FULL_SLIDES = 5
EPOCHS = {"mshan": 30, "dsagl": 20}


def with_masks(folder, rows):
    """From slide labels alone a model learns a nest's rim, and its map leaves the inside dark."""
    for row in rows:
        nests = np.load(folder / f"truth/{row['slide']}.npz")["nests"]
        save_masks(folder / "masks" / row["slide"], nests)
    return [row | {"annotations": f"masks/{row['slide']}"} for row in rows]


def full_slides(folder):
    """Normal ones for validation, without which a full slide would need far stronger evidence."""
    for number in range(FULL_SLIDES):
        Phantom(seed=20_270_103).write_slide(2 * number, slide := folder / f"full{number}")
        yield {"slide": str(slide), "patient": slide.name, "label": "normal", "split": "val"}


def main(architectures):
    sample = ROOT / "sample_data/simulated-slide"
    shutil.rmtree(sample, ignore_errors=True)
    Phantom(1, 2, (96, 72), seed=3).write_slide(1, sample)
    with tempfile.TemporaryDirectory() as scratch:
        full = list(full_slides(Path(scratch)))
        for arch in architectures:
            folder = Path(scratch, arch)
            table = Phantom(560, 3, (64, 64), 20_270_102, RECIPES[arch]).write(folder)
            rows = read_table(with_splits(table, 440, 80))
            rows = [*with_masks(folder, rows), *full]
            write_table(
                table, list(rows[0]), [[row.get(key, "") for key in rows[0]] for row in rows]
            )
            options = {"arch": arch, "epochs": EPOCHS[arch], "encoder": "spectral", "device": "cpu"}
            run = train(table, folder / "run", **options)
            shutil.copy(run.model, ROOT / f"napari_mshan/models/bundled/{arch}.safetensors")
            print(arch, "AUC on simulated test slides:", run.read_metrics()["figures"]["auc"])


if __name__ == "__main__":
    main(sys.argv[1:] or list(EPOCHS))
