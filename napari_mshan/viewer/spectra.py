"""The Spectra dock's state: the bands left out, the spectra in view, and those that are pinned."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_mshan.analyses.region_spectra import RegionSpectra, RegionSpectrum, distinctly_named
from napari_mshan.progress import Progress, with_progress
from napari_mshan.spectra.display import Display
from napari_mshan.spectra.exclusion import excluded_bands
from napari_mshan.spectra.measuring import Scale, SpectrumReader
from napari_mshan.spectra.resampling import Bands
from napari_mshan.viewer.regions import Region, drawn_regions
from napari_mshan.viewer.state import ViewerState

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result

WHOLE, DRAWN = "the whole slide", "the drawn regions"
MOST_PLOTTED = 12


class Attention(NamedTuple):
    bands: Bands
    weights: np.ndarray
    title: str


class Pin(NamedTuple):
    """A spectrum that stays when its slide goes."""

    fingerprint: str
    by_scale: dict[Scale, RegionSpectrum]
    in_nanometres: bool
    simulated: bool


class SpectraState:
    def __init__(self, state: ViewerState, classes: Callable[[], Mapping[int, str]]) -> None:
        self.state, self._classes = state, classes
        self.pins: list[Pin] = []
        self.exclusion: str | None = None
        """As typed; None for the bands that each slide has flagged."""
        self._reader: tuple[Display, str | None, SpectrumReader] | None = None

    def regions(self) -> list[Region]:
        slide = self.state.slide
        return (
            drawn_regions(self.state.layer_manager, slide.shape, self._classes()) if slide else []
        )

    def pin(self, pins: Sequence[Pin]) -> None:
        """Pinning a region again changes nothing."""
        for pin in pins:
            scale, spectrum = next(iter(pin.by_scale.items()))
            if not _is_among(spectrum, [known.by_scale.get(scale) for known in self.pins]):
                self.pins.append(pin)

    def reader(self, display: Display) -> SpectrumReader:
        """For a job, since finding the flagged bands reads the slide."""
        known, wanted = self._reader, self.exclusion
        if not known or known[:2] != (display, wanted):
            reader = SpectrumReader(display, excluded_bands(display, wanted))
            known = self._reader = display, wanted, reader
        return known[2]

    def measure(
        self, reader: SpectrumReader, regions: Sequence[Region], scale: Scale, progress: Progress
    ) -> RegionSpectra:
        """The pinned spectra that can share a plot with this slide's, and then its regions."""
        slide, nm = reader.display.slide, reader.display.wavelengths is not None
        live = [r.measure(reader, scale) for r in with_progress(regions, "Measuring", progress)]
        pins = [
            pin
            for pin in self.pins
            if scale in pin.by_scale
            and pin.in_nanometres == nm
            and not (pin.fingerprint == slide.fingerprint and _is_among(pin.by_scale[scale], live))
        ]
        spectra = distinctly_named([*(pin.by_scale[scale] for pin in pins), *filter(None, live)])
        simulated = slide.simulated or any(pin.simulated for pin in pins)
        return RegionSpectra(spectra, reader.bands, scale, simulated)


def pins_of(reader: SpectrumReader, regions: Sequence[Region], progress: Progress) -> list[Pin]:
    slide, pins = reader.display.slide, []
    for region in with_progress(regions, "Measuring", progress):
        named = region._replace(name=f"{slide.name}: {region.name}")
        measured = {scale: named.measure(reader, scale) for scale in reader.scales}
        if by_scale := {scale: spectrum for scale, spectrum in measured.items() if spectrum}:
            nm = reader.display.wavelengths is not None
            pins.append(Pin(slide.fingerprint, by_scale, nm, slide.simulated))
    return pins


def attention_in(
    result: Result, index: int, name: str, regions: Sequence[Region]
) -> Attention | None:
    """`index` counts the whole slide, the drawn regions, then the fields."""
    if index == 1:
        mask = np.zeros(result.slide.shape, bool)
        for region in regions:
            region.paint(mask)
        weights = result.band_attention_in(mask) if mask.any() else None
    else:
        weights = result.band_attention if index < 1 else result.band_attention_in(index - 2)
    title = f"Attention in {name}" + " (NOT VALID)" * (not result.valid)
    title += ": mostly shape's three colours" * result.rests_on_shape
    return (
        None if weights is None else Attention(result.model.card.acquisition.bands, weights, title)
    )


def _is_among(pinned: RegionSpectrum, live: Sequence[RegionSpectrum | None]) -> bool:
    mean = pinned.measured.mean
    return any(np.array_equal(mean, other.measured.mean, equal_nan=True) for other in live if other)
