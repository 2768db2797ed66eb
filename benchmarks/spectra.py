"""How long each view of the Spectra dock takes to compute, on one simulated 696x520x128 field.

python -m benchmarks.spectra
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measuring import best_of, show
from napari_mshan import open_slide
from napari_mshan.phantom.cohort import Phantom
from napari_mshan.progress import silent
from napari_mshan.spectra.components import components
from napari_mshan.spectra.display import Display
from napari_mshan.spectra.measuring import SpectrumReader
from napari_mshan.spectra.unmixing import abundances, find_endmembers


def main():
    with tempfile.TemporaryDirectory() as folder:
        Phantom(1, 1, seed=79).write(Path(folder))
        slide = open_slide(Path(folder, "slide000"))
        reader, whole = SpectrumReader(Display(slide)), np.ones(slide.fields[0].shape[1:], bool)
        show("The spectrum of the whole field", best_of(lambda: reader.over(whole, "absorbance")))
        for method in ("pca", "mnf"):
            show(method.upper(), best_of(lambda m=method: components(reader, m, 3, silent)))
        for count in (2, 4, 8):
            show(
                f"Finding {count} endmembers, and unmixing",
                best_of(lambda n=count: abundances(reader, find_endmembers(reader, n), silent)),
            )


if __name__ == "__main__":
    main()
