"""Where two models' results on one slide differ."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from napari_mshan.messages import listed
from napari_mshan.spectra.lazy_image import LazyImage

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result


def rival(result: Result, others: Iterable[Result]) -> Result | None:
    """The latest valid result of another model for the same class and fields."""
    fitting = [
        candidate
        for candidate in others
        if candidate.valid
        and (candidate.target, candidate.slide.resolution)
        == (result.target, result.slide.resolution)
        and candidate.model.checksum != result.model.checksum
    ]
    return fitting[-1] if fitting and result.valid else None


def disagreement(one: Result, other: Result) -> str:
    assert one.field_scores is not None and other.field_scores is not None
    lines = []
    if one.call != other.call:
        lines.append(
            f"{one.model.name} says {one.call or 'no call'} and {other.model.name} says "
            f"{other.call or 'no call'}."
        )
    for first, second in ((one, other), (other, one)):
        alone = np.flatnonzero(
            (np.asarray(first.field_scores) > 0) & (np.asarray(second.field_scores) <= 0)
        )
        if len(alone):
            lines.append(
                f"Only {first.model.name} suspects "
                f"{listed([one.slide.fields[i].name for i in alone.tolist()])}."
            )
    return (
        " ".join(["The models disagree.", *lines])
        if lines
        else f"{other.model.name} agrees, on the call and on every field."
    )


def disagreement_map(one: Result, other: Result) -> LazyImage:
    """1 where only `one` finds evidence, and -1 where only `other` does."""
    assert one.evidence_maps is not None and other.evidence_maps is not None
    first, second = one.evidence_maps.image.read, other.evidence_maps.image.read
    return LazyImage.of(
        one.slide.shape,
        lambda *window: (first(*window) > 0).astype(np.float32) - (second(*window) > 0),
    )
