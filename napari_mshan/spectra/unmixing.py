"""Non-negative unmixing of each pixel into a few spectra, and finding those spectra."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg, optimize
from scipy.spatial import KDTree

from napari_mshan.errors import InputError, MissingOption
from napari_mshan.io.read_options import nanometres
from napari_mshan.io.tables import from_text, readings
from napari_mshan.progress import Progress
from napari_mshan.spectra.acquisition import DARKEST
from napari_mshan.spectra.measuring import SpectrumReader

MOST_ENDMEMBERS, BLOCK, SWAPS = 8, 8000, 24
FAINT, PUREST = 0.25, 0.005
"""Pixels weaker than a share of the strong ones have no clear direction; the share that is pure."""

Endmembers = dict[str, np.ndarray]
"""By name, on the reader's bands and its `linear_scale`."""


def abundances(
    reader: SpectrumReader, endmembers: Mapping[str, np.ndarray], progress: Progress
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """A mosaic for each endmember, where 1 is its own spectrum; and the RMS of what is left."""
    _check_count(reader, len(endmembers))
    matrix = np.array(list(endmembers.values()), float)[:, reader.kept]
    if not np.isfinite(matrix).all():
        raise InputError("An endmember has no value at some bands: leave those out")
    if np.linalg.matrix_rank(matrix, rtol=1e-5) < len(matrix):
        raise InputError("One endmember is a mixture of the others, or empty: remove it")
    basis, triangle = np.linalg.qr(matrix.T)
    basis = basis.astype(np.float32)

    def project(pixels: np.ndarray) -> np.ndarray:
        inside = basis.T @ pixels
        pixels -= basis @ inside
        return np.hstack([inside, np.einsum("ybx,ybx->yx", pixels, pixels)[:, None]])

    *inside, outside = reader.pictures(project, reader.linear_scale, progress)
    amounts = [np.full_like(outside, np.nan) for _ in matrix]
    for field in reader.display.slide.fields:
        known = np.isfinite(outside[field.box])
        targets = np.array([picture[field.box][known] for picture in inside], float)
        solved = nonnegative_least_squares(triangle, targets)
        outside[field.box][known] += ((triangle @ solved - targets) ** 2).sum(axis=0)
        for picture, values in zip(amounts, solved, strict=True):
            picture[field.box][known] = values
    return dict(zip(endmembers, amounts, strict=True)), np.sqrt(outside / len(basis))


def nonnegative_least_squares(matrix: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """scipy's `nnls` for every column of `targets`.

    Block principal pivoting (Kim and Park, 2011) settles nearly all of them together: it swaps the
    unknowns that break the optimality conditions between free and zero. scipy solves the rest.
    """
    count, gram = matrix.shape[1], matrix.T @ matrix
    bits = 1 << np.arange(count)
    free = (np.arange(2**count)[:, None] & bits) > 0
    both = free[:, :, None] & free[:, None]
    inverses = np.linalg.inv(np.where(both, gram, np.eye(count))) * both
    solved, products = np.zeros((targets.shape[1], count)), targets.T @ matrix
    tolerance = 1e-9 * np.abs(products).max(initial=0)
    for waiting in np.array_split(np.arange(len(solved)), 1 + len(solved) // BLOCK):
        sets = np.full(len(waiting), 2**count - 1)
        for swap in range(SWAPS):
            own = products[waiting]
            trial = solved[waiting] = np.einsum("pij,pj->pi", inverses[sets], own)
            wrong = ((trial < 0) | (own - trial @ gram > tolerance)) @ bits
            wrong &= -wrong if swap > count else wrong  # one at a time cannot cycle
            waiting, sets = waiting[wrong > 0], (sets ^ wrong)[wrong > 0]
        for column in waiting:
            solved[column] = optimize.nnls(matrix, targets[:, column])[0]
    return solved.T


def find_endmembers(reader: SpectrumReader, count: int) -> Endmembers:
    """The most extreme directions among the pixels, by successive projection (Araújo et al., 2001).

    Each is the mean of the pixels around it, so that no single noisy one is taken.
    """
    _check_count(reader, count)
    sample = reader.sample(reader.linear_scale)
    pixels = sample[reader.kept][:, np.isfinite(sample[reader.kept]).all(axis=0)].astype(float)
    totals = pixels.sum(axis=0)
    pixels = pixels[:, totals > max(0, FAINT * np.quantile(totals, 0.9))] if totals.size else pixels
    if pixels.shape[1] < 4 * count:
        raise InputError("The slide has too little tissue to find endmembers in")
    directions = np.linalg.eigh(pixels @ pixels.T)[1][:, -count:]
    places = directions.T @ pixels / pixels.sum(axis=0)
    nearest = KDTree(places.T).query(places.T, 2 + int(PUREST * places.shape[1]))[1]
    corners = linalg.qr(places[:, nearest].mean(axis=2), mode="r", pivoting=True)[1][:count]
    spectra = np.full((count, reader.display.count), np.nan)
    spectra[:, reader.kept] = pixels[:, nearest[corners]].mean(axis=2).T
    order = np.argsort(np.nansum(spectra * reader.axis, axis=1) / np.nansum(spectra, axis=1))
    return {f"Endmember {number}": spectrum for number, spectrum in enumerate(spectra[order], 1)}


def read_endmembers(path: Path, reader: SpectrumReader, scale: str | None = None) -> Endmembers:
    """A table with wavelengths in its first column, and a spectrum in each of the others.

    A heading that ends in '(absorbance)' or '(transmittance)' states its `scale`.
    """
    header, (positions, *columns) = _read_spectra(path)
    axis, endmembers = reader.axis[reader.kept], {}
    positions = positions if reader.display.wavelengths is None else nanometres(positions, path)
    for heading, column in zip(map(from_text, header[1:]), columns, strict=True):
        name, stated = re.fullmatch(r"(?si)(.*?)\s*(?:\(([a-z ]+)\))?", heading.strip()).groups()  # type: ignore[union-attr]
        stated = stated and stated.lower()
        if stated in ("sd", "pixels", "attention", "difference"):
            continue
        if stated not in ("absorbance", "transmittance", "stored values"):
            name, stated = heading.strip(), scale
        order = [index for index in np.argsort(positions) if np.isfinite(column[index])]
        if not order or positions[order[0]] > axis[0] + 1 or positions[order[-1]] < axis[-1] - 1:
            raise InputError(
                f"{path}: {name} does not cover {axis[0]:g} to {axis[-1]:g}; leave out the bands "
                "that it lacks"
            )
        values = np.interp(reader.axis, positions[order], column[order])
        endmembers[name + "'" * (name in endmembers)] = _on_linear_scale(
            path, reader, values, stated
        )
    return endmembers


def _read_spectra(path: Path) -> tuple[list[str], np.ndarray]:
    """The headings and their columns, the wavelengths first. Titles above them are skipped."""
    cells, numbers = max(
        map(_numbers, readings(path).values()), key=lambda pair: pair[1].count().sum()
    )
    worded = (cells.notna() & numbers.isna()).to_numpy()
    top = max(np.flatnonzero(worded[:, :1]), default=len(cells))
    if cells.shape[1] < 2 or top >= len(cells) - 1:
        raise InputError(
            f"{path}: a table of spectra has a row of headings, then wavelengths in its first "
            "column and numbers in the others"
        )
    if len(words := cells.to_numpy()[top + 1 :][worded[top + 1 :]]):
        raise InputError(f"{path}: {words[0]!r} is not a number")
    header = cells.iloc[top].fillna("").tolist()
    order = np.argsort([not name.lower().startswith("wavelength") for name in header], stable=True)
    return [header[index] for index in order], numbers.to_numpy(float)[top + 1 :].T[order]


def _numbers(rows: list[list[str]]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cells without empty rows and columns, as text and as numbers."""
    cells = pd.DataFrame(
        [dict(enumerate(cell.strip() or None for cell in row)) for row in rows], dtype=object
    )
    cells = cells.dropna(how="all").dropna(how="all", axis=1)
    return cells, cells.map(lambda cell: pd.to_numeric(str(cell).replace(",", "."), "coerce"))


def _on_linear_scale(
    path: Path, reader: SpectrumReader, values: np.ndarray, scale: str | None
) -> np.ndarray:
    if not reader.linear_scale:
        if scale in ("absorbance", "transmittance"):
            raise InputError(f"{path}: its spectra are {scale}, and the slide holds raw counts")
        return values
    if scale not in ("absorbance", "transmittance"):
        raise MissingOption(f"{path}: say whether its spectra are absorbance or transmittance")
    return values if scale == "absorbance" else -np.log(np.maximum(values, DARKEST))


def _check_count(reader: SpectrumReader, count: int) -> None:
    if not 1 <= count <= (most := min(MOST_ENDMEMBERS, len(reader.kept))):
        raise InputError(f"Unmixing takes 1 to {most} endmembers, not {count}")
