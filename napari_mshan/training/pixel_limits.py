"""Fitting the limits beyond which a pixel cannot be assessed."""

from collections.abc import Sequence

import numpy as np

from napari_mshan.io.cube import Modality, spread
from napari_mshan.io.slide import Slide
from napari_mshan.models.chunks import Chunk, chunks_of
from napari_mshan.models.devices import Budget
from napari_mshan.models.preprocessor import FieldBatch, Preprocessor
from napari_mshan.models.screen import Extremes, PixelLimits
from napari_mshan.models.workers import in_parallel
from napari_mshan.progress import Progress, with_progress
from napari_mshan.spectra.quality import saturated_share

SLIDES_A_CLASS, PIXELS = (8, 200), 30_000_000
"""The fewest and the most slides that are read, and the pixels in between."""
USUAL, MARGINS = 0.75, np.array([1.5, 1.5, 1.1])
"""The first three `Extremes` may lie this far beyond what this share of a class's slides show."""
RARE = np.array([2.5, 2.5, 1.5])
"""A training slide up to this far beyond holds a rare structure, such as a vessel, and no fault."""
LEAST = np.array([10.0, 15.0, 0.0])
"""A small cohort has not shown all that is ordinary."""
DARK_PICTURE = 0.12
"""A picture's transmittance under black ink."""


def fit_pixel_limits(
    slides: Sequence[Slide],
    labels: np.ndarray,
    reader: Preprocessor,
    budget: Budget,
    progress: Progress,
) -> PixelLimits:
    """Each class counts alone, so that a rare lesion is known, and a few inked slides are not."""
    area = np.mean([len(s.fields) * np.prod(s.fields[0].shape[1:]) for s in slides])
    most = int(np.clip(PIXELS / area / len(set(labels)), *SLIDES_A_CLASS))
    chosen = [i for k in set(labels) for i in spread(np.flatnonzero(labels == k).tolist(), most)]
    worst = np.array(
        [
            _extremes(slides[i], reader, budget)
            for i in with_progress(chosen, "Finding limits", progress)
        ]
    )
    members = [labels[chosen] == k for k in set(labels)]
    by_class = [worst[member, :3] for member in members]
    usual = np.max([np.quantile(rows, USUAL, axis=0) for rows in by_class], axis=0)
    ordinary = np.where(worst[:, :3] <= RARE * usual, worst[:, :3], usual).max(axis=0)
    region, pixel, darkest = np.max(
        [MARGINS * usual, MARGINS**0.5 * ordinary, LEAST], axis=0
    ).tolist()
    opaque = opaque_limit(reader, slides[0].modality)
    sharpness = worst[np.isfinite(worst[:, 3]), 3]
    clipped = [max(map(saturated_share, spread(slides[i].fields, 4))) > 0.005 for i in chosen[::2]]
    return PixelLimits(
        region=region,
        pixel=pixel,
        opaque=opaque and max(opaque, darkest),
        sharpness=np.quantile(sharpness, 1 - USUAL) / MARGINS[0] ** 2 if len(sharpness) else None,
        saturation=bool(np.mean(clipped) <= 1 - USUAL),
    )


def opaque_limit(reader: Preprocessor, modality: Modality) -> float | None:
    """The absorbance of ink or dust, whatever the tissue."""
    if reader.transmittance and modality is Modality.PICTURE:
        return float(-np.log(DARK_PICTURE + reader.flare))
    return reader.screen.limits.opaque


def _extremes(slide: Slide, reader: Preprocessor, budget: Budget) -> Extremes:
    def measure(chunk: Chunk) -> Extremes:
        return reader.extremes(FieldBatch(*slide.fields[chunk.fields]), chunk.rows)

    chunks = list(chunks_of(slide.fields, reader, budget.pixels))
    parts = np.array(list(in_parallel(measure, chunks, budget.workers, budget.device)))
    return Extremes._make([*parts[:, :3].max(axis=0), parts[:, 3].min()])
