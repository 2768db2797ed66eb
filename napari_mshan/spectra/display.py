"""A slide as pictures: one band or pseudo-RGB, as a mosaic with good contrast."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.cube import Cube
from napari_mshan.io.slide import Slide
from napari_mshan.spectra.calibration import ALL, calibrated

RGB_NM = (640, 550, 460)
CONTRAST_PERCENTILES = (0.2, 99.8)
CONTRAST_FIELDS = 24


def mosaic(
    slide: Slide, pictures: Iterable[np.ndarray], fill: float = 0, step: int = 1
) -> np.ndarray:
    """Lay one (y, x) picture for each field, of every `step`-th pixel, at the field's origin."""
    height, width = (-(-side // step) + (step > 1) for side in slide.shape)
    canvas = np.full((height, width), fill, np.float32)
    for field, picture in zip(slide.fields, pictures, strict=True):
        top, left = (start // step for start in field.origin)
        canvas[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return canvas


def contrast_limits(values: np.ndarray) -> tuple[float, float]:
    values = values[np.isfinite(values)]
    low, high = np.percentile(values, CONTRAST_PERCENTILES) if len(values) else (0, 1)
    return float(low), float(high if high > low else low + max(1e-3 * abs(low), 1e-6))


class Display:
    """Bands are numbered in wavelength order, along the first field's usable bands."""

    def __init__(self, slide: Slide) -> None:
        self.slide, first = slide, slide.fields[0]
        self._stored: dict[Cube, np.ndarray] = {}
        self.count = len(first.bands)
        self.wavelengths = None if first.wavelengths is None else first.wavelengths[first.bands]
        for field in slide.fields:
            if (self.wavelengths is None or field.wavelengths is None) and field.shape[
                0
            ] != first.shape[0]:
                raise InputError(
                    f"{field.path}: it has {field.shape[0]} bands and {first.name} has "
                    f"{first.shape[0]}, with no wavelengths to match them by"
                )

    def label(self, band: int) -> str:
        if self.wavelengths is None:
            return f"band {self.slide.fields[0].bands[band] + 1}"
        return f"{self.wavelengths[band]:.0f} nm"

    def stored_bands(self, field: Cube) -> np.ndarray:
        """The field's own band nearest each of the display's."""
        if field not in self._stored:
            self._stored[field] = self.slide.fields[0].bands
            if self.wavelengths is not None and field.wavelengths is not None:
                distances = np.abs(field.wavelengths[field.bands] - self.wavelengths[:, None])
                self._stored[field] = field.bands[distances.argmin(axis=1)]
        return self._stored[field]

    @property
    def sampled_fields(self) -> tuple[Cube, ...]:
        return self.slide.fields[:: -(-len(self.slide.fields) // CONTRAST_FIELDS)]

    def band(self, band: int, step: int = 1) -> np.ndarray:
        """(y, x) calibrated values. Gaps and missing values are NaN."""
        every = np.s_[::step]
        stored = [self.stored_bands(field)[band] for field in self.slide.fields]
        pictures = (
            calibrated(f, np.s_[b : b + 1], every, every)[0]
            for f, b in zip(self.slide.fields, stored, strict=True)
        )
        return mosaic(self.slide, pictures, np.nan, step)

    def limits(self, band: int) -> tuple[float, float]:
        """Contrast limits for one band, shared by all fields."""
        values = np.concatenate(
            [sample[self.stored_bands(field)[band]] for field, sample in self._samples]
        )
        return contrast_limits(values)

    @cached_property
    def default_rgb(self) -> tuple[int, ...]:
        """The bands nearest 640, 550 and 460 nm; outside the visible, three spread evenly."""
        nm, shown = self.wavelengths, self._informative()
        if self.count == 3 and nm is None:
            return 0, 1, 2
        if nm is not None and nm[0] < 520 and nm[-1] > 590:
            return tuple(int(shown[np.abs(nm[shown] - wanted).argmin()]) for wanted in RGB_NM)
        return tuple(int(shown[round(share * (len(shown) - 1))]) for share in (0.8, 0.5, 0.2))

    def rgb(self, bands: tuple[int, ...] | None = None, step: int = 1) -> np.ndarray:
        """(y, x, 3) uint8. Each channel's brightest tissue is white, and all share one stretch."""
        bands = bands or self.default_rgb
        lows, highs = np.transpose([self.limits(band) for band in bands])
        if (lows > 0).all():  # one stretch keeps the hues, even on nearly clear tissue
            lows = highs * max(0, 1 - 1.1 * (1 - (lows / highs).min()))
        channels = []
        for band, low, high in zip(bands, lows.tolist(), highs.tolist(), strict=True):
            values = self.band(band, step)
            values -= low
            values *= 255 / (high - low)
            channels.append(
                np.fmin(np.fmax(values, 0, out=values), 255, out=values).astype(np.uint8)
            )
        return np.stack(channels, axis=-1)

    def _informative(self) -> np.ndarray:
        """The bands that are neither missing nor constant in the first field."""
        field, sample = self._samples[0]
        values = sample[field.bands]
        varied = np.flatnonzero(np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1))
        return varied if len(varied) else np.arange(self.count)

    @cached_property
    def _samples(self) -> list[tuple[Cube, np.ndarray]]:
        fields = self.sampled_fields
        rows = max(4, 64 // len(fields))
        return [
            (f, calibrated(f, ALL, *f.lattice(rows, 96)).reshape(f.shape[0], -1)) for f in fields
        ]
