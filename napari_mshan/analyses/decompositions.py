"""A slide as a few pictures, each with its spectrum: components, or abundances."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from napari_mshan.analyses.region_spectra import measure_regions, spectrum_reader
from napari_mshan.errors import InputError
from napari_mshan.evaluation import plots
from napari_mshan.evaluation.analysis import Analysis, Panel
from napari_mshan.progress import Progress, silent
from napari_mshan.spectra import components as fitting
from napari_mshan.spectra import unmixing
from napari_mshan.spectra.display import contrast_limits
from napari_mshan.spectra.exclusion import Exclusion
from napari_mshan.spectra.measuring import SpectrumReader
from napari_mshan.teaching.strokes import hex_colour_of

if TYPE_CHECKING:
    from pandas import DataFrame

PLOTTED_SIDE = 400


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition(Analysis):
    kind: str
    """'PCA', 'MNF' or 'Unmixing'."""
    reader: SpectrumReader
    pictures: dict[str, np.ndarray]
    """By name, (y, x) on the mosaic; NaN between the fields."""
    spectra: dict[str, np.ndarray]
    """The loadings or the endmembers."""
    colours: Sequence[str]
    explained: np.ndarray | None = None
    """Each component's share of the variance."""
    residual: np.ndarray | None = None
    """(y, x): the root mean square of what the endmembers leave."""

    @property
    def simulated(self) -> bool:  # type: ignore[override]
        return self.reader.display.slide.simulated

    @property
    def unit(self) -> str:
        return (
            "Loading"
            if self.residual is None
            else (self.reader.linear_scale or "stored values").capitalize()
        )

    def describe(self) -> list[str]:
        fit = (
            ""
            if self.residual is None
            else f"Median residual: {np.nanmedian(self.residual[::4, ::4]):.3g}"
        )
        return [f"{self.kind} of {self.reader.display.slide.name}: {', '.join(self._labels)}", fit]

    def draw_spectra(self, axes: Axes) -> None:
        parts = zip(self._labels, self.spectra.values(), self.colours, strict=True)
        curves = [plots.Curve(name, self.reader.axis, values, None, c) for name, values, c in parts]
        plots.spectra(axes, curves, self.unit, plots.band_axis_name(self.reader.bands))

    def make_tables(self) -> dict[str, DataFrame]:
        import pandas as pd

        columns = {f"{name} ({self.unit.lower()})": values for name, values in self.spectra.items()}
        spectra = pd.DataFrame({plots.band_column(self.reader.bands): self.reader.axis} | columns)
        if self.explained is None:
            return {"endmembers": spectra}
        shares = pd.DataFrame(
            {"component": list(self.spectra), "explained_variance": self.explained}
        )
        return {"loadings": spectra, "explained-variance": shares}

    def make_panels(self) -> dict[str, Panel]:
        """A large picture is thinned."""
        import pandas as pd

        name, table = next(iter(self.tables.items()))
        panels = {name: Panel(self.draw_spectra, table)}
        for number, (title, picture) in enumerate(self.pictures.items(), 1):
            step = -(-max(picture.shape) // PLOTTED_SIDE)
            thinned = picture[::step, ::step]
            data = pd.DataFrame(thinned, columns=range(0, picture.shape[1], step))
            panels[f"{self.kind.lower()}-{number}"] = Panel(
                partial(_draw_picture, title, thinned), data
            )
        return panels

    @property
    def _labels(self) -> list[str]:
        if self.explained is None:
            return list(self.spectra)
        return [
            f"{name} ({share:.1%})"
            for name, share in zip(self.spectra, self.explained, strict=True)
        ]


def components(
    slide: Any,
    method: fitting.Method = "pca",
    count: int = 3,
    *,
    exclude: Exclusion = None,
    progress: Progress = silent,
) -> Decomposition:
    """The leading principal components of a slide's absorbance, or with 'mnf' the least noisy."""
    return components_of(spectrum_reader(slide, exclude), method, count, progress)


def unmix(
    slide: Any,
    endmembers: Any = 2,
    *,
    scale: str | None = None,
    exclude: Exclusion = None,
    progress: Progress = silent,
) -> Decomposition:
    """Each pixel's absorbance as a non-negative sum of a few spectra.

    `endmembers` is how many to find; a table of spectra, whose `scale` may need saying; absorbance
    spectra, as (endmember, band) or by name; or regions, as `region_spectra` takes them.
    """
    reader = spectrum_reader(slide, exclude)
    return unmixed(reader, _endmembers(reader, endmembers, scale), progress)


def components_of(
    reader: SpectrumReader, method: fitting.Method, count: int, progress: Progress
) -> Decomposition:
    pictures, loadings, explained = fitting.components(reader, method, count, progress)
    names = [f"{'MNF' if method == 'mnf' else 'Component'} {n + 1}" for n in range(len(pictures))]
    return Decomposition(
        method.upper(),
        reader,
        dict(zip(names, pictures, strict=True)),
        dict(zip(names, loadings, strict=True)),
        [hex_colour_of(n + 1) for n in range(len(names))],
        explained,
    )


def unmixed(
    reader: SpectrumReader,
    endmembers: unmixing.Endmembers,
    progress: Progress,
    colours: Sequence[str] = (),
) -> Decomposition:
    pictures, residual = unmixing.abundances(reader, endmembers, progress)
    colours = colours or [hex_colour_of(n + 1) for n in range(len(pictures))]
    return Decomposition("Unmixing", reader, pictures, endmembers, colours, residual=residual)


def _endmembers(reader: SpectrumReader, given: Any, scale: str | None) -> unmixing.Endmembers:
    if isinstance(given, int | np.integer):
        return unmixing.find_endmembers(reader, int(given))
    if isinstance(given, str | PathLike):
        return unmixing.read_endmembers(Path(given).expanduser(), reader, scale)
    if (
        not isinstance(given, Mapping)
        and np.ndim(given) == 2
        and np.asarray(given).dtype.kind == "f"
    ):
        given = {f"Endmember {n}": spectrum for n, spectrum in enumerate(given, 1)}
    if isinstance(given, Mapping) and all(np.ndim(part) == 1 for part in given.values()):
        if any(len(part) != reader.display.count for part in given.values()):
            raise InputError(
                f"An endmember needs one value for each of the {reader.display.count} bands"
            )
        return {str(name): np.asarray(part, float) for name, part in given.items()}
    regions = measure_regions(reader, given, reader.linear_scale)
    return {region.name: region.measured.mean for region in regions}


def _draw_picture(title: str, picture: np.ndarray, axes: Axes) -> None:
    shown = axes.imshow(picture, cmap="gray", clim=contrast_limits(picture), interpolation="none")
    axes.figure.colorbar(shown, ax=axes, shrink=0.7)
    axes.set(title=title, xticks=[], yticks=[], frame_on=False)
