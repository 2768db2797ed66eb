"""The kind of measurement that a model reads, and the one that a cohort's slides share."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel, PositiveFloat

from napari_mshan.io.calibration import ALL, Quantity, calibrated, quantity
from napari_mshan.io.cube import Cube, Modality
from napari_mshan.io.slide import SAME_MAGNIFICATION, Slide
from napari_mshan.settings.pipeline import PreprocessingSettings
from napari_mshan.spectra.resampling import Bands

DARKEST = 0.005
"""Below this share of the usual brightness, a value is only noise."""
PICTURE_FLARE = 0.25


class Acquisition(BaseModel, frozen=True):
    modality: Modality
    band_count: int
    wavelengths: list[float] | None
    quantity: Quantity
    floor: PositiveFloat
    """Calibrated values are raised to this before the logarithm."""
    pixel_size: PositiveFloat | None
    """Micrometres a pixel of the fields."""
    band_width: PositiveFloat | None = None
    """Nanometres, for a few chosen bands, which are narrower than the gaps between them."""
    flare: float = 0.0
    """Added before the logarithm. A picture's dark values are too coarse to be stretched."""
    magnification_tolerance: float = SAME_MAGNIFICATION
    most_enlargement: float = 2.1
    """Of a scan whose pixels are coarser than the model's."""
    encoder: str | None = None
    """That made a feature bag, if the bags name it."""

    @property
    def bands(self) -> Bands:
        return Bands(
            self.band_count,
            None if self.wavelengths is None else np.array(self.wavelengths),
            self.band_width,
        )

    def other_magnification(self, slide: Slide) -> str | None:
        """A scan is rescaled to the model's pixels, but that cannot supply missing detail."""
        bag = slide.modality is Modality.FEATURES
        ours, theirs = self.pixel_size, slide.resolution if bag else slide.pixel_size
        if not (ours and theirs) or math.isclose(
            ours, theirs, rel_tol=self.magnification_tolerance
        ):
            return None
        if slide.scan and not bag and theirs <= self.most_enlargement * ours:
            return None
        unit = "tiles" if bag else "pixels"
        return f"{slide.name} has {unit} of {theirs:g} µm, and the model needs {ours:g} µm"

    def other_features(self, field: Cube) -> str | None:
        """Features mean something only to a model of the same encoder."""
        if Modality.FEATURES not in (field.modality, self.modality):
            return None
        if field.modality is not self.modality:
            return (
                "it is a feature bag, and the model needs pixels"
                if field.modality is Modality.FEATURES
                else "it holds pixels, and the model needs a feature bag"
            )
        if field.shape[0] != self.band_count:
            return f"it has {field.shape[0]} features a tile, and the model needs {self.band_count}"
        if self.encoder and field.encoder and self.encoder.lower() != field.encoder.lower():
            return f"its encoder is {field.encoder!r}, and the model needs {self.encoder!r}"
        return None


def common_acquisition(
    slides: Mapping[str, Slide], settings: PreprocessingSettings
) -> tuple[Acquisition | None, list[str]]:
    """What most slides have, over the range common to all; and, by key, the slides that differ."""
    fields = [field for slide in slides.values() for field in slide.kinds]
    if not fields:
        return None, []

    def kind(field: Cube) -> tuple[Quantity, bool, int]:
        return quantity(field), field.wavelengths is None, field.shape[0]

    usual = Counter(map(kind, fields)).most_common(1)[0][0]
    first = next(field for field in fields if kind(field) == usual)
    wavelengths = band_width = None
    if first.wavelengths is not None:
        listed = [f.wavelengths.take(f.bands) for f in fields if f.wavelengths is not None]
        spans = np.array([nm.take([0, -1]) for nm in listed])
        low = max(spans[:, 0].max() - 0.5, settings.min_wavelength or 0)
        high = min(spans[:, 1].min() + 0.5, settings.max_wavelength or np.inf)
        wavelengths = [
            nm for nm in np.unique(first.wavelengths[first.bands]).tolist() if low <= nm <= high
        ]
        if not wavelengths:
            return None, [
                f"no band is common to every slide and in range ({low:.0f} to {high:.0f} nm)"
            ]
        if settings.bands and len(wavelengths) > 1:
            band_width = float(np.median(np.diff(wavelengths)))
            wanted = np.array(settings.bands.split(","), float)
            distances = np.abs(wanted[:, None] - wavelengths)
            if (far := distances.min(axis=1) > band_width).any():
                return None, [f"the slides have no band near {wanted[far][0]:g} nm"]
            wavelengths = [wavelengths[index] for index in np.unique(distances.argmin(axis=1))]
    elif settings.min_wavelength or settings.max_wavelength or settings.bands:
        return None, ["a wavelength range is set, but the slides state no wavelengths"]
    sizes = Counter(slide.resolution for slide in slides.values() if slide.resolution)
    encoders = Counter(field.encoder for field in fields if field.encoder)
    flared = first.modality is Modality.PICTURE and quantity(first) == "transmittance"
    acquisition = Acquisition(
        modality=first.modality,
        flare=PICTURE_FLARE * flared,
        band_count=first.shape[0] if wavelengths is None else len(wavelengths),
        wavelengths=wavelengths,
        band_width=band_width,
        quantity=quantity(first),
        floor=DARKEST * _brightness(first),
        pixel_size=sizes.most_common(1)[0][0] if sizes else None,
        encoder=encoders.most_common(1)[0][0] if encoders else None,
    )
    return acquisition, [
        f"{key}: {cause}"
        for key, slide in slides.items()
        if (cause := _difference(slide, acquisition))
    ]


def _brightness(field: Cube) -> float:
    if quantity(field) == "transmittance":
        return 1.0
    values = calibrated(field, ALL, *field.lattice())
    return float(np.median(values[values > 0])) if (values > 0).any() else 1.0


def _difference(slide: Slide, acquisition: Acquisition) -> str | None:
    bands = acquisition.bands
    for field in slide.kinds:
        if cause := acquisition.other_features(field) or bands.mismatch(field):
            return f"{field.path}: {cause}"
        if quantity(field) != acquisition.quantity:
            return (
                f"{field.path} holds {quantity(field)}, and most slides hold {acquisition.quantity}"
            )
    return acquisition.other_magnification(slide)
