"""Each pixel's features: minimum noise fraction (MNF) components, smoothed at several scales."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import linalg
from torch import Tensor
from torch.nn import functional as F

from napari_mshan.io.cube import Cube, Modality, spread
from napari_mshan.io.slide import Slide
from napari_mshan.io.tiles import ScanTiles
from napari_mshan.models.chunks import field_batches, row_blocks
from napari_mshan.models.devices import Budget
from napari_mshan.models.preprocessor import FieldBatch, Preprocessor
from napari_mshan.models.screen import Fault, PixelLimits
from napari_mshan.progress import silent
from napari_mshan.settings.pipeline import PreprocessingSettings, TrainingSettings
from napari_mshan.spectra.acquisition import Acquisition
from napari_mshan.spectra.basis import Basis, PixelStatistics, lamp_shapes
from napari_mshan.spectra.domain import Domain, SlideStatistics
from napari_mshan.training.pixel_limits import fit_pixel_limits, opaque_limit

COMPONENTS, TEXTURE_COMPONENTS, LEAST_TEXTURE = 16, 4, 0.01
FINE, MIDDLE, COARSE = 1, 4, 16
"""The Gaussians' standard deviations, in pixels."""
TOLERANCE = 7
"""Standard deviations from a class's mean, beyond which a region is unlike it."""
SCAN_RESOLUTION = 2.0
"""Micrometres a pixel. Types of tissue show at this scale, and a whole scan takes seconds."""
FITTED_FIELDS, FITTED_PIXELS = 8, 24_000
SETTINGS = PreprocessingSettings(binning=1)
CPU = torch.device("cpu")


class Block(NamedTuple):
    """A field, or some rows of a very large one."""

    field: Cube
    rows: range
    kept: range
    """Without the overlap between blocks."""


class Pixels(NamedTuple):
    features: Tensor
    """(y, x, feature)."""
    faults: Tensor
    """(y, x)."""


def as_read(slide: Slide, resolution: float | None = None) -> Slide:
    """The slide with the fields that a classifier reads."""
    if not isinstance(slide.fields, ScanTiles):
        return slide
    return replace(slide, fields=slide.fields.coarsened(resolution or SCAN_RESOLUTION))


def blocks_of(field: Cube) -> list[Block]:
    return [Block(field, *rows) for rows in row_blocks(*field.shape[1:])]


@dataclass(frozen=True, eq=False)
class PixelFeatures:
    acquisition: Acquisition
    basis: Basis
    domain: Domain
    limits: PixelLimits

    @classmethod
    def fit(
        cls, painted: Slide, acquisition: Acquisition, accepted: Collection[Fault]
    ) -> PixelFeatures:
        """On the fields that were painted. The `accepted` faults count as tissue."""
        painted = replace(painted, fields=spread(painted.fields, FITTED_FIELDS))
        plain = Preprocessor(acquisition, SETTINGS)
        opaque = None if Fault.OPAQUE in accepted else opaque_limit(plain, acquisition.modality)
        rows = list(_rows(painted.fields, plain, opaque))
        statistics = PixelStatistics(
            (row[np.isfinite(row[..., 0])] for row in rows),
            TrainingSettings().drift * lamp_shapes(acquisition.bands.axis),
        )
        domain = Domain(statistics.mean, statistics.whitening)
        reader = Preprocessor(acquisition, SETTINGS, domain=domain)
        limits = fit_pixel_limits([painted], np.zeros(1), reader, Budget.of(CPU), silent)
        saturation = acquisition.modality is Modality.SPECTRAL and Fault.SATURATED not in accepted
        off = dict.fromkeys(["region", "pixel"] * (Fault.FOREIGN in accepted))
        limits = limits.model_copy(update={"opaque": opaque, "saturation": saturation} | off)
        basis = Basis(statistics.mean, _noise_fraction(rows, statistics), statistics.noise)
        return cls(acquisition, basis, domain, limits)

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return Preprocessor(
            self.acquisition, SETTINGS, self.basis, domain=self.domain, limits=self.limits
        )

    def statistics(self, slide: Slide) -> SlideStatistics:
        """What the domain checks read."""
        batches = field_batches(slide.fields, self.preprocessor)
        return SlideStatistics.of([f for b in batches for f in self.preprocessor.statistics(b)])

    def foreign_share(self, slide: Slide) -> float:
        """Of evenly spread pixels."""
        reader, screen = self.preprocessor, self.preprocessor.screen
        sample = torch.cat(
            [reader.sample(batch).flatten(0, 1) for batch in field_batches(slide.fields, reader)]
        )
        planes = (sample @ sample.new_tensor(screen.matrix))[None, ..., None]
        clear = sample.mean(1) <= (self.limits.opaque or torch.inf)
        return float((clear & ~screen.readable(planes).flatten()).float().mean())

    @torch.inference_mode()
    def read(self, block: Block) -> Pixels:
        components, faults, _ = self.preprocessor.assess(FieldBatch(block.field), block.rows)
        fine = _smoothed(components.permute(0, 3, 1, 2), FINE)
        middle = _smoothed(fine, MIDDLE)
        texture = (fine - middle)[:, :TEXTURE_COMPONENTS].abs()
        parts = [fine, middle, _smoothed(fine, COARSE)]
        parts += [(_smoothed(texture, sigma) + LEAST_TEXTURE).log_() for sigma in (MIDDLE, COARSE)]
        kept = slice(block.kept.start - block.rows.start, block.kept.stop - block.rows.start)
        return Pixels(
            torch.cat([part[0, :, kept].permute(1, 2, 0) for part in parts], 2), faults[0, kept]
        )


def tolerances(within: Tensor, overall: Tensor) -> Tensor:
    """(2, component): how far the fine and the middle spectrum may lie from a class's mean.

    A short stroke shows how its tissue varies only at the finest scale, which therefore sets a
    floor for the other. Single pixels vary most, and get the wider tolerance.
    """
    count = _components(len(within))
    (fine, middle), overall = (part[: 2 * count].view(2, count) for part in (within, overall))
    variances = torch.stack([fine, middle.maximum(0.3 * fine)]).maximum(0.01 * overall + 1e-6)
    return TOLERANCE * variances.new_tensor([[3], [2]]) * variances.sqrt()


def detail(features: Tensor) -> Tensor:
    """(pixel,): the logarithm of the fine detail around each pixel."""
    texture = features[:, 3 * _components(features.shape[1]) :]
    return texture[:, : texture.shape[1] // 2].mean(1)


def _components(features: int) -> int:
    return max(features // 5, (features - 2 * TEXTURE_COMPONENTS) // 3)


def _rows(
    fields: Sequence[Cube], reader: Preprocessor, opaque: float | None
) -> Iterator[np.ndarray]:
    """Each field's absorbance along evenly spread rows, (row, x, band); NaN where unreadable."""
    for field in fields:
        count = math.ceil(FITTED_PIXELS / len(fields) / field.shape[2])
        rows = reader.absorbance(FieldBatch(field), spread(range(field.shape[1]), count))[0].numpy()
        rows[~(rows.mean(axis=2) <= (opaque or np.inf))] = np.nan
        yield rows


def _noise_fraction(rows: Sequence[np.ndarray], statistics: PixelStatistics) -> np.ndarray:
    """(band, component), of unit variance: the directions in which neighbours differ least.

    Green et al. (1988), "A transformation for ordering multispectral data in terms of image
    quality".
    """
    white = [
        (row - statistics.mean).astype("f4") @ statistics.whitening.astype("f4") for row in rows
    ]
    bands = len(statistics.mean)

    def second_moment(parts: Sequence[np.ndarray]) -> np.ndarray:
        values = np.vstack([part.reshape(-1, bands) for part in parts])
        values = values[np.isfinite(values[:, 0])]
        return (values.T @ values).astype(float) / max(1, len(values))

    # The ridge puts a direction with no variance at all last.
    ridge = 1e-3 * np.eye(bands)
    noise = second_moment([np.diff(row, axis=1) for row in white]) + 4 * ridge
    directions = linalg.eigh(noise, second_moment(white) + ridge)[1]
    return statistics.whitening @ directions[:, :COMPONENTS]


def _smoothed(maps: Tensor, sigma: int) -> Tensor:
    """A Gaussian blur of (1, channel, y, x). A wide one is taken on a coarser grid."""
    step, (_, channels, height, width) = max(1, sigma // 2), maps.shape
    if step > 1:
        maps = F.avg_pool2d(maps, step, ceil_mode=True)
    reach = 3 * sigma // step
    kernel = (-0.5 * (torch.arange(-reach, reach + 1) * step / sigma) ** 2).softmax(0)
    maps = F.pad(maps, [reach] * 4, mode="replicate").contiguous(memory_format=torch.channels_last)
    for line in (kernel[None], kernel[:, None]):
        maps = F.conv2d(maps, line.expand(channels, 1, -1, -1), groups=channels)
    if step > 1:
        maps = F.interpolate(maps, scale_factor=step, mode="bilinear")
    return maps[..., :height, :width]
