"""Fitting the basis and the domain on the training slides."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from napari_mshan.io.slide import Slide
from napari_mshan.models.chunks import field_batches, sampled_batches
from napari_mshan.models.model import Model
from napari_mshan.models.preprocessor import Preprocessor
from napari_mshan.progress import Progress, with_progress
from napari_mshan.settings.resolution import Settings
from napari_mshan.spectra.acquisition import Acquisition
from napari_mshan.spectra.basis import Basis, PixelStatistics, lamp_shapes
from napari_mshan.spectra.domain import Domain

SEARCH_PIXELS = 300_000_000
"""The search for rare signatures reads about this many pixels: 40 full slides."""
SEARCH_CELL = 4


def fit_spectra(
    slides: Sequence[Slide],
    acquisition: Acquisition,
    settings: Settings,
    parent: Model | None,
    device: torch.device,
    progress: Progress,
    *,
    search: bool,
) -> tuple[Basis, Domain]:
    """Statistics come from a few rows of some fields; only the `search` reads whole slides."""
    reader = Preprocessor(acquisition, settings.preprocessing).to(device)
    samples = (
        reader.spectra(field_batch)
        for slide in with_progress(slides, "Sampling spectra", progress)
        for field_batch in sampled_batches(slide, reader)
    )
    statistics = PixelStatistics(
        samples, settings.training.drift * lamp_shapes(acquisition.bands.axis)
    )
    domain = Domain(statistics.mean, statistics.whitening)
    if not (search and settings.preprocessing.basis):
        return statistics.standardised(), domain
    pixels = sum(f.shape[1] * f.shape[2] for slide in slides for f in slide.fields)
    order = np.random.default_rng(settings.training.seed).permutation(len(slides)).tolist()
    searched = [slides[i] for i in order[: max(1, len(slides) * SEARCH_PIXELS // pixels)]]
    grids = (
        (
            grid
            for batch in field_batches(slide.fields, reader)
            for grid in reader.coarse(batch, SEARCH_CELL)
        )
        for slide in with_progress(searched, "Searching for rare spectra", progress)
    )
    basis = statistics.reduced(grids, settings.preprocessing.components)
    if parent and parent.network and (bottleneck := parent.network.encoder.bottleneck):
        inherited = _inherited_channels(
            parent, bottleneck.matrix.detach().numpy(), acquisition, domain
        )
        basis = replace(basis, projection=np.hstack([basis.projection, inherited]))
    return basis, domain


def _inherited_channels(
    parent: Model, bottleneck: np.ndarray, acquisition: Acquisition, domain: Domain
) -> np.ndarray:
    """(band, channel): what the parent's bottleneck computed, as functions of the new bands."""
    old, new = parent.card.acquisition.bands.axis, acquisition.bands.axis
    to_old = np.stack([np.interp(old, new, unit) for unit in np.eye(len(new))])
    channels = to_old @ parent.basis.projection @ bottleneck.T
    # Where the new camera lacks bands, nuisance no longer cancels; hold each channel's spread.
    spread = np.linalg.norm(np.linalg.solve(domain.whitening, channels), axis=0)
    return channels * np.minimum(1, 2 * np.linalg.norm(bottleneck, axis=1) / (spread + 1e-12))
