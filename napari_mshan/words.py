"""Wording that is shared wherever results are shown."""

from collections.abc import Sequence

DEMONSTRATION = (
    "Demonstration only: this model was trained on simulated tissue and says nothing about a "
    "patient."
)
SEEN = "This model was trained on this slide, so the result is no test of it."
TOO_CLOSE = "The evidence is too close to the line between the classes."


def percent(probability: float) -> str:
    """No cohort can vouch for 0% or 100%."""
    return (
        "under 1%"
        if probability < 0.01
        else "over 99%"
        if probability > 0.99
        else f"{probability:.0%}"
    )


def listed(names: Sequence[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
