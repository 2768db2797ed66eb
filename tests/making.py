"""Files for tests, written without the code under test."""

import csv
import subprocess
import sys

import numpy as np
from pypdf import PdfReader
from typer.testing import CliRunner

from napari_mshan import open_slide
from napari_mshan.cli.app import app

SPLIT = ("slide", "patient", "label", "split")
TYPES = {"u1": 1, "i2": 2, "f4": 4, "f8": 5, "u2": 12}
AXES = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}


def write_cube(stem, values, wavelengths=None, *, interleave="bil", suffix=".raw", **keys):
    """`values` is (band, y, x). Underscores in `keys` stand for spaces."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    values.transpose(AXES[interleave]).tofile(stem.with_name(stem.name + suffix))
    keys = dict(zip(("bands", "lines", "samples"), values.shape, strict=True)) | {
        "data type": TYPES[values.dtype.str[1:]],
        "byte order": int(values.dtype.str[0] == ">"),
        "interleave": interleave,
        **keys,
    }
    if wavelengths is not None:
        keys["wavelength"] = "{" + ", ".join(map(str, wavelengths)) + "}"
    header = stem.with_name(stem.name + ".hdr")
    header.write_text("ENVI\n" + "".join(f"{k.replace('_', ' ')} = {v}\n" for k, v in keys.items()))
    return header


def rewrite(source, folder, values=lambda v: v, wavelengths=lambda nm: nm, **keys):
    """A copy of a phantom slide, changed. A key set to None is dropped."""
    keys = {k: v for k, v in ({"reflectance_scale_factor": 10000} | keys).items() if v is not None}
    for field in open_slide(source).fields:
        write_cube(
            folder / field.name,
            values(np.array(field.data)),
            wavelengths(field.wavelengths),
            **keys,
        )
    return folder


def write_rows(path, rows, header=("slide", "patient", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def rows_of(table):
    """A phantom table's rows, with absolute paths."""
    _, *rows = csv.reader(table.read_text().splitlines())
    return [[str(table.parent / slide), *rest] for slide, *rest in rows]


def pdf_text(path):
    return " ".join(" ".join(page.extract_text() for page in PdfReader(path).pages).split())


def invoke(*arguments):
    """The command, in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def mshan_command(*arguments):
    return [sys.executable, "-m", "napari_mshan", *map(str, arguments)]


def mshan(*arguments, **options):
    return subprocess.run(
        mshan_command(*arguments), capture_output=True, text=True, timeout=300, **options
    )
