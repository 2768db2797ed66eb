"""Wording that results share wherever they are shown."""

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
