"""The spectra of regions, on one slide or several, and how two of them differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from napari_mshan.errors import InputError
from napari_mshan.evaluation import plots
from napari_mshan.evaluation.analysis import Analysis, Panel
from napari_mshan.io.slide import open_slide
from napari_mshan.spectra.display import Display
from napari_mshan.spectra.exclusion import Exclusion, excluded_bands
from napari_mshan.spectra.measuring import Measurement, Scale, SpectrumReader
from napari_mshan.spectra.resampling import Bands
from napari_mshan.teaching.strokes import hex_colour_of

if TYPE_CHECKING:
    from pandas import DataFrame

FEWEST_PIXELS = 8
"""Of each region, for a classifier to be tested on half of them."""


class RegionSpectrum(NamedTuple):
    name: str
    colour: str
    axis: np.ndarray
    measured: Measurement

    @property
    def curve(self) -> plots.Curve:
        mean, sd, pixels, _ = self.measured
        return plots.Curve(self.name, self.axis, mean, sd if pixels > 1 else None, self.colour)

    def on(self, axis: np.ndarray) -> Measurement:
        """Interpolated to other bands, and NaN beyond its own."""
        if np.array_equal(axis, self.axis):
            return self.measured

        def move(values: np.ndarray) -> np.ndarray:
            return np.interp(axis, self.axis, values, left=np.nan, right=np.nan)

        mean, sd, pixels, sample = self.measured
        return Measurement(move(mean), move(sd), pixels, np.array(list(map(move, sample))))


class Contrast(NamedTuple):
    """The second region against the first."""

    first: RegionSpectrum
    second: RegionSpectrum
    difference: np.ndarray
    """(band,), on the first's bands."""
    effect: np.ndarray
    """The same in pooled standard deviations: Cohen's d."""
    angle: float
    """Degrees, between the mean spectra."""
    auc: float
    """Of a linear discriminant, trained on one half of each region and tested on the other."""

    def __str__(self) -> str:
        regions = (f"{r.name} ({r.measured.pixels:,} pixels)" for r in (self.second, self.first))
        text = f"{' against '.join(regions)}: spectral angle {self.angle:.1f}°."
        if np.isnan(self.auc):
            return f"{text} Separability needs {FEWEST_PIXELS} pixels in each."
        best = int(np.nan_to_num(np.abs(self.effect)).argmax())
        return (
            f"{text} Their pixels separate at AUC {self.auc:.3f}. They differ most at "
            f"{self.first.axis[best]:.0f}, by {self.effect[best]:+.1f} standard deviations."
        )


def contrast(first: RegionSpectrum, second: RegionSpectrum) -> Contrast:
    one, other = first.measured, second.on(first.axis)
    difference = other.mean - one.mean
    if not (shared := np.isfinite(difference)).any():
        raise InputError(f"{first.name} and {second.name} have no band in common")
    pooled = np.sqrt((one.sd**2 + other.sd**2) / 2)
    effect = difference / np.where(pooled > 0, pooled, np.nan)
    a, b = one.mean[shared], other.mean[shared]
    cosine = a @ b / max(float(np.linalg.norm(a) * np.linalg.norm(b)), 1e-300)
    separability = _held_out_auc(one.sample[:, shared], other.sample[:, shared])
    return Contrast(
        first, second, difference, effect, np.degrees(np.arccos(min(cosine, 1))), separability
    )


@dataclass(frozen=True, eq=False, repr=False)
class RegionSpectra(Analysis):
    spectra: Sequence[RegionSpectrum]
    bands: Bands
    scale: Scale
    simulated: bool = False
    pair: Contrast | None = None

    def __add__(self, other: RegionSpectra) -> RegionSpectra:
        """Those of two slides together."""
        if other.scale != self.scale or (other.bands.wavelengths is None) != (
            self.bands.wavelengths is None
        ):
            raise InputError(
                "Spectra go together only on one scale, and all with wavelengths or none"
            )
        spectra = distinctly_named([*self.spectra, *other.spectra])
        return replace(self, spectra=spectra, simulated=self.simulated or other.simulated)

    def compare(self, first: str, second: str) -> RegionSpectra:
        """The same, with the difference and the separability of two regions, by name."""
        named = {spectrum.name: spectrum for spectrum in self.spectra}
        if missing := [name for name in (first, second) if str(name) not in named]:
            raise InputError(f"There is no region {missing[0]!r}: choose from {', '.join(named)}")
        return replace(self, pair=contrast(named[str(first)], named[str(second)]))

    def describe(self) -> list[str]:
        return [f"The {self.scale} of {len(self.spectra)} regions", str(self.pair or "")]

    def make_tables(self) -> dict[str, DataFrame]:
        """Spectra from different cameras each keep their own bands."""
        import pandas as pd

        columns = {}
        for name, _, axis, (mean, sd, pixels, _) in self.spectra:
            columns[f"{name} ({self.scale})"] = pd.Series(mean, axis)
            if pixels > 1:
                columns[f"{name} (sd)"] = pd.Series(sd, axis)
                columns[f"{name} (pixels)"] = pd.Series(pixels, axis)
        if pair := self.pair:
            title = f"{pair.second.name} less {pair.first.name} (difference)"
            columns[title] = pd.Series(pair.difference, pair.first.axis)
        unique = {name: column[~column.index.duplicated()] for name, column in columns.items()}
        table = pd.DataFrame(unique).sort_index().rename_axis(plots.band_column(self.bands))
        tables = {"spectra": table.reset_index()}
        if pair:
            names = {"first": pair.first.name, "second": pair.second.name}
            counts = {
                "first_pixels": pair.first.measured.pixels,
                "second_pixels": pair.second.measured.pixels,
            }
            tables["separability"] = pd.DataFrame(
                [names | counts | {"angle": pair.angle, "auc": pair.auc}]
            )
        return tables

    def make_panels(self) -> dict[str, Panel]:
        curves, table = [spectrum.curve for spectrum in self.spectra], self.tables["spectra"]
        axis = plots.band_axis_name(self.bands)
        draw = partial(plots.spectra, curves=curves, unit=self.scale.capitalize(), xlabel=axis)
        panels = {"spectra": Panel(draw, table)}
        if self.pair:
            panels["difference"] = Panel(
                partial(draw_difference, self.pair, axis), table.iloc[:, [0, -1]]
            )
        return panels


def draw_difference(pair: Contrast, xlabel: str, axes: Axes) -> None:
    axes.axhline(0, color="grey", linewidth=0.6)
    axes.plot(pair.first.axis, pair.difference, color=pair.second.colour)
    axes.set(xlabel=xlabel, ylabel="Difference")
    axes.set_title(f"{pair.second.name} less {pair.first.name}", parse_math=False)
    axes.margins(x=0)


def distinctly_named(spectra: Sequence[RegionSpectrum]) -> list[RegionSpectrum]:
    taken: dict[str, RegionSpectrum] = {}
    for spectrum in spectra:
        names = (spectrum.name + f" #{n}" * (n > 1) for n in count(1))
        name = next(name for name in names if name not in taken)
        taken[name] = spectrum._replace(name=name)
    return list(taken.values())


def region_spectra(
    slide: Any, regions: Any, *, scale: Scale | None = None, exclude: Exclusion = None
) -> RegionSpectra:
    """The mean and standard deviation in each region of a slide's mosaic.

    `regions` is a (y, x) mask, an array of labels where 0 is none, or masks by name. The `scale`
    is transmittance if the slide has it. Unless `exclude` lists bands, dead and noisy ones are
    left out.
    """
    reader = spectrum_reader(slide, exclude)
    if (scale := scale or reader.scales[0]) not in reader.scales:
        raise InputError(f"The scale must be one of {', '.join(reader.scales)}, not {scale!r}")
    spectra = measure_regions(reader, regions, scale)
    return RegionSpectra(spectra, reader.bands, scale, reader.display.slide.simulated)


def measure_regions(
    reader: SpectrumReader, regions: Any, scale: Scale | None
) -> list[RegionSpectrum]:
    spectra = []
    for name, (label, mask) in _named_masks(reader, regions).items():
        if not (measured := reader.over(mask, scale)):
            raise InputError(f"The region {name} covers no pixel of a field")
        spectra.append(RegionSpectrum(name, hex_colour_of(label), reader.axis, measured))
    return spectra


def spectrum_reader(slide: Any, exclude: Exclusion) -> SpectrumReader:
    if (opened := open_slide(slide)).scan:
        raise InputError(f"{opened.path}: a colour scan or a feature bag has no spectra")
    return SpectrumReader(display := Display(opened), excluded_bands(display, exclude))


def _named_masks(reader: SpectrumReader, regions: Any) -> dict[str, tuple[int, np.ndarray]]:
    """Each with its label, or its place in the order."""
    shape = reader.display.slide.shape

    def checked(values: Any) -> np.ndarray:
        array = np.asarray(values)
        if array.shape != shape or array.dtype.kind not in "biu":
            raise InputError(
                f"A region is a {shape} array of booleans or whole numbers, like the slide's "
                f"mosaic, and this is {array.shape} of {array.dtype}"
            )
        return array

    if isinstance(regions, Mapping):
        masks = {str(name): (n, checked(regions[name]) != 0) for n, name in enumerate(regions, 1)}
    else:
        labels = checked(regions).astype(int)
        masks = {str(n): (n, labels == n) for n in np.unique(labels[labels > 0]).tolist()}
    if not masks:
        raise InputError("No region was given: every label is 0")
    return masks


def _held_out_auc(first: np.ndarray, second: np.ndarray) -> float:
    """Neighbouring pixels are alike, so each region is cut in two, and not split at random."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    from napari_mshan.evaluation.metrics import auc

    first, second = (pixels[np.isfinite(pixels).all(axis=1)] for pixels in (first, second))
    if min(len(first), len(second)) < FEWEST_PIXELS:
        return np.nan
    pixels, labels = np.vstack([first, second]), np.repeat([False, True], [len(first), len(second)])
    upper = np.concatenate([np.arange(len(part)) < len(part) / 2 for part in (first, second)])
    areas = []
    for trained in (upper, ~upper):
        model = LinearDiscriminantAnalysis("lsqr", shrinkage="auto").fit(
            pixels[trained], labels[trained]
        )
        areas.append(auc(labels[~trained], model.decision_function(pixels[~trained])))
    return float(np.mean(areas))
