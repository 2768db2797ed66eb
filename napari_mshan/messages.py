"""Wording that is shared wherever results are shown."""

from collections.abc import Sequence

DEMONSTRATION = (
    "Demonstration only: this model was trained on simulated tissue and says nothing about a "
    "patient."
)
SEEN = "This model was trained on this slide, so the result is no test of it."
EXTREME = "The slide's values are so extreme that the model gave no answer."
SHAPE_CALL = (
    "This answer rests mostly on shape, which the model reads from three colours. Spectral "
    "attention therefore shows those colours' bands, and not a spectral signature."
)
OTHER_TISSUE = (
    "This tissue is unlike any that the model was trained on. The organ, the magnification or the "
    "encoder may differ."
)
HIDDEN = "A lesion could lie hidden in tissue that was not assessed."
AT_EDGE = "The evidence lies at the edge of tissue that was not assessed."
SIMULATED_CLASSIFIER = "This classifier was taught on simulated tissue."
NEXT_STEPS = (
    "This model knows only simulated tissue. Teach a classifier by painting on this slide, or "
    "Train a model on your own cohort: `mshan view` has a dock for each."
)
TOO_CLOSE = "The evidence is too close to the line between the classes."
TYPE_UNCERTAIN = "Disease was found, but no one type is likely enough to be called."
UNVALIDATED = (
    "This model was never validated: its thresholds need held-out slides, both normal and "
    "diseased. Train it on more patients."
)


def percent(probability: float) -> str:
    """No cohort can support a probability of 0% or 100%."""
    return (
        "under 1%"
        if probability < 0.01
        else "over 99%"
        if probability > 0.99
        else f"{probability:.0%}"
    )


def area_text(area: float, pixel_size: float | None) -> str:
    """`area` is in square micrometres, or in pixels where their size is unknown."""
    if not pixel_size:
        return f"{area:,.0f} pixels"
    return f"{area / 1e6:,.2f} mm²" if area >= 1e5 else f"{area:,.0f} µm²"


def length_text(length: float, pixel_size: float | None) -> str:
    if not pixel_size:
        return f"{length:,.0f} pixels"
    return f"{length / 1e3:,.2f} mm" if length >= 999.5 else f"{length:.{int(length < 10)}f} µm"


def sensitivity_caution(asked: float, attained: float) -> list[str]:
    """The sensitivity that a negative call has, where that is less than was asked."""
    return [
        f"Too few held-out patients had disease to support the sensitivity of {100 * asked:g}% "
        f"that was asked: they support {rounded_down(attained)}."
    ] * (attained < asked - 1e-9)


def rounded_down(share: float) -> str:
    return f"{int(1000 * share + 1e-6) / 10:g}%"


def listed(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
