"""The one streaming pass from stored values to a network's input, on any device."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.io.cube import Cube
from napari_mshan.models.artefacts import fill_missing, remove_dust, repair_hot_pixels, ripple
from napari_mshan.models.devices import CPU_VALUES
from napari_mshan.settings.pipeline import PreprocessingSettings
from napari_mshan.spectra.acquisition import Acquisition
from napari_mshan.spectra.basis import Basis
from napari_mshan.spectra.calibration import ALL, gain_and_offset
from napari_mshan.spectra.domain import Domain, FieldStatistics, measure_fields

SAMPLE_ROWS, SAMPLE_COLUMNS = 8, 32


class FieldBatch:
    """Fields of one `kind`, which are read once and projected together."""

    def __init__(self, *fields: Cube) -> None:
        self.fields, self.first = fields, fields[0]

    @staticmethod
    def kind(field: Cube) -> Hashable:
        calibration = (field.unit, field.ignore_value, field.white, field.dark)
        return field.shape, field.dtype, bands_key(field), calibration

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

    Without a basis it projects onto nothing, and serves to read absorbance. F counts the fields.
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
    ) -> None:
        super().__init__()
        self.bands, self.floor, self.flare = acquisition.bands, acquisition.floor, acquisition.flare
        self.settings, self.transmittance = settings, acquisition.quantity == "transmittance"
        self.binning, self.crop, self.strip_values = settings.binning, settings.crop, strip_values
        count = acquisition.band_count
        arrays = vars(basis or Basis(np.zeros(count), np.zeros((count, 0)), np.ones(count)))
        for name, values in arrays.items():
            self.register_buffer(name, torch.from_numpy(values.astype(np.float32, order="C")))
        self._resamplers: dict[Hashable, Tensor] = {}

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
        resampler, (height, width) = (
            self._resampler(field_batch.first),
            self.grid_shape(field_batch.first),
        )
        rows = range(height) if rows is None else range(height)[rows.start : rows.stop]
        # Two more rows give what finds dust and hot pixels.
        probes = torch.stack([resampler.mean(1), ripple(resampler, self.noise)])
        matrix = torch.cat([(resampler @ self.projection).T, probes])
        projected = matrix.new_empty(len(field_batch.fields), len(rows), len(matrix), width)
        for start, strip in self._strips(field_batch, rows):
            projected[:, start : start + strip.shape[1]] = matrix @ strip
        components = projected.new_empty(*projected.shape[:2], width, len(matrix) - 2)
        torch.sub(projected[:, :, :-2].transpose(2, 3), self.mean @ self.projection, out=components)
        if self.transmittance and self.bands.count >= self.settings.dust_bands:
            remove_dust(components, projected[:, :, -2], self.settings.dust_absorbance)
        components.nan_to_num_(0)
        if self.bands.count >= self.settings.hot_pixel_bands:
            repair_hot_pixels(components, projected[:, :, -1], self.settings.hot_pixel_deviations)
        return components

    def sample(self, field_batch: FieldBatch) -> Tensor:
        """(F, pixel, band): the absorbance of evenly spread binned pixels, NaN where missing."""
        height, width = self.grid_shape(field_batch.first)
        down, across = max(1, height // SAMPLE_ROWS), max(1, width // SAMPLE_COLUMNS)
        rows, columns = range(down // 2, height, down), np.s_[across // 2 :: across]
        return self.absorbance(field_batch, rows, columns).flatten(1, 2)

    def spectra(self, field_batch: FieldBatch) -> np.ndarray:
        """(pixel, band): the `sample` of all the fields, without its missing pixels."""
        values = self.sample(field_batch).flatten(0, 1).cpu().numpy()
        return values[np.isfinite(values[:, 0])]

    def statistics(self, field_batch: FieldBatch, domain: Domain) -> list[FieldStatistics]:
        """What the domain check needs. Unlike NumPy's, torch's product wakes no other threads."""
        centre, whitening = map(self.mean.new_tensor, (domain.centre, domain.whitening))
        white = (self.sample(field_batch) - centre) @ whitening
        return measure_fields(field_batch.fields, white.cpu().numpy())

    def absorbance(
        self, field_batch: FieldBatch, rows: Sequence[int], columns: slice = ALL
    ) -> Tensor:
        """Some rows of the binned grid, (F, row, x, band), NaN at missing pixels."""
        window = self.window(field_batch.first)[0]
        stored = window.start + self.binning * np.array(rows)[:, None] + np.arange(self.binning)
        strip = self._strip(field_batch, stored.ravel().clip(max=window[-1]))
        return strip[..., columns].transpose(2, 3) @ self._resampler(field_batch.first)

    def coarse(self, field_batch: FieldBatch, cell: int) -> np.ndarray:
        """Absorbance averaged over squares of `cell` binned pixels, (F, y, x, band)."""
        strips = self._strips(
            field_batch, range(self.grid_shape(field_batch.first)[0]), multiple=cell
        )
        cells = [F.avg_pool2d(strip.transpose(1, 2), cell, ceil_mode=True) for _, strip in strips]
        resampler = self._resampler(field_batch.first)
        return (torch.cat(cells, dim=2).permute(0, 2, 3, 1) @ resampler).cpu().numpy()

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

    def _resampler(self, cube: Cube) -> Tensor:
        """(stored band, model band). Its minus sign turns a logarithm into absorbance."""
        if (key := bands_key(cube)) not in self._resamplers:
            self._resamplers[key] = torch.tensor(-self.bands.resampler(cube).T, dtype=torch.float32)
        return self._resamplers[key].to(self.mean.device)


def bands_key(cube: Cube) -> Hashable:
    return b"" if cube.wavelengths is None else cube.wavelengths.tobytes(), cube.bad_bands


def _binned(values: Tensor, side: int, axis: int) -> Tensor:
    """Sum runs of `side` along an axis. The last value fills a short last run."""
    if short := -values.shape[axis] % side:
        values = torch.cat([values, *[values.narrow(axis, -1, 1)] * short], axis)
    first, *others = values.unflatten(axis, (-1, side)).unbind(axis + 1)
    return sum(others, first)
