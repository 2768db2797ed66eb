"""Reasons for no call that a slide's headers already give."""

from napari_mshan.io.slide import Slide, same_magnification
from napari_mshan.spectra.calibration import quantity
from napari_mshan.spectra.optics import Optics


def unreadable(slide: Slide, optics: Optics) -> list[str]:
    """Why the model cannot run on the slide at all."""
    bands = optics.bands
    for field in slide.fields:
        if cause := bands.mismatch(field):
            return [f"The bands of {field.name} do not suit the model: {cause}."]
    return []


def mismatched(slide: Slide, optics: Optics) -> list[str]:
    """Why the model's answer would mean nothing, although it can run."""
    reasons = []
    if odd := next((f for f in slide.fields if quantity(f) != optics.quantity), None):
        reasons.append(
            f"{odd.name} holds raw counts with no white reference, and the model was trained on "
            "transmittance. Put a cube of blank glass named 'white' beside it."
            if optics.quantity == "transmittance"
            else f"{odd.name} holds transmittance, and the model was trained on raw counts."
        )
    ours, theirs = optics.pixel_size, slide.pixel_size
    if ours and theirs and not same_magnification(ours, theirs):
        reasons.append(
            f"The slide is at another magnification: its pixels are {theirs:g} µm, and the model "
            f"was trained at {ours:g} µm."
        )
    return reasons
