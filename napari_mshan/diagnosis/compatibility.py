"""Reasons for no call that a slide's headers already give."""

from dataclasses import replace

from napari_mshan.io.calibration import quantity
from napari_mshan.io.cube import Modality
from napari_mshan.io.slide import Slide
from napari_mshan.spectra.acquisition import Acquisition


def cannot_run(slide: Slide, acquisition: Acquisition) -> list[str]:
    """Why the model cannot run on the slide at all."""
    is_a = {Modality.PICTURE: "in colour", Modality.SPECTRAL: "hyperspectral"}
    kinds = {Modality.PICTURE: "colour pictures", Modality.SPECTRAL: "hyperspectral cubes"}
    for field in slide.kinds:
        if cause := acquisition.other_features(field):
            return [f"The slide does not suit the model: {cause}."]
        cause = acquisition.bands.mismatch(replace(field, bad_bands=()))  # judged by their loss
        if cause and field.modality != acquisition.modality:
            kind = "a colour scan" if slide.scan else is_a[field.modality]
            return [
                f"The slide is {kind}, and the model was trained on {kinds[acquisition.modality]}."
            ]
        if cause:
            return [f"The bands of {field.name} do not suit the model: {cause}."]
    return []


def acquisition_mismatches(slide: Slide, acquisition: Acquisition) -> list[str]:
    """Why the model's answer would mean nothing, although it can run."""
    reasons = []
    if odd := next((f for f in slide.kinds if quantity(f) != acquisition.quantity), None):
        reasons.append(
            f"{odd.name} holds raw counts with no white reference, and the model was trained on "
            "transmittance. Put a cube of blank glass named 'white' beside it."
            if acquisition.quantity == "transmittance"
            else f"{odd.name} holds transmittance, and the model was trained on raw counts."
        )
    if cause := acquisition.other_magnification(slide):
        reasons.append(f"The slide is at another magnification: {cause}.")
    return reasons
