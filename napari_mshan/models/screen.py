"""Which pixels of a field a model cannot assess, and under what conditions it was imaged."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor
from torch.nn import functional as F

from napari_mshan.spectra.acquisition import Acquisition
from napari_mshan.spectra.domain import Domain

SMOOTH_DIRECTIONS, NOISE_DIRECTIONS = 16, 4
"""Dyes have broad spectra, which a few cosines hold at an eighth of the cost of every band."""
SPECK = 8
"""Pixels. A fault that is narrower than this is mended, and hides nothing."""
FOCUS_CELL, FOCUS_WINDOW = 16, 4
"""Local focus is measured on windows of 4×4 cells of 16 pixels."""
TISSUE = 0.3
"""Below this share of the training pixels' absorbance, there is too little tissue to focus on."""
THICKNESS_QUANTILE = 0.8


class Fault(IntEnum):
    NONE = 0
    MISSING = 1
    SATURATED = 2
    OPAQUE = 3
    FOREIGN = 4
    BLURRED = 5


class PixelLimits(BaseModel, frozen=True):
    """None turns a test off."""

    region: float | None = None
    """The Mahalanobis distance beyond which a region is foreign."""
    pixel: float | None = None
    """The same for a lone pixel."""
    opaque: float | None = None
    """A mean absorbance."""
    sharpness: float | None = None
    saturation: bool = False
    mirror_dust: bool = True
    """Otherwise a speck of dust counts as average tissue, as models of format 1 were trained."""


class Extremes(NamedTuple):
    """What `PixelLimits` limits, at its worst in some fields."""

    region: float
    pixel: float
    opaque: float
    sharpness: float


class Screen:
    """Reads planes, (F, y, plane, x): absorbance times a matrix.

    The first two are the means of alternate bands, which share their tissue but not their noise.
    """

    def __init__(
        self, acquisition: Acquisition, binning: int, domain: Domain | None, limits: PixelLimits
    ) -> None:
        count, self.binning, self.limits = acquisition.band_count, binning, limits
        self.glass = -np.log1p(acquisition.flare)
        halves = np.array([np.arange(count) % 2 == side % min(count, 2) for side in (0, 1)]).T
        self.matrix = self.conditions_matrix = halves / halves.sum(axis=0)
        self.tissue = None
        if not domain:
            return
        tissue, whitening = domain.centre - self.glass, domain.whitening
        self.tissue = TISSUE * tissue.mean() if acquisition.quantity == "transmittance" else None
        orders = np.arange(min(SMOOTH_DIRECTIONS, count))
        smooth = np.cos(np.pi * np.outer((np.arange(count) + 0.5) / count, orders))
        smooth = whitening @ np.linalg.qr(whitening.T @ smooth).Q
        self.centre = torch.tensor(domain.centre @ smooth, dtype=torch.float32)[:, None]
        self.matrix = np.hstack([self.matrix, smooth])
        # Multiplicative signal correction, by generalised least squares: a lamp and a thickness.
        terms = whitening @ np.linalg.pinv(whitening.T @ np.c_[tissue, np.ones(count)]).T
        self.glass_terms = torch.tensor(self.glass * terms.sum(axis=0), dtype=torch.float32)
        noise = whitening[:, (count + 1) // 2 * (count > 1) :][:, :NOISE_DIRECTIONS]
        self.conditions_matrix = np.hstack([self.matrix, terms, noise])

    def faults(self, planes: Tensor, clipped: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each pixel's `Fault`, (F, y, x), and which of them lie in a region wider than a speck."""
        brightness, limits = planes[:, :, :2].mean(2), self.limits
        faults = brightness.isnan().to(torch.uint8)

        def mark(fault: Fault, where: Tensor) -> None:
            faults.masked_fill_(where & (faults == 0), fault)

        if clipped is not None:
            mark(Fault.SATURATED, clipped)
        if limits.opaque and (brightness > limits.opaque).any():
            mark(Fault.OPAQUE, brightness > limits.opaque)
        regions = torch.zeros_like(faults, dtype=torch.bool)
        if limits.region:
            distances = self._distances(planes)
            if (odd := distances > limits.region).any():
                regions = self._clustered(odd)
                mark(Fault.FOREIGN, regions | (distances > (limits.pixel or torch.inf)))
        if faults.any():
            regions = regions | self._opened(faults > 0)
            rimmed = faults * (regions | (faults == Fault.OPAQUE))
            faults = torch.where(faults > 0, faults, _dilated(rimmed, 3, 1).to(torch.uint8))
        if (
            limits.sharpness
            and (blurred := self._sharpness(planes, regions) < limits.sharpness).any()
        ):
            cell = max(1, FOCUS_CELL // self.binning)
            cells = _dilated(blurred, FOCUS_WINDOW, FOCUS_WINDOW - 1) > 0
            rows, columns = (
                torch.arange(side, device=cells.device) // cell for side in faults.shape[1:]
            )
            blurred = cells[:, rows.clamp(max=cells.shape[1] - 1)][
                ..., columns.clamp(max=cells.shape[2] - 1)
            ]
            mark(Fault.BLURRED, blurred)
            regions |= blurred
        return faults, regions

    def extremes(self, planes: Tensor) -> Extremes:
        brightness = planes[:, :, :2].mean(2)
        opaque = ~(brightness <= (self.limits.opaque or torch.inf))
        distances = self._distances(planes).nan_to_num(0)
        windows = self._windows(distances).flatten(3)
        region = windows.topk(self._cluster(distances), sorted=False).values.amin(3)
        darkest = self._eroded(brightness.nan_to_num(0))
        sharpness = self._sharpness(planes, self._opened(opaque))
        return Extremes(
            float(region.max()),
            float(distances.max()),
            float(darkest.max()),
            float(sharpness.min()) if sharpness.numel() else np.inf,
        )

    def readable(self, planes: Tensor) -> Tensor:
        """(F, y, x), for rows that need not be neighbours."""
        readable = planes[:, :, :2].mean(2) <= (self.limits.opaque or torch.inf)
        if self.limits.region:
            readable &= self._distances(planes) <= self.limits.region
        return readable

    def conditions(self, planes: Tensor, readable: Tensor) -> Tensor:
        """(F, 4): the logarithms of focus, thickness, lamp and noise, from `conditions_matrix`."""
        planes = torch.where(readable[:, :, None], planes, torch.nan).transpose(1, 2)
        halves, terms, noise = (
            planes[:, :2],
            *planes[:, self.matrix.shape[1] :].tensor_split([2], 1),
        )
        bends = halves[..., 2:] - 2 * halves[..., 1:-1] + halves[..., :-2]
        focus = self._relative(bends.prod(1).nanmean((1, 2)), halves.nanmean((1, 2, 3)))
        terms = terms.flatten(2) - self.glass_terms.to(terms.device)[:, None]
        thickness = terms[:, 0].nanquantile(THICKNESS_QUANTILE, dim=1).clamp(min=0.01)
        grain = noise.diff(dim=3).square().nanmean((1, 2, 3)).sqrt() + 0.05
        lamp = -terms[:, 1].nanmedian(dim=1).values
        measured = torch.stack([focus.log(), thickness.log(), lamp, grain.log()], dim=1)
        enough = readable.float().mean((1, 2))[:, None] >= 0.25
        return torch.where(enough & measured.isfinite(), measured, torch.nan)

    def _distances(self, planes: Tensor) -> Tensor:
        centred = planes[:, :, 2 : self.matrix.shape[1]] - self.centre.to(planes.device)
        return centred.square_().sum(2).sqrt_()

    def _relative(self, energy: Tensor, absorbance: Tensor) -> Tensor:
        """Fine detail for the amount of tissue; infinite on glass."""
        detail = energy.clamp(min=1e-10).sqrt()
        if not self.tissue:
            return detail
        absorbance = absorbance - self.glass
        return torch.where(absorbance > abs(self.tissue), detail / absorbance, torch.inf)

    def _sharpness(self, planes: Tensor, regions: Tensor) -> Tensor:
        """(F, window, window), down the columns, where a push-broom's stripes are constant."""
        cell, halves = max(1, FOCUS_CELL // self.binning), planes[:, :, :2]
        if min(regions.shape[1:]) < cell * FOCUS_WINDOW:
            return planes.new_empty(len(planes), 0, 0)
        bends = torch.add(halves[:, 2:] + halves[:, :-2], halves[:, 1:-1], alpha=-2)
        energy = F.pad(bends[:, :, 0] * bends[:, :, 1], (0, 0, 1, 1)).nan_to_num_(0)
        stack = torch.stack([energy, halves.mean(2).nan_to_num_(0), regions.float()])
        energy, absorbance, hidden = F.avg_pool2d(F.avg_pool2d(stack, cell), FOCUS_WINDOW, 1)
        return self._relative(energy, absorbance).masked_fill(hidden > 0, torch.inf)

    @property
    def _speck(self) -> int:
        return max(2, SPECK // self.binning)

    def _cluster(self, values: Tensor) -> int:
        return min(self._speck**2, values[0].numel())

    def _windows(self, values: Tensor) -> Tensor:
        """(F, window, window, y, x): squares of three specks a side, one speck apart."""
        side = self._speck
        down, across = (side + -length % side for length in values.shape[1:])
        padded = F.pad(values, (side, across, side, down))
        return padded.unfold(1, 3 * side, side).unfold(2, 3 * side, side)

    def _clustered(self, mask: Tensor) -> Tensor:
        """The pixels that fill a speck's area in a window. Unlike an opening, it keeps lines."""
        dense = self._windows(mask.to(torch.int16)).sum((3, 4)) >= self._cluster(mask)
        near = _dilated(dense, 3, 1).repeat_interleave(self._speck, 1)[:, : mask.shape[1]]
        return mask & (near.repeat_interleave(self._speck, 2)[..., : mask.shape[2]] > 0)

    def _eroded(self, values: Tensor) -> Tensor:
        """The least in each square of a speck's size."""
        if min(values.shape[1:]) < self._speck:
            return values.amin((1, 2), keepdim=True)
        return values.unfold(1, self._speck, 1).amin(3).unfold(2, self._speck, 1).amin(3)

    def _opened(self, mask: Tensor) -> Tensor:
        cores = self._eroded(mask.to(torch.uint8))
        if min(mask.shape[1:]) < self._speck or not cores.any():
            return cores.flatten(1).any(1)[:, None, None].bool() & mask
        return _dilated(cores, self._speck, self._speck - 1) > 0


def _dilated(values: Tensor, side: int, padding: int) -> Tensor:
    padded = F.pad(values.to(torch.uint8), (padding,) * 4)
    return padded.unfold(1, side, 1).amax(3).unfold(2, side, 1).amax(3)
