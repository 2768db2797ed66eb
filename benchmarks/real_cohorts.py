"""Cohorts whose slide labels are real, from the folder MSHAN_REAL_DATA. None has splits."""

import csv
import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.make_cohort import DATA, bladder_cube

STAINED_NANOMETRES = np.arange(390.0, 771, 10)
CHANNELS = ((600, 660), (520, 570), (440, 490))


def write_envi(stem: Path, cube: np.ndarray, wavelengths: np.ndarray) -> str:
    """Write (y, x, band) integers, where 10,000 stands for 1. Return the header's name."""
    lines, samples, bands = cube.shape
    cube.astype("<u2").transpose(0, 2, 1).tofile(stem.with_suffix(".raw"))
    stem.with_suffix(".hdr").write_text(
        f"ENVI\nsamples = {samples}\nlines = {lines}\nbands = {bands}\ndata type = 12\n"
        "interleave = bil\nbyte order = 0\nwavelength units = nm\n"
        f"wavelength = {{{', '.join(f'{nm:.2f}' for nm in wavelengths)}}}\n"
        "reflectance scale factor = 10000\n"
    )
    return stem.with_suffix(".hdr").name


def write_table(out: Path, rows: list[tuple[str, str]]) -> None:
    """Each (slide, label) counts as a patient of its own, since the sources name none."""
    with (out / "cohort.csv").open("w", newline="") as file:
        lines = [(slide, f"P{index:03}", label) for index, (slide, label) in enumerate(rows)]
        csv.writer(file).writerows([("slide", "patient", "label"), *lines])


def pictures(archive: Path) -> Iterator[tuple[Path, Image.Image]]:
    with zipfile.ZipFile(archive) as images:
        for name in sorted(images.namelist()):
            yield Path(name), Image.open(images.open(name)).convert("RGB")


@cache
def stain_spectra() -> np.ndarray:
    """(colour, band): how the real bladder cube's absorbance follows from that of its colours."""
    absorbance = -np.log(bladder_cube()[::4, ::4, 1:40].reshape(-1, 39).clip(100) / 1e4)
    colours = [
        absorbance[:, (low <= STAINED_NANOMETRES) & (high >= STAINED_NANOMETRES)].mean(axis=1)
        for low, high in CHANNELS
    ]
    return np.linalg.lstsq(np.stack(colours, axis=1), absorbance)[0]


def as_cube(picture: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """Real morphology under simulated spectra, with a lamp of its own and sensor noise."""
    absorbance = -np.log(np.asarray(picture).clip(3) / 255) @ stain_spectra()
    lamp = 1 + rng.normal(0, 0.02) + rng.normal(0, 0.02) * (STAINED_NANOMETRES - 600) / 300
    noisy = np.exp(-absorbance) * lamp + rng.normal(0, 0.005, absorbance.shape)
    return (noisy.clip(0, 3) * 1e4).round()


def wheat(out: Path) -> None:
    data = np.load(DATA / "wheat.npz")
    cubes, wavelengths = 4 * data["steps"].cumsum(axis=3, dtype=np.int16), 450 + 4 * np.arange(125)
    names = [write_envi(out / f"plot{i:03}", cube, wavelengths) for i, cube in enumerate(cubes)]
    write_table(out, list(zip(names, data["label"], strict=True)))


def breast(out: Path, seed: int, cubes: bool = False) -> None:
    rng, rows = np.random.default_rng(seed), []
    for index, (name, picture) in enumerate(pictures(DATA / "ucsb_breast.zip")):
        stem = out / f"core{index:02}"
        if cubes:
            slide = write_envi(stem, as_cube(picture, rng), STAINED_NANOMETRES)
        else:
            picture.save(stem.with_suffix(".png"), compress_level=1)
            slide = stem.with_suffix(".png").name
        rows.append((slide, "malignant" if "malignant" in name.stem else "benign"))
    write_table(out, rows)
