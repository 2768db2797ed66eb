"""A slide as a pretrained encoder sees it: tiles of three colours, at their own resolution."""

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_mshan.io.calibration import calibrated
from napari_mshan.io.cube import Cube
from napari_mshan.models.encoder import tile_starts
from napari_mshan.models.preprocessor import Preprocessor, bands_key
from napari_mshan.models.pretrained import PretrainedEncoder
from napari_mshan.spectra.resampling import Bands

COLOURS = ((600, 660), (520, 570), (440, 490))
"""Nanometres: the red, green and blue of a colour camera."""
LARGEST_TILE = 224
SPOILT_SHARE = 0.1


class Strip(NamedTuple):
    """Tiles side by side in one field."""

    field: int
    top: int
    lefts: list[int]
    shape: tuple[int, int]


def colour_weights(bands: Bands) -> np.ndarray:
    """(colour, band): the bands that each colour is the mean of.

    Bands that miss one of the colours are cut into thirds instead, the longest first.
    """
    axis = bands.axis
    chosen = np.array([(low <= axis) & (axis <= high) for low, high in COLOURS])
    if bands.wavelengths is None and bands.count in (3, 4):
        chosen = np.eye(3, bands.count, dtype=bool)
    elif bands.wavelengths is None or not chosen.any(axis=1).all():
        thirds = np.arange(3 * bands.count).reshape(3, -1)[::-1] // 3
        chosen = np.array([np.isin(np.arange(bands.count), third) for third in thirds])
    return chosen / chosen.sum(axis=1, keepdims=True)


def spoilt_tiles(regions: Tensor, grid: tuple[int, int]) -> Tensor:
    """(tile,): which of a field's tiles are left out, given the share of each cell with a fault."""
    return F.adaptive_avg_pool2d(regions[None].float(), grid).flatten() > SPOILT_SHARE


class ColourTiles:
    """Tiles are about `tile` pixels a side, and cover what the preprocessor reads of each field."""

    def __init__(self, preprocessor: Preprocessor, tile: int, white: Sequence[float]) -> None:
        self.bands, self.window, self.tile = preprocessor.bands, preprocessor.window, tile
        self.weights = colour_weights(self.bands) / np.array(white)[:, None]
        self._mixers: dict[Hashable, tuple[np.ndarray, np.ndarray]] = {}

    def grid(self, field: Cube) -> tuple[int, int]:
        """The rows and columns of a field's tiles."""
        rows, columns = (max(1, round(len(span) / self.tile)) for span in self.window(field))
        return rows, columns

    def batches(
        self, fields: Sequence[Cube], encoder: PretrainedEncoder, pixels: int
    ) -> Iterator[list[Strip]]:
        """All the tiles in reading order, in batches of about `pixels` of the encoder's input."""
        strips = (strip for pair in enumerate(fields) for strip in self._strips(*pair))
        for shape, alike in groupby(strips, lambda strip: strip.shape):
            size = max(1, pixels // math.prod(encoder.input_shape(*shape)))
            batch: list[Strip] = []
            for strip in alike:
                for start in range(0, len(strip.lefts), size):
                    batch.append(strip._replace(lefts=strip.lefts[start : start + size]))
                    if sum(len(part.lefts) for part in batch) >= size:
                        yield batch
                        batch = []
            yield from [batch] * bool(batch)

    def read(self, fields: Sequence[Cube], batch: Sequence[Strip]) -> Tensor:
        """(tile, 3, y, x), where white is 1."""
        tiles = []
        for field, top, lefts, (height, width) in batch:
            rows, columns = np.s_[top : top + height, lefts[0] : lefts[-1] + width]
            colours = self.colours(fields[field], rows, columns)
            tiles += [colours[:, :, left - lefts[0] :][:, :, :width] for left in lefts]
        stack = torch.stack(tiles)
        if stack.isnan().any():  # missing pixels take their tile's mean colour
            means = stack.nanmean((2, 3), keepdim=True).nan_to_num(1)
            stack = torch.where(stack.isnan(), means, stack)
        return stack.clamp_(0, 1)

    def colours(self, field: Cube, rows: slice, columns: slice) -> Tensor:
        """(3, y, x), NaN where missing. Only the bands that matter are read."""
        if (key := bands_key(field)) not in self._mixers:
            mixer = self.weights @ self.bands.resampler(field)
            used = np.flatnonzero(mixer.any(axis=0))
            self._mixers[key] = used, mixer[:, used].astype(np.float32)
        used, mixer = self._mixers[key]
        values = calibrated(field, np.s_[used[0] : used[-1] + 1], rows, columns)[used - used[0]]
        return torch.tensordot(torch.from_numpy(mixer), torch.from_numpy(values), 1)

    def _strips(self, index: int, field: Cube) -> Iterator[Strip]:
        spans, counts = self.window(field), self.grid(field)
        height, width = (math.ceil(len(span) / n) for span, n in zip(spans, counts, strict=True))
        tops, lefts = (
            [span.start + start for start in tile_starts(len(span), side, count)]
            for span, side, count in zip(spans, (height, width), counts, strict=True)
        )
        return (Strip(index, top, lefts, (height, width)) for top in tops)
