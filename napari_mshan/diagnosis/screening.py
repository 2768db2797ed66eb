"""Reasons for no call that a slide's headers already give."""

from napari_mshan.io.cube import PICTURE_BANDS
from napari_mshan.io.slide import Slide
from napari_mshan.spectra.calibration import quantity
from napari_mshan.spectra.optics import Optics


def unreadable(slide: Slide, optics: Optics) -> list[str]:
    """Why the model cannot run on the slide at all."""
    bands = optics.bands
    if slide.scan and not optics.pictures:
        return ["The slide is a colour scan, and the model was trained on hyperspectral cubes."]
    if optics.pictures and slide.fields[0].shape[0] > PICTURE_BANDS:
        return ["The slide is hyperspectral, and the model was trained on colour pictures."]
    for field in slide.kinds:
        if cause := bands.mismatch(field):
            return [f"The bands of {field.name} do not suit the model: {cause}."]
    return []


def mismatched(slide: Slide, optics: Optics) -> list[str]:
    """Why the model's answer would mean nothing, although it can run."""
    reasons = []
    if odd := next((f for f in slide.kinds if quantity(f) != optics.quantity), None):
        reasons.append(
            f"{odd.name} holds raw counts with no white reference, and the model was trained on "
            "transmittance. Put a cube of blank glass named 'white' beside it."
            if optics.quantity == "transmittance"
            else f"{odd.name} holds transmittance, and the model was trained on raw counts."
        )
    if cause := optics.other_magnification(slide):
        reasons.append(f"The slide is at another magnification: {cause}.")
    return reasons
