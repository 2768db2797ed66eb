"""Remake the bundled models and `sample_data/`, from fixed seeds.

python -m benchmarks.bundle [ARCH...]
"""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.cohorts import with_splits
from napari_mshan import train
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.phantom.imaging import TissueModel

ROOT = Path(__file__).parents[1]
# A full slide holds more tissue than all of these, so whatever is rare in it is made common here:
# wide variation, small nests and, above all, blood vessels, whose strong spectra gave false peaks.
RECIPE = TissueModel(nuisance=1.5, vessels=250, nest_radius=(5, 16))
# Under a wider background MS-HAN learns a nest's rim, and its map leaves the inside dark.
RECIPES = {"mshan": RECIPE, "dsagl": replace(RECIPE, background=0.22)}
EPOCHS = {"mshan": 30, "dsagl": 20}


def main(architectures):
    sample = ROOT / "sample_data/simulated-slide"
    shutil.rmtree(sample, ignore_errors=True)
    Phantom(1, 2, (96, 72), seed=3).write_slide(1, sample)
    for arch in architectures:
        with tempfile.TemporaryDirectory() as scratch:
            table = Phantom(560, 3, (64, 64), 20_270_102, RECIPES[arch]).write(Path(scratch))
            options = {"arch": arch, "epochs": EPOCHS[arch], "encoder": "spectral", "device": "cpu"}
            run = train(with_splits(table, 440, 80), Path(scratch, "run"), **options)
            shutil.copy(run.model, ROOT / f"napari_mshan/models/bundled/{arch}.safetensors")
            print(arch, "AUC on simulated test slides:", run.read_metrics()["figures"]["auc"])


if __name__ == "__main__":
    main(sys.argv[1:] or list(EPOCHS))
