"""How simulated tissue absorbs light, and how the camera records it."""

from dataclasses import dataclass

import numpy as np

from napari_mshan.phantom.anatomy import CYTOPLASM, MATERIALS, NUCLEI, Section

WAVELENGTHS = np.linspace(397, 1032, 128).round(2)
SCALE = 10_000
"""The stored value of a transmittance of 1."""

PEAKS = {
    "collagen": [(380, 70, 0.13), (560, 190, 0.05), (1020, 45, 0.025)],
    "cytoplasm": [(415, 22, 0.05), (500, 90, 0.09), (975, 35, 0.03)],
    "nuclei": [(390, 60, 0.12), (600, 130, 0.13)],
    "lipid": [(460, 40, 0.05), (930, 16, 0.06)],
    "blood": [(415, 14, 0.7), (542, 14, 0.22), (577, 11, 0.22), (500, 70, 0.1)],
}
"""Absorbance peaks as (centre nm, width nm, height). They are plausible, not measured."""


@dataclass(frozen=True)
class TissueModel:
    """What sets a phantom cohort's tumour slides apart, and what hides it."""

    signature: float = 0.025
    """The extra absorbance of a nest at its peaks, in natural-log units."""
    signature_nm: tuple[float, ...] = (620.0, 790.0)
    signature_width_nm: float = 14.0
    nuisance: float = 1.0
    """Scales the variation between patients, sections and lamps."""
    background: float = 0.12
    """The spread, over patients, of the signature in healthy tissue, as a share of a nest's."""
    vessels: float = 15.0
    """Per square millimetre."""
    nest_radius: tuple[float, float] = (8.0, 60.0)
    """The range of radii in pixels. A nest is never wider than half of its field."""
    one_nest_at_edge: bool = False
    tumour_grain: float = 1.0
    """The size of a tumour slide's fibres and nuclei, against a normal slide's."""
    tumour_lamp_tilt: float = 0.0
    """A confound: tumour slides' lamp is brighter by this share at the long end than the short."""

    @property
    def signature_shape(self) -> np.ndarray:
        """(band,), 1 at each peak."""
        return np.sum([_peak(nm, self.signature_width_nm) for nm in self.signature_nm], axis=0)


class Patient:
    """One person's chemistry, which their slides of both classes share."""

    def __init__(self, tissue_model: TissueModel, rng: np.random.Generator) -> None:
        def varied(spread: float) -> float:
            return float(np.exp(tissue_model.nuisance * spread * rng.standard_normal()))

        spectra = [
            sum(
                height * varied(0.12) * _peak(nm * varied(0.003), width)
                for nm, width, height in peaks
            )
            for peaks in PEAKS.values()
        ]
        scatter = 0.16 * varied(0.1) * (WAVELENGTHS / 550) ** (-1.1 * varied(0.1))
        self.spectra = np.stack([*spectra, scatter])
        # Healthy tissue carries some of the signature too, so that no mean gives the label away.
        self.background = tissue_model.background * rng.standard_normal()


class Scanner:
    """One slide on the microscope: its thickness and its lamp."""

    def __init__(
        self, tissue_model: TissueModel, patient: Patient, tumour: bool, rng: np.random.Generator
    ) -> None:
        self.tissue_model, self.patient = tissue_model, patient
        self.thickness = np.exp(0.1 * tissue_model.nuisance * rng.standard_normal())
        self.lamp = tissue_model.nuisance * rng.normal(0, (0.012, 0.008, 0.003))
        self.lamp[1] += tumour * tissue_model.tumour_lamp_tilt / 2

    def record(self, section: Section, rng: np.random.Generator) -> np.ndarray:
        """The stored values, (y, band, x) uint16."""
        height, width = section.shape
        tissue = np.clip(section.amounts[: len(MATERIALS) - 1].sum(axis=0), 0, 1)
        cells = np.clip(section.amounts[CYTOPLASM] + section.amounts[NUCLEI], 0, 1)
        background = self.patient.background + 0.04 * section.noise(30)
        signature = tissue * background + section.nests * cells * rng.uniform(0.9, 1.3)
        thickness = self.thickness * (1 + 0.04 * self.tissue_model.nuisance * section.noise(50))
        amounts = (np.concatenate([section.amounts, [signature]]) * thickness).astype(np.float32)
        spectra = np.vstack(
            [self.patient.spectra, self.tissue_model.signature * self.tissue_model.signature_shape]
        )

        ramp = np.linspace(-1, 1, len(WAVELENGTHS))
        lamp = np.polynomial.legendre.legval(ramp, self.lamp + rng.normal(0, (0.003, 0.001, 0)))
        bright = (SCALE * np.exp(lamp))[:, None].astype(np.float32)
        # A silicon sensor is least sensitive, and so noisiest, at both ends of its range.
        noise = (np.sqrt(SCALE) * (0.008 + 0.02 * ramp**6))[:, None].astype(np.float32)
        stored = np.empty((height, len(WAVELENGTHS), width), np.uint16)
        for y in range(height):
            light = bright * np.exp(
                -np.einsum("mb,mx->bx", spectra.astype(np.float32), amounts[:, y])
            )
            light += np.sqrt(light) * noise * rng.standard_normal(light.shape, np.float32)
            stored[y] = np.clip(light + 0.5, 0, 65535)
        return stored


def _peak(centre: float, width: float) -> np.ndarray:
    return np.exp(-0.5 * ((WAVELENGTHS - centre) / width) ** 2)
