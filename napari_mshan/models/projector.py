"""The one streaming pass from stored values to a network's input, on any device."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.io.cube import PICTURE_BANDS, Cube
from napari_mshan.settings import Settings
from napari_mshan.spectra.basis import Basis
from napari_mshan.spectra.calibration import ALL, gain_and_offset
from napari_mshan.spectra.optics import Optics

STRIP_VALUES = {"cpu": 1_600_000, "cuda": 2**26, "mps": 2**24}
"""Values converted at a time: on a CPU, few enough to stay in its cache."""
OPAQUE = 2.5
"""The mean absorbance beyond which a pixel is dirt: no section passes under 8% of all light."""
SAMPLE_ROWS, SAMPLE_COLUMNS = 8, 32


class Projected(NamedTuple):
    components: Tensor
    """(y, x, component), binned."""
    sample: np.ndarray
    """(pixel, band): the absorbance of evenly spread binned pixels."""


class Projector(nn.Module):
    """Calibrates, bins, takes the logarithm, resamples to the model's bands and projects.

    Without a basis it projects onto nothing, and serves to read absorbance.
    """

    mean: Tensor
    projection: Tensor

    def __init__(self, optics: Optics, settings: Settings, basis: Basis | None = None) -> None:
        super().__init__()
        self.bands, self.floor, self.flare = optics.bands, optics.floor, optics.flare
        spectra = optics.quantity == "transmittance" and optics.band_count > PICTURE_BANDS
        self.opaque = OPAQUE if spectra else np.inf
        self.binning, self.crop = settings.binning, settings.crop
        mean = basis.mean if basis else np.zeros(optics.band_count)
        projection = basis.projection.copy() if basis else np.zeros((optics.band_count, 0))
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("projection", torch.tensor(projection, dtype=torch.float32))
        self._resamplers: dict[tuple[bytes, tuple[int, ...]], Tensor] = {}

    def window(self, cube: Cube) -> tuple[range, range]:
        """The rows and columns that are read."""
        height, width = (min(side, self.crop or side) for side in cube.shape[1:])
        top, left = (cube.shape[1] - height) // 2, (cube.shape[2] - width) // 2
        return range(top, top + height), range(left, left + width)

    def grid_shape(self, cube: Cube) -> tuple[int, int]:
        rows, columns = self.window(cube)
        return len(rows[:: self.binning]), len(columns[:: self.binning])

    def forward(self, cube: Cube, rows: range | None = None) -> Projected:
        """Project the field, or only some `rows` of its binned grid."""
        resampler = self._resampler(cube)
        height, width = self.grid_shape(cube)
        rows = range(height) if rows is None else range(height)[rows.start : rows.stop]
        sampled, columns = _lattice(len(rows), width)
        # One more row gives each pixel's mean absorbance.
        matrix = torch.cat([(resampler @ self.projection).T, resampler.mean(1)[None]])
        components = self.mean.new_empty(len(rows), len(matrix), width)
        sample = []
        for start, strip in self._strips(cube, rows):
            torch.matmul(matrix, strip, out=components[start : start + len(strip)])
            sample += [
                strip[row - start, :, columns].T.clone()
                for row in sampled
                if 0 <= row - start < len(strip)
            ]
        opaque = components[:, -1] > self.opaque
        components = components[:, :-1].permute(0, 2, 1).contiguous()
        components -= self.mean @ self.projection
        if opaque.any():  # dust, and its half-covered rim, count as average tissue
            components[F.max_pool2d(opaque[None].float(), 3, 1, 1)[0] > 0] = 0
        return Projected(components.nan_to_num_(0), _valid(torch.cat(sample) @ resampler))

    def sample(self, cube: Cube) -> np.ndarray:
        """The `sample` of `forward`, reading only the rows that it needs."""
        rows, columns = _lattice(*self.grid_shape(cube))
        return _valid(self.absorbance(cube, list(rows))[:, columns].flatten(0, 1))

    def absorbance(self, cube: Cube, rows: list[int]) -> Tensor:
        """Whole rows of the binned grid, (row, x, band), NaN at missing pixels."""
        data = cube.data
        if len(rows) * 4 >= (height := self.grid_shape(cube)[0]):
            strips = self._strip(cube, data, 0, height)[rows]
        else:
            strips = torch.cat([self._strip(cube, data, row, row + 1) for row in rows])
        return strips.transpose(1, 2) @ self._resampler(cube)

    def coarse(self, cube: Cube, cell: int) -> np.ndarray:
        """Absorbance averaged over squares of `cell` binned pixels, (y, x, band)."""
        strips = self._strips(cube, range(self.grid_shape(cube)[0]), multiple=cell)
        cells = [F.avg_pool2d(strip.transpose(0, 1), cell, ceil_mode=True) for _, strip in strips]
        return (torch.cat(cells, dim=1).permute(1, 2, 0) @ self._resampler(cube)).cpu().numpy()

    def _strips(self, cube: Cube, rows: range, multiple: int = 1) -> Iterator[tuple[int, Tensor]]:
        """Each strip of `rows`, with its position among them."""
        data, per_row = cube.data, cube.shape[0] * self.grid_shape(cube)[1] * self.binning**2
        step = multiple * max(1, STRIP_VALUES[self.mean.device.type] // (per_row * multiple))
        for start in rows[::step]:
            yield start - rows.start, self._strip(cube, data, start, min(start + step, rows.stop))

    def _strip(self, cube: Cube, data: np.ndarray, start: int, stop: int) -> Tensor:
        """The log of calibrated values in binned rows `start:stop`, (row, stored band, x)."""
        side = self.binning
        all_rows, all_columns = self.window(cube)
        rows, columns = (
            slice(r.start, r.stop) for r in (all_rows[start * side : stop * side], all_columns)
        )
        values = self._tensor(data[:, rows, columns]).to(torch.float32, copy=cube.dtype.kind == "f")
        may_miss = cube.dtype.kind == "f" or cube.ignore_value is not None or cube.white is not None
        if cube.ignore_value is not None:
            values.masked_fill_(values == cube.ignore_value, torch.nan)
        gain, offset = gain_and_offset(cube, ALL, rows, columns)
        if offset is not None:
            values -= self._tensor(offset)
        if isinstance(gain, np.ndarray):
            values *= self._tensor(gain)
            gain = 1.0
        total = _binned(_binned(values, side, 0), side, 2)
        if may_miss and not total.sum().isfinite():
            _fill_missing(total)
        total.mul_(gain / side**2).clamp_(min=self.floor)
        return (total.add_(self.flare) if self.flare else total).log_()

    def _tensor(self, block: np.ndarray) -> Tensor:
        """A (band, y, x) block as (y, band, x) on the device, in its stored type."""
        native = np.require(block, block.dtype.newbyteorder("="), "A")
        if native.dtype == np.float64:  # which MPS lacks
            native = native.astype(np.float32)
        return torch.from_dlpack(native.transpose(1, 0, 2)).to(self.mean.device)

    def _resampler(self, cube: Cube) -> Tensor:
        """(stored band, model band). Its minus sign turns a logarithm into absorbance."""
        key = (b"" if cube.wavelengths is None else cube.wavelengths.tobytes(), cube.bad_bands)
        if key not in self._resamplers:
            self._resamplers[key] = torch.tensor(-self.bands.resampler(cube).T, dtype=torch.float32)
        return self._resamplers[key].to(self.mean.device)


def _lattice(height: int, width: int) -> tuple[range, slice]:
    down, across = max(1, height // SAMPLE_ROWS), max(1, width // SAMPLE_COLUMNS)
    return range(down // 2, height, down), np.s_[across // 2 :: across]


def _valid(spectra: Tensor) -> np.ndarray:
    values = spectra.cpu().numpy()
    return values[np.isfinite(values[:, 0])]


def _binned(values: Tensor, side: int, axis: int) -> Tensor:
    """Sum runs of `side` along an axis. The last value fills a short last run."""
    if short := -values.shape[axis] % side:
        values = torch.cat([values, *[values.narrow(axis, -1, 1)] * short], axis)
    first, *others = values.unflatten(axis, (-1, side)).unbind(axis + 1)
    return sum(others, first)


def _fill_missing(strip: Tensor) -> None:
    """Fill a pixel's missing bands from their neighbours; a mostly missing pixel becomes NaN."""
    by_pixel = strip.transpose(1, 2)
    affected = ~by_pixel.sum(dim=2).isfinite()
    spectra = by_pixel[affected]
    known, count = spectra.isfinite(), spectra.shape[1]
    index = torch.arange(count, device=strip.device)
    before = torch.where(known, index, -1).cummax(1).values
    after = torch.where(known, index, count).flip(1).cummin(1).values.flip(1)
    before, after = (
        torch.where(before < 0, after, before),
        torch.where(after == count, before, after),
    )
    low, high = (spectra.gather(1, side.clamp(0, count - 1)) for side in (before, after))
    filled = torch.lerp(low, high, ((index - before) / (after - before).clamp(min=1)).clamp(0, 1))
    filled[known.sum(dim=1) * 2 < count] = torch.nan
    by_pixel[affected] = filled
