"""Spectra of points and regions of a slide's mosaic, and pictures computed from all bands."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from napari_mshan.io.calibration import ALL, calibrated, quantity
from napari_mshan.io.cube import Cube
from napari_mshan.progress import Progress, with_progress
from napari_mshan.spectra.acquisition import DARKEST
from napari_mshan.spectra.display import Display, mosaic
from napari_mshan.spectra.resampling import Bands

Scale = Literal["stored values", "transmittance", "absorbance"]
STRIP_VALUES, SAMPLED_PIXELS = 1_000_000, 1500


class Measurement(NamedTuple):
    """Of a region. Each spectrum is NaN at the excluded bands."""

    mean: np.ndarray
    sd: np.ndarray
    pixels: int
    sample: np.ndarray
    """(pixel, band): some of its pixels, in reading order."""


@dataclass(frozen=True, eq=False)
class SpectrumReader:
    """Every spectrum is on the display's bands."""

    display: Display
    excluded: tuple[int, ...] = ()

    @property
    def axis(self) -> np.ndarray:
        return self.display.axis

    @property
    def bands(self) -> Bands:
        return Bands(self.display.count, self.display.wavelengths)

    @cached_property
    def kept(self) -> np.ndarray:
        """The bands that are neither excluded nor mostly missing."""
        known = np.isfinite(self.sample(None)).mean(axis=1)
        return np.flatnonzero(known >= known.max() / 2)

    @property
    def linear_scale(self) -> Scale | None:
        """The one on which absorbers add up, by the Beer-Lambert law, if the slide has it."""
        return "absorbance" if "absorbance" in self.scales else None

    @property
    def scales(self) -> list[Scale]:
        """Without a white reference, counts are never presented as absorbance."""
        known = all(quantity(field) == "transmittance" for field in self.display.slide.fields)
        return ["transmittance", "absorbance", "stored values"] if known else ["stored values"]

    def block(self, field: Cube, rows: slice, columns: slice, scale: Scale | None) -> np.ndarray:
        """(band, y, x); with no scale, the calibrated values whatever they are."""
        if scale == "stored values":
            values = field.data[:, rows, columns].astype(np.float32)
        else:
            values = calibrated(field, ALL, rows, columns)
        if not np.array_equal(bands := self.display.stored_bands(field), range(len(values))):
            values = values[bands]
        if scale == "absorbance":
            np.negative(np.log(np.maximum(values, DARKEST, out=values), out=values), out=values)
        values[list(self.excluded)] = np.nan
        return values

    def at(self, y: float, x: float, scale: Scale | None) -> np.ndarray | None:
        """The spectrum of the pixel nearest a place in the mosaic; None in a gap."""
        slide = self.display.slide
        if (index := slide.field_at(round(y), round(x))) is None:
            return None
        field = slide.fields[index]
        row, column = round(y) - field.origin[0], round(x) - field.origin[1]
        return self.block(field, np.s_[row : row + 1], np.s_[column : column + 1], scale).ravel()

    def over(
        self, mask: np.ndarray, scale: Scale | None, corner: tuple[int, int] = (0, 0)
    ) -> Measurement | None:
        """Under a mask whose `corner` lies at a place in the mosaic; None if it covers nothing."""
        moments, samples = np.zeros((3, self.display.count)), []
        step, shift = 1 + np.count_nonzero(mask) // SAMPLED_PIXELS, None
        for field in self.display.slide.fields:
            top, left = np.subtract(field.origin, corner).tolist()
            inside = mask[
                max(top, 0) : max(top + field.shape[1], 0),
                max(left, 0) : max(left + field.shape[2], 0),
            ]
            if not len(used := np.flatnonzero(inside.any(axis=0))):
                continue
            down, across = max(-top, 0), max(-left, 0)
            inside, columns = (
                inside[:, used[0] : used[-1] + 1],
                np.s_[across + used[0] : across + used[-1] + 1],
            )
            for rows in _strips(len(inside), field.shape[0] * inside.shape[1]):
                if inside[rows].any():
                    strip = self.block(
                        field, np.s_[down + rows.start : down + rows.stop], columns, scale
                    )
                    values = strip.transpose(1, 2, 0)[inside[rows]]
                    samples.append(values[::step].copy())
                    # Sums about a value near the mean keep their precision in float32.
                    shift = np.nan_to_num(values[0]) if shift is None else shift
                    values -= shift
                    values[unknown := np.isnan(values)] = 0
                    moments += [
                        len(values) - unknown.sum(axis=0),
                        values.sum(axis=0),
                        np.einsum("pb,pb->b", values, values),
                    ]
        if not moments[0].any():
            return None
        mean, squares = moments[1:] / np.where(moments[0], moments[0], np.nan)
        deviation = np.sqrt(np.maximum(squares - mean**2, 0))
        return Measurement(mean + shift, deviation, int(moments[0].max()), np.vstack(samples))

    def sample(self, scale: Scale | None) -> np.ndarray:
        """(band, pixel), evenly over the slide."""
        fields = self.display.sampled_fields
        blocks = [self.block(f, *f.lattice(max(4, 32 // len(fields)), 64), scale) for f in fields]
        return np.hstack([block.reshape(len(block), -1) for block in blocks])

    def limits(self, scale: Scale) -> tuple[float, float]:
        """A plot's range, which a band of pure noise does not set."""
        ends = np.percentile(np.nan_to_num(self.sample(scale)[self.kept]), (0.5, 99.5), axis=1)
        widths = ends[1] - ends[0]
        ordinary = widths <= 3 * np.quantile(widths, 0.9)
        low, high = ends[0, ordinary].min(), ends[1, ordinary].max()
        margin = 0.05 * (high - low) or 1
        return float(low - margin), float(high + margin)

    def angles(self, reference: np.ndarray, progress: Progress) -> np.ndarray:
        """A mosaic of each pixel's angle, in degrees, from a calibrated spectrum."""
        unit = reference[self.kept] / np.linalg.norm(np.nan_to_num(reference[self.kept]))
        unit = np.nan_to_num(unit).astype(np.float32)

        def angle(pixels: np.ndarray) -> np.ndarray:
            along = unit @ pixels
            pixels -= unit[:, None] * along[:, None]
            across = np.sqrt(np.einsum("ybx,ybx->yx", pixels, pixels))
            return np.degrees(np.arctan2(across, along))[:, None]

        return self.pictures(angle, None, progress)[0]

    def ratio(self, upper: int, lower: int) -> np.ndarray:
        top, bottom = (np.asarray(self.display.bands[band]) for band in (upper, lower))
        return np.divide(top, bottom, out=np.full_like(top, np.nan), where=bottom > 0)

    def pictures(
        self, compute: Callable[[np.ndarray], np.ndarray], scale: Scale | None, progress: Progress
    ) -> list[np.ndarray]:
        """Mosaics, from a function of strips: (y, kept band, x) to (y, picture, x)."""
        slide, fields = self.display.slide, []
        kept = self.kept if len(self.kept) < self.display.count else ALL
        for field in with_progress(slide.fields, "Computing the layer", progress):
            strips = _strips(field.shape[1], field.shape[0] * field.shape[2])
            blocks = (
                self.block(field, rows, ALL, scale).swapaxes(0, 1)[:, kept] for rows in strips
            )
            fields.append(np.vstack(list(map(compute, blocks)), dtype=np.float32).swapaxes(0, 1))
        return [mosaic(slide, pictures, np.nan) for pictures in zip(*fields, strict=True)]


def _strips(height: int, values_a_row: int) -> Iterator[slice]:
    step = max(1, STRIP_VALUES // values_a_row)
    return (np.s_[start : min(start + step, height)] for start in range(0, height, step))
