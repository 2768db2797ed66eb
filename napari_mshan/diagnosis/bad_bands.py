"""Bands that a camera got wrong, and how much a model depends on them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from napari_mshan.io.cube import Cube, Modality
from napari_mshan.io.slide import Slide
from napari_mshan.messages import listed
from napari_mshan.models.colour_tiles import colour_weights
from napari_mshan.models.devices import Budget
from napari_mshan.models.model import Model
from napari_mshan.models.preprocessor import FieldBatch, Preprocessor
from napari_mshan.models.workers import in_parallel

FEWEST_BANDS, MOST_ERRATIC, ERRATIC_RATIO = 16, 4, 8.0
"""An erratic band is this many times as far from what the others predict as the median band."""


def marked(slide: Slide, model: Model, budget: Budget) -> Slide:
    """The slide with its erratic bands marked bad. Dead ones are unusable already."""
    if slide.modality is not Modality.SPECTRAL or model.card.acquisition.band_count < FEWEST_BANDS:
        return slide
    reader, precision = model.preprocessor(), torch.from_numpy(model.domain.precision)
    mark = partial(_marked, reader=reader, precision=precision)
    return replace(
        slide, fields=list(in_parallel(mark, slide.fields, budget.workers, budget.device))
    )


def _marked(field: Cube, reader: Preprocessor, precision: torch.Tensor) -> Cube:
    assert reader.domain
    height, width = reader.grid_shape(field)
    rows, columns = (height // 3, 2 * height // 3), np.s_[:: -(-width // 32)]
    pixels = reader.absorbance(FieldBatch(field), rows, columns).flatten(0, 2).double()
    pixels = pixels[pixels[:, 0].isfinite()] - torch.from_numpy(reader.domain.centre)
    erratic: list[int] = []
    while len(pixels) and len(erratic) <= MOST_ERRATIC:
        residuals = (pixels @ precision).abs().median(0).values
        residuals /= precision.diag().clamp(min=1e-6).sqrt()
        residuals[erratic] = 0
        if residuals.max() <= ERRATIC_RATIO * residuals.median().clamp(min=0.5):
            stored = reader.bands.nearest(field)[erratic].tolist()
            return replace(field, bad_bands=(*field.bad_bands, *stored)) if erratic else field
        erratic.append(worst := int(residuals.argmax()))
        precision = precision - precision[worst].outer(precision[worst]) / precision[worst, worst]
    return field


def band_loss(missing: np.ndarray, model: Model) -> float:
    """From 0 to 1: the most that any of a model's inputs loses without these bands."""
    if not missing.any():
        return 0.0
    losses = []
    if model.shape:
        losses.append(colour_weights(model.card.acquisition.bands)[:, missing].sum(1).max() / 2)
    if model.network and (bottleneck := model.network.encoder.bottleneck):
        channels = model.basis.projection @ bottleneck.weight.detach().numpy().T
        losses.append(model.domain.lost_variance(channels, missing).max())
    elif model.network:
        losses.append(model.domain.lost_variance(model.domain.whitening, missing).mean())
    return float(max(losses))


def lost_bands(fields: Sequence[Cube], model: Model) -> list[str]:
    """The reason for no call, where bands that the model depends on are unusable."""
    bands = model.card.acquisition.bands
    for field in {field.unusable: field for field in fields if field.unusable}.values():
        if band_loss(missing := bands.missing(field), model) > model.card.band_loss:
            unit = "" if bands.wavelengths is None else " nm"
            names = listed([f"{band:.0f}{unit}" for band in bands.axis[missing]])
            return [
                f"The model depends on bands that are saturated, dead or missing in {field.name} "
                f"({names}). Check the camera and the file, and image it again."
            ]
    return []
