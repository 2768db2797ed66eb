"""Where two models' results on one slide differ."""

from collections.abc import Iterator

import numpy as np

from napari_mshan.diagnosis.result import Result
from napari_mshan.words import listed


def comparable(one: Result, other: Result) -> bool:
    return one.valid and other.valid and one.target == other.target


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
