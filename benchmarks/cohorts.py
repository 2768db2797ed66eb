"""The simulated cohorts that accuracy is measured on.

The `blobs` cohorts come from a second, unrelated simulator, so that the defaults are not tuned
to the phantom's way of drawing tissue.
"""

import csv
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage
from spectral import envi

from napari_mshan.phantom.cohort import Phantom
from napari_mshan.phantom.imaging import TissueModel

BLOB_NM = np.linspace(400, 1000, 60)


def with_splits(table: Path, train: int, val: int) -> Path:
    header, *rows = csv.reader(table.read_text().splitlines())
    splits = ["train"] * train + ["val"] * val + ["test"] * (len(rows) - train - val)
    with table.open("w", newline="") as file:
        csv.writer(file).writerows(
            [[*header, "split"], *([*row, split] for row, split in zip(rows, splits, strict=True))]
        )
    return table


def phantom(tissue_model: TissueModel, out: Path, seed: int) -> Path:
    return with_splits(Phantom(220, 4, (64, 64), seed, tissue_model).write(out), 100, 20)


def blobs(
    out: Path,
    seed: int,
    *,
    height: float = 0,
    radius: int = 6,
    grain: float = 3,
    fine_fields: int = 6,
) -> Path:
    """Slides of six 48×48 fields, each a smooth random mix of five absorbers.

    A tumour slide has one disc with an extra peak of this `height`, or `fine_fields` fields whose
    blobs measure `grain` pixels in place of 3.
    """
    rng = np.random.default_rng(seed)

    def peak(centre: float, width: float) -> np.ndarray:
        return np.exp(-0.5 * ((BLOB_NM - centre) / width) ** 2)

    absorbers = np.stack([peak(rng.uniform(400, 1000), rng.uniform(30, 150)) for _ in range(5)])
    signature = height * peak(rng.uniform(500, 900), 18)
    rows = [("slide", "patient", "label")]
    for index in range(220):
        tumour, folder = index % 2, out / f"slide{index:03}"
        folder.mkdir(parents=True)
        means = 0.2 * np.exp(0.25 * rng.standard_normal(5))
        lamp = np.polyval(rng.normal(0, 0.02, 2), np.linspace(-1, 1, len(BLOB_NM)))
        for number, rank in enumerate(rng.permutation(6)):
            sigma = grain if tumour and rank < fine_fields else 3
            mix = ndimage.gaussian_filter(
                rng.standard_normal((48, 48, 5)), (sigma, sigma, 0), mode="wrap"
            )
            absorbance = (means * (1 + 0.3 * mix / mix.std((0, 1)))) @ absorbers + lamp
            if tumour and rank == 0:
                y, x = np.ogrid[:48, :48]
                absorbance[np.hypot(y - rng.uniform(3, 45), x - rng.uniform(3, 45)) < radius] += (
                    signature
                )
            counts = 3000 * (np.exp(-absorbance) + rng.normal(0, 0.01, absorbance.shape))
            envi.save_image(
                str(folder / f"field{number}.hdr"),
                counts.clip(0).astype(np.uint16),
                metadata={"wavelength": BLOB_NM.tolist(), "description": "Simulated tissue"},
            )
        rows.append((folder.name, f"P{index:03}", ("normal", "tumour")[tumour]))
    with (out / "cohort.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return with_splits(out / "cohort.csv", 100, 20)


COHORTS: dict[str, Callable[[Path, int], Path]] = {
    "edge": partial(phantom, TissueModel(one_nest_at_edge=True, nest_radius=(6, 9))),
    "faint": partial(phantom, TissueModel(signature=0.012, nuisance=2)),
    "texture": partial(phantom, TissueModel(signature=0, tumour_grain=0.75)),
    "blobs-nest": partial(blobs, height=0.04),
    "blobs-faint": partial(blobs, height=0.012, radius=10),
    "blobs-texture": partial(blobs, grain=2.2),
    "blobs-one-fine-field": partial(blobs, grain=1.5, fine_fields=1),
}
