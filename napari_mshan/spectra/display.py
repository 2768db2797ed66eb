"""A slide as pictures: one band or pseudo-RGB, as a mosaic with good contrast."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.bag import FeatureBag
from napari_mshan.io.calibration import ALL, calibrated
from napari_mshan.io.cube import Cube, spread
from napari_mshan.io.scan import Scan
from napari_mshan.io.slide import Slide
from napari_mshan.spectra.lazy_image import LazyImage, as_slice, pasted

RGB_NM = (640, 550, 460)
CONTRAST_PERCENTILES = (0.2, 99.8)
CONTRAST_FIELDS, HELD_FIELDS = 24, 48


def mosaic(slide: Slide, pictures: Iterable[np.ndarray], fill: float = 0) -> np.ndarray:
    """Lay one (y, x) picture for each field at the field's origin."""
    canvas = np.full(slide.shape, fill, np.float32)
    for field, picture in zip(slide.fields, pictures, strict=True):
        within(canvas, field)[:] = picture
    return canvas


def within(picture: np.ndarray, field: Cube) -> np.ndarray:
    """A field's part of a mosaic."""
    top, left = field.origin
    return picture[top : top + field.shape[1], left : left + field.shape[2]]


def contrast_limits(values: np.ndarray) -> tuple[float, float]:
    values = values[np.isfinite(values)]
    low, high = np.percentile(values, CONTRAST_PERCENTILES) if len(values) else (0, 1)
    return float(low), float(high if high > low else low + max(1e-3 * abs(low), 1e-6))


class Display:
    """Bands are numbered in wavelength order, along the first field's usable bands."""

    def __init__(self, slide: Slide) -> None:
        self.slide, first = slide, slide.fields[0]
        self._stored: dict[Cube, np.ndarray] = {}
        self._maps: dict[Cube, tuple[object, Cube]] = {}
        self.count = len(first.bands)
        self.wavelengths = None if first.wavelengths is None else first.wavelengths[first.bands]
        for field in slide.kinds:
            if (self.wavelengths is None or field.wavelengths is None) and field.shape[
                0
            ] != first.shape[0]:
                raise InputError(
                    f"{field.path}: it has {field.shape[0]} bands and {first.name} has "
                    f"{first.shape[0]}, with no wavelengths to match them by"
                )

    @property
    def axis(self) -> np.ndarray:
        """Nanometres, or band numbers from 1."""
        return self.slide.fields[0].bands + 1.0 if self.wavelengths is None else self.wavelengths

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
    def sampled_fields(self) -> Sequence[Cube]:
        return spread(self.slide.fields, CONTRAST_FIELDS)

    @property
    def bands(self) -> LazyImage:
        """(band, y, x) calibrated values. Gaps and missing values are NaN."""

        def read(bands: range, rows: range, columns: range) -> np.ndarray:
            planes = [self._band(band, rows, columns) for band in bands]
            return planes[0] if len(planes) == 1 else np.stack(planes)

        return LazyImage.of((self.count, *self.slide.shape), read)

    def limits(self, band: int) -> tuple[float, float]:
        """Contrast limits for one band, shared by all fields."""
        rows = [sample[int(self.stored_bands(field)[band])] for field, sample in self._samples]
        values = np.concatenate(rows)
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

    def rgb(self, bands: tuple[int, ...] | None = None) -> LazyImage:
        """(y, x, 3) uint8. Each channel's brightest tissue is white, and all share one stretch."""
        if self.slide.scan:
            return _scan_image(self.slide.scan)
        shown = bands or self.default_rgb
        lows, highs = np.transpose([self.limits(band) for band in shown])
        if (lows > 0).all():  # one stretch keeps the hues, even on nearly clear tissue
            lows = highs * max(0, 1 - 1.1 * (1 - (lows / highs).min()))

        def read(rows: range, columns: range, colours: range) -> np.ndarray:
            picture = np.empty((len(rows), len(columns), len(colours)), np.uint8)
            for place, colour in enumerate(colours):
                values = self._band(shown[colour], rows, columns)
                values -= float(lows[colour])
                values *= float(255 / (highs[colour] - lows[colour]))
                picture[..., place] = np.fmin(np.fmax(values, 0, out=values), 255, out=values)
            return picture

        return LazyImage.of((*self.slide.shape, 3), read, np.uint8)

    def _band(self, band: int, rows: range, columns: range) -> np.ndarray:
        def read(field: Cube, *window: range) -> np.ndarray:
            stored = self.stored_bands(field)[band]
            return calibrated(
                self._held(field), np.s_[stored : stored + 1], *map(as_slice, window)
            )[0]

        patches = (
            (field.origin, field.extent, partial(read, field)) for field in self.slide.fields
        )
        return pasted(patches, rows, columns, np.nan)

    def _held(self, field: Cube) -> Cube:
        """The field, on one map of its file: mapping anew takes most of a band's time.

        A map of a file that has since been cut short would crash the program, so it is dropped.
        """
        if len(self.slide.fields) > HELD_FIELDS:
            return field
        with naming_errors(field.path):
            version = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, field.files)]
        if field not in self._maps or self._maps[field][0] != version:
            data = field.data
            self._maps[field] = version, replace(field, read=lambda: data)
        return self._maps[field][1]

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


def _scan_image(scan: Scan | FeatureBag) -> LazyImage:
    def read(rows: range, columns: range, colours: range) -> np.ndarray:
        step, coarse = min(rows.step, columns.step), scan.overview_step
        if step >= coarse:
            picture = scan.overview[np.array(rows) // coarse][:, np.array(columns) // coarse]
        else:
            corner = (rows.start - step // 2, columns.start - step // 2)
            down, across = rows.step // step, columns.step // step
            picture = scan.picture(corner, step, (len(rows) * down, len(columns) * across))
            picture = picture[::down, ::across]
        return picture[..., as_slice(colours)]

    return LazyImage.of((*scan.shape, 3), read, np.uint8)
