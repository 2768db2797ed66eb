"""The one streaming pass from stored values to a network's input, on any device."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.io.calibration import ALL, gain_and_offset
from napari_mshan.io.cube import Cube
from napari_mshan.models.artefacts import fill_missing, inpaint, repair_hot_pixels, ripple
from napari_mshan.models.devices import CPU_VALUES
from napari_mshan.models.screen import Extremes, Fault, PixelLimits, Screen
from napari_mshan.settings.pipeline import PreprocessingSettings
from napari_mshan.spectra.acquisition import Acquisition
from napari_mshan.spectra.basis import Basis
from napari_mshan.spectra.domain import SPREAD_DIRECTIONS, Domain, FieldStatistics
from napari_mshan.spectra.quality import SATURATION_BANDS, clipped_pixels, saturated_share

SAMPLE_ROWS, SAMPLE_COLUMNS = 8, 32


class Assessed(NamedTuple):
    components: Tensor
    """(F, y, x, component). Where there is a fault, they mirror the tissue around it."""
    faults: Tensor
    """(F, y, x): each pixel's `Fault`."""
    regions: Tensor
    """(F, y, x): the faults that are wider than a speck."""


class FieldBatch:
    """Fields of one `kind`, which are read once and projected together."""

    def __init__(self, *fields: Cube) -> None:
        self.fields, self.first = fields, fields[0]

    @staticmethod
    def kind(field: Cube) -> Hashable:
        calibration = (field.unit, field.ignore_value, field.white, field.dark)
        return (
            field.shape,
            field.dtype,
            bands_key(field),
            calibration,
            field.gains,
            field.white and field.exposure,
        )

    @cached_property
    def data(self) -> np.ndarray:
        """(field, y, band, x), as stored."""
        if len(self.fields) == 1:
            return self.first.data.transpose(1, 0, 2)[None]
        bands, height, width = self.first.shape
        data = np.empty((len(self.fields), height, bands, width), self.first.dtype)
        for place, field in zip(data, self.fields, strict=True):
            place[:] = field.data.transpose(1, 0, 2)
        return data


class Preprocessor(nn.Module):
    """Calibrates, bins, takes the logarithm, resamples to the model's bands and projects.

    Without a basis it projects onto nothing, and serves to read absorbance. Without a domain it
    finds only missing and opaque pixels. F counts the fields.
    """

    mean: Tensor
    projection: Tensor
    noise: Tensor

    def __init__(
        self,
        acquisition: Acquisition,
        settings: PreprocessingSettings,
        basis: Basis | None = None,
        strip_values: int = CPU_VALUES,
        domain: Domain | None = None,
        limits: PixelLimits | None = None,
    ) -> None:
        super().__init__()
        self.bands, self.floor, self.flare = acquisition.bands, acquisition.floor, acquisition.flare
        self.settings, self.transmittance = settings, acquisition.quantity == "transmittance"
        self.binning, self.crop, self.strip_values = settings.binning, settings.crop, strip_values
        count = acquisition.band_count
        arrays = vars(basis or Basis(np.zeros(count), np.zeros((count, 0)), np.ones(count)))
        for name, values in arrays.items():
            self.register_buffer(name, torch.from_numpy(values.astype(np.float32, order="C")))
        dusty = self.transmittance and count >= settings.dust_bands
        limits = limits or PixelLimits(opaque=settings.dust_absorbance if dusty else None)
        self.domain, self.screen = domain, Screen(acquisition, self.binning, domain, limits)
        self._resamplers: dict[Hashable, tuple[Tensor, Tensor]] = {}

    def window(self, cube: Cube) -> tuple[range, range]:
        """The rows and columns that are read."""
        height, width = (min(side, self.crop or side) for side in cube.shape[1:])
        top, left = (cube.shape[1] - height) // 2, (cube.shape[2] - width) // 2
        return range(top, top + height), range(left, left + width)

    def grid_shape(self, cube: Cube) -> tuple[int, int]:
        rows, columns = self.window(cube)
        return len(rows[:: self.binning]), len(columns[:: self.binning])

    def forward(self, field_batch: FieldBatch, rows: range | None = None) -> Tensor:
        """(F, y, x, component), for the whole binned grid or only some of its `rows`."""
        return self.assess(field_batch, rows).components

    def assess(self, field_batch: FieldBatch, rows: range | None = None) -> Assessed:
        height = self.grid_shape(field_batch.first)[0]
        rows = range(height) if rows is None else range(height)[rows.start : rows.stop]
        count = self.projection.shape[1]
        matrix = torch.cat([self.projection, self.mean.new_tensor(self.screen.matrix)], dim=1)
        planes = self._planes(field_batch, rows, matrix)
        components = planes.new_empty(*planes.shape[:2], planes.shape[3], count)
        torch.sub(planes[:, :, :count].transpose(2, 3), self.mean @ self.projection, out=components)
        clipped = self.clipped(field_batch, rows) if self.screen.limits.saturation else None
        faults, regions = self.screen.faults(planes[:, :, count:-1], clipped)
        if count:
            self._mend(components, faults, regions, planes[:, :, -1])
        return Assessed(components, faults, regions)

    def extremes(self, field_batch: FieldBatch, rows: range) -> Extremes:
        planes = self._planes(field_batch, rows, self.mean.new_tensor(self.screen.matrix))
        return self.screen.extremes(planes[:, :, :-1])

    def clipped(self, field_batch: FieldBatch, rows: range) -> Tensor | None:
        """(F, y, x): the binned pixels at the sensor's ceiling, given enough bands to tell."""
        if field_batch.first.shape[0] < SATURATION_BANDS:
            return None
        (down, across), side = self.window(field_batch.first), self.binning
        down = down[rows.start * side : rows.stop * side]
        window, masks = np.s_[:, down.start : down.stop, across.start : across.stop], []
        for field, stored in zip(field_batch.fields, field_batch.data, strict=True):
            data = field.raw.data if field.raw else stored.transpose(1, 0, 2)
            masks.append(clipped_pixels(field.raw or field, data[window]))
        clipped = self._tensor(np.stack(masks).view(np.uint8))
        return _binned(_binned(clipped, side, 1), side, 2) > 0

    def sample(self, field_batch: FieldBatch) -> Tensor:
        """(F, pixel, band): the absorbance of evenly spread binned pixels, NaN where missing."""
        return self.absorbance(field_batch, *self._lattice(field_batch.first)).flatten(1, 2)

    def readable_sample(self, field_batch: FieldBatch) -> Tensor:
        """The `sample`, also NaN where a pixel is opaque or foreign."""
        sample = self.sample(field_batch)
        planes = (sample @ sample.new_tensor(self.screen.matrix))[..., None]
        return sample.masked_fill(~self.screen.readable(planes), torch.nan)

    def spectra(self, field_batch: FieldBatch) -> np.ndarray:
        """(pixel, band): the `sample` of all the fields, without its missing pixels."""
        values = self.sample(field_batch).flatten(0, 1).cpu().numpy()
        return values[np.isfinite(values[:, 0])]

    def statistics(self, field_batch: FieldBatch) -> list[FieldStatistics]:
        """What the domain checks need, from a few rows. Unreadable pixels are left to the mask.

        Unlike NumPy's, torch's product wakes no other threads.
        """
        assert self.domain
        screen, (rows, columns) = self.screen, self._lattice(field_batch.first)
        strip, (resampler, offset) = (
            self._rows(field_batch, rows),
            self._resampler(field_batch.first),
        )
        matrix, centre, whitening = map(
            self.mean.new_tensor,
            (screen.conditions_matrix, self.domain.centre, self.domain.whitening),
        )
        planes = (resampler @ matrix).T @ strip + (offset @ matrix)[:, None]
        readable = screen.readable(planes)
        white = (strip[..., columns].mT.flatten(1, 2) @ resampler + offset - centre) @ whitening
        main = white[..., :SPREAD_DIRECTIONS]
        spreads = (main - main.nanmean(1, keepdim=True)).square().nanmean((1, 2)).sqrt()
        white.masked_fill_(~readable[..., columns].flatten(1)[..., None], torch.nan)
        masked = screen.limits.saturation
        return list(
            map(
                FieldStatistics,
                white.norm(dim=2).nanmedian(dim=1).values.nan_to_num(0).tolist(),
                spreads.nan_to_num(0).tolist(),
                [0.0 if masked else saturated_share(field) for field in field_batch.fields],
                white.nanmedian(dim=1).values.cpu().numpy(),
                screen.conditions(planes, readable).tolist(),
                strict=True,
            )
        )

    def absorbance(
        self, field_batch: FieldBatch, rows: Sequence[int], columns: slice = ALL
    ) -> Tensor:
        """Some rows of the binned grid, (F, row, x, band), NaN at missing pixels."""
        resampler, offset = self._resampler(field_batch.first)
        return self._rows(field_batch, rows)[..., columns].mT @ resampler + offset

    def coarse(self, field_batch: FieldBatch, cell: int) -> np.ndarray:
        """Absorbance averaged over squares of `cell` binned pixels, (F, y, x, band)."""
        strips = self._strips(
            field_batch, range(self.grid_shape(field_batch.first)[0]), multiple=cell
        )
        cells = [F.avg_pool2d(strip.transpose(1, 2), cell, ceil_mode=True) for _, strip in strips]
        resampler, offset = self._resampler(field_batch.first)
        return (torch.cat(cells, dim=2).permute(0, 2, 3, 1) @ resampler + offset).cpu().numpy()

    def _mend(self, components: Tensor, faults: Tensor, regions: Tensor, ripples: Tensor) -> None:
        holes = faults > 0
        if holes.any():
            components[regions | (faults == Fault.MISSING) | (faults == Fault.OPAQUE)] = 0
            ripples = ripples.masked_fill(regions, torch.nan)
            holes &= regions | (faults != Fault.OPAQUE) | self.screen.limits.mirror_dust
        components.nan_to_num_(0)
        if self.bands.count >= self.settings.hot_pixel_bands:
            hot = repair_hot_pixels(components, ripples, self.settings.hot_pixel_deviations)
            holes &= ~hot | (faults != Fault.FOREIGN)
        inpaint(components, holes)

    def _planes(self, field_batch: FieldBatch, rows: range, matrix: Tensor) -> Tensor:
        """(F, y, plane, x): absorbance times (band, plane), and last what finds hot pixels."""
        resampler, offset = self._resampler(field_batch.first)
        stored = torch.cat([(resampler @ matrix).T, ripple(resampler, self.noise)[None]])
        width = self.grid_shape(field_batch.first)[1]
        planes = matrix.new_empty(len(field_batch.fields), len(rows), len(stored), width)
        for start, strip in self._strips(field_batch, rows):
            planes[:, start : start + strip.shape[1]] = stored @ strip
        if field_batch.first.unusable:
            planes[:, :, :-1] += (offset @ matrix)[:, None]
        return planes

    def _lattice(self, cube: Cube) -> tuple[range, slice]:
        height, width = self.grid_shape(cube)
        down, across = max(1, height // SAMPLE_ROWS), max(1, width // SAMPLE_COLUMNS)
        return range(down // 2, height, down), np.s_[across // 2 :: across]

    def _rows(self, field_batch: FieldBatch, rows: Sequence[int]) -> Tensor:
        window = self.window(field_batch.first)[0]
        stored = window.start + self.binning * np.array(rows)[:, None] + np.arange(self.binning)
        return self._strip(field_batch, stored.ravel().clip(max=window[-1]))

    def _strips(
        self, field_batch: FieldBatch, rows: range, multiple: int = 1
    ) -> Iterator[tuple[int, Tensor]]:
        """Each strip of `rows`, with its position among them."""
        (window, columns), side = self.window(field_batch.first), self.binning
        per_row = len(field_batch.fields) * field_batch.first.shape[0] * len(columns) * side
        step = multiple * max(1, self.strip_values // (per_row * multiple))
        for start in rows[::step]:
            stored = window[start * side : min(start + step, rows.stop) * side]
            yield start - rows.start, self._strip(field_batch, np.s_[stored.start : stored.stop])

    def _strip(self, field_batch: FieldBatch, rows: slice | np.ndarray) -> Tensor:
        """The log of calibrated, binned values in some stored rows, (F, row, stored band, x)."""
        cube, side, window = field_batch.first, self.binning, self.window(field_batch.first)[1]
        columns, floats = np.s_[window.start : window.stop], cube.dtype.kind == "f"
        values = self._tensor(field_batch.data[:, rows, :, columns]).to(torch.float32, copy=floats)
        if cube.ignore_value is not None:
            values.masked_fill_(values == cube.ignore_value, torch.nan)
        gain, offset = gain_and_offset(cube, ALL, rows, columns)
        if offset is not None:
            values -= self._tensor(offset.transpose(1, 0, 2))
        if isinstance(gain, np.ndarray):
            values *= self._tensor(gain.transpose(1, 0, 2))
            gain = 1.0
        total = _binned(_binned(values, side, 1), side, 3)
        if cube.unusable:
            total = total.index_fill(2, torch.tensor(cube.unusable, device=total.device), 1)
        may_miss = floats or cube.ignore_value is not None or cube.white is not None
        if may_miss and not total.sum().isfinite():
            fill_missing(total.transpose(2, 3))
        total.mul_(gain / side**2).clamp_(min=self.floor)
        return (total.add_(self.flare) if self.flare else total).log_()

    def _tensor(self, block: np.ndarray) -> Tensor:
        """On the device, in the stored type: integers cross to a GPU at half the size."""
        native = np.require(block, block.dtype.newbyteorder("="), "A")
        if native.dtype == np.float64:  # which MPS lacks
            native = native.astype(np.float32)
        values = torch.from_dlpack(native)
        if self.mean.is_cuda:
            pinned = torch.empty_like(values, pin_memory=True).copy_(values)
            return pinned.to(self.mean.device, non_blocking=True)
        return values.to(self.mean.device)

    def _resampler(self, cube: Cube) -> tuple[Tensor, Tensor]:
        """(stored band, model band), whose sign turns a logarithm into absorbance, and an offset.

        Unusable bands are predicted from the rest if there is a domain, and else interpolated.
        """
        if (key := bands_key(cube)) not in self._resamplers:
            matrix, offset = -self.bands.resampler(cube).T, np.zeros(self.bands.count)
            if self.domain and (missing := self.bands.missing(cube)).any():
                centre, imputer = self.domain.centre, self.domain.imputer(missing)
                matrix, offset = matrix @ imputer, centre - centre @ imputer
            self._resamplers[key] = self.mean.new_tensor(matrix), self.mean.new_tensor(offset)
        return self._resamplers[key]


def bands_key(cube: Cube) -> Hashable:
    return b"" if cube.wavelengths is None else cube.wavelengths.tobytes(), cube.unusable


def _binned(values: Tensor, side: int, axis: int) -> Tensor:
    """Sum runs of `side` along an axis. The last value fills a short last run."""
    if short := -values.shape[axis] % side:
        values = torch.cat([values, *[values.narrow(axis, -1, 1)] * short], axis)
    first, *others = values.unflatten(axis, (-1, side)).unbind(axis + 1)
    return sum(others, first)
