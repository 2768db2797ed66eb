"""Slides that share fields, which must never lie on both sides of a split."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from napari_mshan.io.cohort import Row, listed_twice, same_data
from napari_mshan.io.hashing import near_pairs
from napari_mshan.io.landmarks import joined, overlapping
from napari_mshan.io.slide import Slide
from napari_mshan.io.structure import correlations, thumbnail
from napari_mshan.messages import listed
from napari_mshan.progress import Progress, with_progress

COPY = 0.999
"""Fields that correlate this well are one picture. Below it, they are probably one tissue."""
HELD_OUT = ("train", "val", "test")
"""Each split is held out from those before it."""


class Overlap(NamedTuple):
    """Two slides that share a field."""

    first: Row
    second: Row
    fields: tuple[str, str]
    certain: bool

    def __str__(self) -> str:
        return (
            f"{self.fields[0]} of {self.first.slide!r} (row {self.first.line}) and "
            f"{self.fields[1]} of {self.second.slide!r} (row {self.second.line})"
        )


class Separation(NamedTuple):
    """How to keep shared fields on one side."""

    groups: dict[str, str]
    """For each patient, the one whose side they take when patients are assigned to splits."""
    excluded: set[Row]
    """Rows that the table holds out, but that cannot be."""
    problems: list[str]
    warnings: list[str]


def find_overlaps(slides: Mapping[Row, Slide], progress: Progress) -> list[Overlap]:
    """One for each pair of slides, by the likest of their fields."""
    rows = list(slides)
    landmarks = [slides[row].landmarks for row in with_progress(rows, "Comparing fields", progress)]
    hashes = [slides[row].hashes for row in rows]
    owners = [
        (row, index)
        for row, slide_hashes in zip(rows, hashes, strict=True)
        for index in slide_hashes.fields
    ]
    if not owners:
        return []
    values = np.concatenate([slide_hashes.values for slide_hashes in hashes])
    overlaps: dict[tuple[Row, Row], Overlap] = {}
    for one, other in np.unique(np.sort(near_pairs(values, values[:, 0])), axis=0).tolist():
        (first, i), (second, j) = owners[one], owners[other]
        known = overlaps.get((first, second))
        if first != second and not (known and known.certain):
            a, b = slides[first].fields[i], slides[second].fields[j]
            certain = correlations(thumbnail(a), thumbnail(b))[0] >= COPY
            overlaps[first, second] = Overlap(first, second, (a.name, b.name), bool(certain))
    marked = [(row, i) for row in rows for i in np.unique(slides[row].landmarks["field"]).tolist()]
    for pair in overlapping(*[joined(landmarks)] * 2):
        (first, i), (second, j) = (marked[number] for number in sorted(pair))
        if first != second:
            names = (slides[first].fields[i].name, slides[second].fields[j].name)
            overlaps.setdefault((first, second), Overlap(first, second, names, False))
    return list(overlaps.values())


def separate(slides: Mapping[Row, Slide], folded: bool, progress: Progress) -> Separation:
    """Refuse a sure copy that could cross a split; work around a probable one, and say so."""
    problems, excluded, linked = [], {}, []
    for overlap in find_overlaps(slides, progress):
        first, second = overlap[:2]
        # Cross-validation pools the training and the validation rows, and splits them anew.
        sides = ["" if folded and row.split != "test" else row.split for row in (first, second)]
        assigned = not any(sides) and first.patient != second.patient
        if overlap.certain and same_data(slides[first], slides[second]):
            problems.append(listed_twice(second, first))
        elif overlap.certain and (assigned or sides[0] != sides[1]):
            places = f"the splits {first.split} and {second.split}" * (sides[0] != sides[1])
            problems.append(
                f"row {second.line}: {overlap} are the same field, which cannot belong to "
                f"{places or 'two patients'}; remove it from one"
            )
        elif sides[0] != sides[1] and {first.split, second.split} <= set(HELD_OUT):
            excluded[max(first, second, key=lambda row: HELD_OUT.index(row.split))] = overlap
        elif first.patient != second.patient:
            linked.append((overlap, assigned))
    warnings = [
        f"{len(excluded)} held-out slides are left out of every metric and threshold, because they "
        f"seem to share a field with another split: {listed(list(map(str, excluded.values())))}."
    ] * bool(excluded)
    if kept := [str(overlap) for overlap, assigned in linked if assigned]:
        warnings.append(
            "Slides of different patients seem to share a field, so each pair was kept on one side "
            f"of every split: {listed(kept)}."
        )
    return Separation(
        _groups([overlap for overlap, _ in linked]), set(excluded), problems, warnings
    )


def _groups(overlaps: list[Overlap]) -> dict[str, str]:
    pairs = [(overlap.first.patient, overlap.second.patient) for overlap in overlaps]
    if not pairs:
        return {}
    names, ends = np.unique(pairs, return_inverse=True)
    graph = coo_array((np.ones(len(pairs)), tuple(ends.reshape(-1, 2).T)), (len(names),) * 2)
    group = connected_components(graph, directed=False)[1]
    leaders = names[np.unique(group, return_index=True)[1]]
    return dict(zip(names.tolist(), leaders[group].tolist(), strict=True))
