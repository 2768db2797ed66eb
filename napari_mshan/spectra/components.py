"""Principal components and the minimum noise fraction (Green et al., 1988) of a slide's spectra."""

from typing import Any, Literal, NamedTuple

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.calibration import ALL
from napari_mshan.progress import Progress
from napari_mshan.spectra.measuring import SpectrumReader

Method = Literal["pca", "mnf"]
SAMPLED_PIXELS = 16_000


class Components(NamedTuple):
    pictures: list[np.ndarray]
    loadings: np.ndarray
    """(component, band): the weights, at unit length, and NaN at the excluded bands."""
    explained: np.ndarray
    """Each one's share of the variance; for MNF, after the noise is whitened."""


def components(
    reader: SpectrumReader, method: Method, count: int, progress: Progress
) -> Components:
    """They are fitted on whole rows, since MNF takes the noise from neighbouring pixels."""
    import spectral

    if method not in ("pca", "mnf") or count < 1:
        raise InputError("The method must be pca or mnf, and the count 1 or more")
    rows, count = _rows(reader), min(count, len(reader.kept))
    signal = _statistics(np.vstack(rows))
    if method == "mnf":
        noise = _statistics(np.vstack([np.diff(row, axis=0) for row in rows]) / np.sqrt(2))
        fitted = spectral.mnf(signal, noise).napc
        weights = fitted.eigenvectors.real.T @ noise.sqrt_inv_cov.real
    else:
        fitted = signal.principal_components
        weights = fitted.eigenvectors.T
    weights = weights[:count] / np.linalg.norm(weights[:count], axis=1, keepdims=True)
    weights *= np.where(weights.sum(axis=1, keepdims=True) < 0, -1, 1)
    loadings = np.full((count, reader.display.count), np.nan)
    loadings[:, reader.kept] = weights
    matrix, centre = weights.astype(np.float32), (weights @ signal.mean)[:, None]
    pictures = reader.pictures(
        lambda pixels: matrix @ pixels - centre, reader.linear_scale, progress
    )
    variances = fitted.eigenvalues.real
    return Components(pictures, loadings, variances[:count] / variances.sum())


def _rows(reader: SpectrumReader) -> list[np.ndarray]:
    """Each (x, kept band), evenly over the slide."""
    fields, rows = reader.display.sampled_fields, []
    for field in fields:
        down, _ = field.lattice(max(1, SAMPLED_PIXELS // (len(fields) * field.shape[2])))
        rows += list(
            reader.block(field, down, ALL, reader.linear_scale)[reader.kept].transpose(1, 2, 0)
        )
    return rows


def _statistics(pixels: np.ndarray) -> Any:
    """The ridge keeps constant and noiseless bands from being amplified."""
    from spectral import GaussianStats

    pixels = pixels[np.isfinite(pixels).all(axis=1)]
    if len(pixels) < 2:
        raise InputError("The slide has too few pixels with every band to find components")
    covariance = np.atleast_2d(np.cov(pixels.T))
    covariance += np.eye(len(covariance)) * (1e-7 * np.median(np.diag(covariance)) + 1e-12)
    return GaussianStats(pixels.mean(axis=0, dtype=float), covariance, len(pixels))
