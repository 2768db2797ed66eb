"""Fitting the basis and the domain on the training slides."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from napari_mshan.io.slide import Slide
from napari_mshan.models.model import Model
from napari_mshan.models.parts import bundles_of, spread_bundles
from napari_mshan.models.projector import Projector
from napari_mshan.progress import Progress, counted
from napari_mshan.settings import Settings
from napari_mshan.spectra.basis import Basis, PixelStatistics, lamp_shapes
from napari_mshan.spectra.domain import Domain
from napari_mshan.spectra.optics import Optics

SEARCH_PIXELS = 300_000_000
"""The search for rare signatures reads about this many pixels: 40 full slides."""
SEARCH_CELL = 4


def fit_spectra(
    slides: Sequence[Slide],
    optics: Optics,
    settings: Settings,
    parent: Model | None,
    device: torch.device,
    progress: Progress,
) -> tuple[Basis, Domain]:
    """Statistics come from a few rows of some fields; only the search reads whole slides."""
    reader = Projector(optics, settings).to(device)
    samples = (
        reader.spectra(bundle)
        for slide in counted(slides, "Sampling spectra", progress)
        for bundle in spread_bundles(slide, reader)
    )
    statistics = PixelStatistics(samples, settings.drift * lamp_shapes(optics.bands.axis))
    domain = Domain(statistics.mean, statistics.whitening)
    if not settings.basis:
        return statistics.standardised(), domain
    pixels = sum(f.shape[1] * f.shape[2] for slide in slides for f in slide.fields)
    order = np.random.default_rng(settings.seed).permutation(len(slides))
    searched = [slides[i] for i in order[: max(1, len(slides) * SEARCH_PIXELS // pixels)]]
    grids = (
        (
            grid
            for own in bundles_of(slide.fields, reader)
            for grid in reader.coarse(own, SEARCH_CELL)
        )
        for slide in counted(searched, "Searching for rare spectra", progress)
    )
    basis = statistics.reduced(grids, settings.components)
    if parent and parent.network.stem:
        inherited = _inherited_channels(
            parent, parent.network.stem.matrix.detach().numpy(), optics, domain
        )
        basis = replace(basis, projection=np.hstack([basis.projection, inherited]))
    return basis, domain


def _inherited_channels(
    parent: Model, stem: np.ndarray, optics: Optics, domain: Domain
) -> np.ndarray:
    """(band, channel): what the parent's stem computed, as functions of the new bands."""
    old, new = parent.card.optics.bands.axis, optics.bands.axis
    to_old = np.stack([np.interp(old, new, unit) for unit in np.eye(len(new))])
    channels = to_old @ parent.basis.projection @ stem.T
    # Where the new camera lacks bands, nuisance no longer cancels; hold each channel's spread.
    spread = np.linalg.norm(np.linalg.solve(domain.whitening, channels), axis=0)
    return channels * np.minimum(1, 2 * np.linalg.norm(stem, axis=1) / (spread + 1e-12))
