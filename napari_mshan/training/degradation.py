"""Measuring a model's operating range, by degrading held-out slides until its answers give way."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import logsumexp

from napari_mshan.diagnosis.bad_bands import band_loss
from napari_mshan.diagnosis.mask import peak_area
from napari_mshan.diagnosis.pipeline import score
from napari_mshan.diagnosis.reading import Reading, read_slide
from napari_mshan.diagnosis.result import Result
from napari_mshan.io.calibration import ALL, calibrated
from napari_mshan.io.cube import PICTURE_BANDS, Cube, Modality
from napari_mshan.io.slide import Slide
from napari_mshan.models.devices import Budget
from napari_mshan.models.model import Model
from napari_mshan.progress import Progress, silent, with_progress
from napari_mshan.spectra.domain import SlideStatistics
from napari_mshan.spectra.operating_range import severity

SLIDES_A_KIND, TRIED_SLIDES = 4, 12
WINDOW, MOST_FIELDS = 96, 8
"""Only the most suspicious part of a slide is degraded: a window, or a few small fields."""
KEPT_MARGIN = 0.5
"""An answer holds if its log-odds keep this share of their distance from even odds."""
BAND_LOSSES, LEAST_BAND_LOSS = (0.1, 0.2, 0.35), 0.05


def _blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    return gaussian_filter(values, (0, sigma, sigma), truncate=3)


def _thickened(values: np.ndarray, factor: float) -> np.ndarray:
    return values.clip(1e-3) ** factor


def _noisy(values: np.ndarray, share: float) -> np.ndarray:
    noise = np.random.default_rng(0).standard_normal(values.shape, np.float32)
    return values + share * np.nanmean(values) * noise


LADDERS: dict[str, tuple[Callable[[np.ndarray, float], np.ndarray], tuple[float, ...]]] = {
    "blurred": (_blurred, (0.7, 1.2, 2, 4)),
    "thin": (_thickened, (0.8, 0.65, 0.5)),
    "thick": (_thickened, (1.3, 1.7)),
    "dim": (np.multiply, (0.95, 0.88, 0.75)),
    "bright": (np.multiply, (1.05, 1.15)),
    "noisy": (_noisy, (0.01, 0.025, 0.06)),
}


class Specimen(NamedTuple):
    """The part of a slide that decides its call, in memory."""

    slide: Slide
    log_odds: float
    """The whole slide's."""
    clean: Reading


def measure_range(
    model: Model,
    held_out: Sequence[Sequence[Slide]],
    known: Sequence[tuple[Slide, SlideStatistics]],
    budget: Budget,
    progress: Progress,
) -> Model:
    """The model with its operating range, and the size of the lesions that it finds.

    `held_out` has the normal slides and the others, each with those that it never saw first.
    """
    normal, diseased = (
        list(islice(_right(model, slides[:TRIED_SLIDES], positive, budget), SLIDES_A_KIND))
        for positive, slides in enumerate(held_out)
    )
    areas = [peak_area(r.evidence_maps) for r in diseased if r.evidence_maps]
    if any(areas):
        model = model.with_card(lesion_area=min(filter(None, areas)))
    if not (normal and diseased) or model.card.acquisition.modality is Modality.FEATURES:
        return model
    specimens = [_specimen(result, budget) for result in normal + diseased]
    limits = dict(model.card.limits["range"])
    for name in with_progress(list(limits), "Measuring the operating range", progress):
        usual = np.nanmedian([severity(name, *pair) for pair in known])
        limits[name] = max([limits[name], *(usual + _shifts(name, specimens, model, budget))])
    pixels = model.card.pixel_limits
    if pixels.sharpness and "blurred" in limits:
        # Some of a large slide's many windows are much smoother than any whole field.
        sharpness = min(pixels.sharpness, float(np.exp(-limits["blurred"])) / 2)
        pixels = pixels.model_copy(update={"sharpness": sharpness})
    bands = model.card.acquisition.bands
    seen = np.median([band_loss(bands.missing(slide.fields[0]), model) for slide, _ in known])
    return model.with_card(
        limits=model.card.limits | {"range": limits},
        pixel_limits=pixels,
        band_loss=float(seen) + _borne_band_loss(specimens, model, budget),
    )


def _right(
    model: Model, slides: Sequence[Slide], positive: int, budget: Budget
) -> Iterator[Result]:
    results = (score(slide, model, device=str(budget.device)) for slide in slides)
    return (
        r for r in results if r.valid and (r.positive if positive else r.call == model.classes[0])
    )


def _specimen(result: Result, budget: Budget) -> Specimen:
    assert result.evidence_maps and result.logits is not None
    model, fields, pixels = result.model, list[Cube](), 0
    side = max(WINDOW, model.card.pretrained.tile if model.shape and model.card.pretrained else 0)
    for index in result.ranking[:MOST_FIELDS]:
        field, grid = result.slide.fields[index], result.evidence_maps.grids[index]
        peak = (
            np.array(np.unravel_index(grid.values.argmax(), grid.values.shape)) + 0.5
        ) * grid.step
        corner = np.clip(peak - side / 2, 0, [max(0, len(span) - side) for span in grid.window])
        rows, columns = (span[int(n) :][:side] for span, n in zip(grid.window, corner, strict=True))
        window = np.s_[rows.start : rows.stop, columns.start : columns.stop]
        fields.append(_holding(field, calibrated(field, ALL, *window)))
        if (pixels := pixels + len(rows) * len(columns)) >= side**2:
            break
    slide = replace(result.slide, fields=fields)
    clean = read_slide(slide, model, budget, silent)
    return Specimen(slide, _log_odds(model, result.logits), clean)


def _holding(field: Cube, values: np.ndarray) -> Cube:
    return Cube(
        field.files,
        field.name,
        (len(values), values.shape[1], values.shape[2]),
        values.dtype,
        lambda: values,
        field.wavelengths,
        field.unusable,
        scale=1,
    )


def _log_odds(model: Model, logits: np.ndarray) -> float:
    calibrated_logits = model.card.calibrator.calibrated(logits)
    return float(logsumexp(calibrated_logits[1:]) - calibrated_logits[0])


def _readings(
    change: Callable[[Cube], Cube], specimens: Sequence[Specimen], model: Model, budget: Budget
) -> list[Reading] | None:
    """None if an answer turns wrong, or if two of them lose much of their margin."""
    readings, weakened = [], 0
    for slide, log_odds, clean in specimens:
        changed = replace(slide, fields=list(map(change, slide.fields)))
        readings.append(read_slide(changed, model, budget, silent))
        before, after = (
            _log_odds(model, model.card.fusion.fused({k: o.logits for k, o in r.outputs.items()}))
            for r in (clean, readings[-1])
        )
        kept = 1 + (after - before) / log_odds
        weakened += kept < KEPT_MARGIN
        if not kept > 0 or weakened > 1:
            return None
    return readings


def _shifts(name: str, specimens: Sequence[Specimen], model: Model, budget: Budget) -> np.ndarray:
    """How much worse the slides look at each strength, up to the last at which the answers hold."""
    (degrade, strengths), shifts = LADDERS[name], []
    for strength in strengths:

        def change(field: Cube, strength: float = strength) -> Cube:
            return _holding(field, degrade(field.data, strength).astype(np.float32))

        if not (readings := _readings(change, specimens, model, budget)):
            break
        gaps = [
            severity(name, slide, reading.statistics) - severity(name, slide, clean.statistics)
            for (slide, _, clean), reading in zip(specimens, readings, strict=True)
        ]
        shifts += [np.nanmedian(gaps)] if np.isfinite(gaps).any() else []
    return np.array(shifts)


def _borne_band_loss(specimens: Sequence[Specimen], model: Model, budget: Budget) -> float:
    """Bands go in the order in which the model depends on them."""
    bands, borne = model.card.acquisition.bands, LEAST_BAND_LOSS
    if bands.count <= PICTURE_BANDS:
        return borne
    order = np.argsort([-band_loss(alone, model) for alone in np.eye(bands.count, dtype=bool)])
    ranks, count = np.argsort(order), 0

    def without(missing: np.ndarray, field: Cube) -> Cube:
        return replace(field, bad_bands=(*field.bad_bands, *bands.nearest(field)[missing].tolist()))

    for loss in BAND_LOSSES:
        while count < bands.count // 2 and band_loss(ranks < count, model) < loss:
            count += 1
        if not _readings(partial(without, ranks < count), specimens, model, budget):
            break
        borne = max(borne, min(loss, band_loss(ranks < count, model)))
    return borne
