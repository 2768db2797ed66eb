"""Remake the bundled models and `sample_data/`, from fixed seeds.

python -m benchmarks.bundle [ARCH...]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.cohorts import with_splits
from napari_mshan import train
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.phantom.optics import Recipe

ROOT = Path(__file__).parents[1]
# A full slide holds more tissue than all of these, so whatever is rare in it is made common here:
# odd patients, small nests and, above all, blood vessels, whose strong spectra gave false peaks.
RECIPE = Recipe(nuisance=1.5, background=0.17, vessels=250, nest_radius=(5, 16))
TRAINING = Phantom(560, 3, (64, 64), 20_270_102, RECIPE)
EPOCHS = {"mshan": 30, "dsagl": 20}


def main(architectures):
    sample = ROOT / "sample_data/simulated-slide"
    shutil.rmtree(sample, ignore_errors=True)
    Phantom(1, 2, (96, 72), seed=3).write_slide(1, sample)
    with tempfile.TemporaryDirectory() as scratch:
        table = with_splits(TRAINING.write(Path(scratch, "cohort")), 440, 80)
        for arch in architectures:
            run = train(table, Path(scratch, arch), arch=arch, epochs=EPOCHS[arch], device="cpu")
            shutil.copy(run.model, ROOT / f"napari_mshan/models/bundled/{arch}.safetensors")
            print(arch, "AUC on simulated test slides:", run.read_metrics()["figures"]["auc"])


if __name__ == "__main__":
    main(sys.argv[1:] or list(EPOCHS))
