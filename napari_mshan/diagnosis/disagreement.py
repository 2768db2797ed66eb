"""Where two models' results on one slide differ."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from napari_mshan.words import listed

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result


def rival(result: Result, others: Iterable[Result]) -> Result | None:
    """The latest valid result of another model for the same class."""
    fitting = [
        own
        for own in others
        if own.valid and own.target == result.target and own.model.checksum != result.model.checksum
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
                f"{listed([one.slide.fields[i].name for i in alone])}."
            )
    return (
        " ".join(["The models disagree.", *lines])
        if lines
        else f"{other.model.name} agrees, on the call and on every field."
    )


def disagreement_maps(one: Result, other: Result) -> Iterator[np.ndarray]:
    """For each field: 1 where only `one` finds evidence, -1 where only `other` does."""
    assert one.evidence_maps is not None and other.evidence_maps is not None
    for first, second in zip(one.evidence_maps, other.evidence_maps, strict=True):
        yield (first > 0).astype(np.float32) - (second > 0)
