"""Spectra of points and regions of a slide's mosaic, and pictures computed from all bands."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_mshan.io.cube import Cube
from napari_mshan.progress import Progress, with_progress
from napari_mshan.spectra.acquisition import DARKEST
from napari_mshan.spectra.basis import PixelStatistics
from napari_mshan.spectra.calibration import ALL, calibrated, quantity
from napari_mshan.spectra.display import Display, mosaic, within

Scale = Literal["stored values", "transmittance", "absorbance"]
STRIP_VALUES = 2_000_000


@dataclass(frozen=True, eq=False)
class SpectrumReader:
    """Every spectrum is on the display's bands."""

    display: Display

    @property
    def axis(self) -> np.ndarray:
        nm = self.display.wavelengths
        return self.display.slide.fields[0].bands + 1.0 if nm is None else nm

    @property
    def scales(self) -> list[Scale]:
        """Without a white reference, counts are never presented as absorbance."""
        known = all(quantity(field) == "transmittance" for field in self.display.slide.fields)
        return ["transmittance", "absorbance", "stored values"] if known else ["stored values"]

    def block(self, field: Cube, rows: slice, columns: slice, scale: Scale | None) -> np.ndarray:
        """(band, y, x); with no scale, the calibrated values whatever they are."""
        bands = self.display.stored_bands(field)
        if scale == "stored values":
            return field.data[:, rows, columns][bands].astype(np.float32)
        values = calibrated(field, ALL, rows, columns)[bands]
        return -np.log(np.maximum(values, DARKEST)) if scale == "absorbance" else values

    def at(self, y: float, x: float, scale: Scale | None) -> np.ndarray | None:
        """The spectrum of the pixel nearest a place in the mosaic; None in a gap."""
        slide = self.display.slide
        if (index := slide.field_at(round(y), round(x))) is None:
            return None
        field = slide.fields[index]
        row, column = round(y) - field.origin[0], round(x) - field.origin[1]
        return self.block(field, np.s_[row : row + 1], np.s_[column : column + 1], scale).ravel()

    def over(self, mask: np.ndarray, scale: Scale | None) -> tuple[np.ndarray, np.ndarray] | None:
        """The mean and standard deviation under a mask of the mosaic; None if it covers nothing."""
        moments = np.zeros((3, self.display.count))
        for field in self.display.slide.fields:
            field_mask = within(mask, field)
            used = np.flatnonzero(field_mask.any(axis=0))
            for rows in _strips(field):
                if field_mask[rows].any():
                    columns = np.s_[used[0] : used[-1] + 1]
                    values = self.block(field, rows, columns, scale)[
                        :, field_mask[rows, columns]
                    ].astype(float)
                    moments += [
                        np.isfinite(values).sum(axis=1),
                        np.nansum(values, axis=1),
                        np.nansum(values**2, axis=1),
                    ]
        if not moments[0].any():
            return None
        mean, squares = moments[1:] / np.where(moments[0], moments[0], np.nan)
        return mean, np.sqrt(np.maximum(squares - mean**2, 0))

    def sample(self, scale: Scale | None) -> np.ndarray:
        """(band, pixel), evenly over the slide."""
        fields = self.display.sampled_fields
        blocks = [self.block(f, *f.lattice(max(4, 32 // len(fields)), 64), scale) for f in fields]
        return np.hstack([block.reshape(len(block), -1) for block in blocks])

    def limits(self, scale: Scale) -> tuple[float, float]:
        """A plot's range, which a band of pure noise does not set."""
        ends = np.percentile(np.nan_to_num(self.sample(scale)), (0.5, 99.5), axis=1)
        widths = ends[1] - ends[0]
        ordinary = widths <= 3 * np.quantile(widths, 0.9)
        low, high = ends[0, ordinary].min(), ends[1, ordinary].max()
        margin = 0.05 * (high - low) or 1
        return float(low - margin), float(high + margin)

    def principal_components(self, progress: Progress, count: int = 3) -> list[np.ndarray]:
        """Mosaics of the leading components, after each band is scaled by its noise."""
        scale: Scale | None = "absorbance" if "absorbance" in self.scales else None
        sample = self.sample(scale)
        live = np.isfinite(sample).mean(axis=1) > 0.5
        pixels = sample[live][:, np.isfinite(sample[live]).all(axis=0)].T
        statistics = PixelStatistics([pixels], np.zeros((1, live.sum())))
        weights = statistics.whitening[:, :count].T.astype(np.float32)
        centre = (statistics.mean @ statistics.whitening)[:count, None, None]
        return self._pictures(
            lambda block: np.tensordot(weights, block[live], 1) - centre, scale, progress
        )

    def angles(self, reference: np.ndarray, progress: Progress) -> np.ndarray:
        """A mosaic of each pixel's angle, in degrees, from a calibrated spectrum."""
        live = np.isfinite(reference)
        unit = (reference[live] / np.linalg.norm(reference[live])).astype(np.float32)

        def angle(block: np.ndarray) -> np.ndarray:
            block = block[live]
            along = np.tensordot(unit, block, 1)
            return np.degrees(
                np.arctan2(np.linalg.norm(block - unit[:, None, None] * along, axis=0), along)
            )[None]

        return self._pictures(angle, None, progress)[0]

    def ratio(self, upper: int, lower: int) -> np.ndarray:
        top, bottom = (np.asarray(self.display.bands[band]) for band in (upper, lower))
        return np.divide(top, bottom, out=np.full_like(top, np.nan), where=bottom > 0)

    def _pictures(
        self, compute: Callable[[np.ndarray], np.ndarray], scale: Scale | None, progress: Progress
    ) -> list[np.ndarray]:
        slide = self.display.slide
        fields = [
            np.hstack(
                [
                    compute(self.block(field, rows, ALL, scale)).astype(np.float32)
                    for rows in _strips(field)
                ]
            )
            for field in with_progress(slide.fields, "Computing the layer", progress)
        ]
        return [mosaic(slide, pictures, np.nan) for pictures in zip(*fields, strict=True)]


def _strips(field: Cube) -> Iterator[slice]:
    step = max(1, STRIP_VALUES // (field.shape[0] * field.shape[2]))
    return (np.s_[start : start + step] for start in range(0, field.shape[1], step))
