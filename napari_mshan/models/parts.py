"""A slide cut into parts of bounded size: bundles of small fields, or slabs of a large one."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from napari_mshan.io.cube import Cube, spread
from napari_mshan.io.slide import Slide
from napari_mshan.models.devices import CPU_PIXELS
from napari_mshan.models.network import slabs
from napari_mshan.models.projector import Bundle, Projector

BUNDLE_VALUES = 8_000_000
"""Fields are copied into a bundle, so larger ones are better read where they lie."""
SAMPLED_FIELDS = 32


class Part(NamedTuple):
    fields: slice
    rows: range
    """Of each field's binned grid."""
    kept: range
    """The rows without the overlap between slabs."""


def parts_of(
    fields: Sequence[Cube], projector: Projector, pixels: int, *, whole: bool = False
) -> Iterator[Part]:
    """With `whole`, no field is cut into slabs, however large."""
    for _, alike in groupby(range(len(fields)), lambda index: Bundle.kind(fields[index])):
        start, *others = alike
        first, stop = fields[start], start + 1 + len(others)
        height, width = projector.grid_shape(first)
        cuts = [(range(height), range(height))] if whole else slabs(height, width)
        room = min(pixels // (height * width), BUNDLE_VALUES // math.prod(first.shape))
        size = max(1, room) if len(cuts) == 1 else 1
        for index in range(start, stop, size):
            yield from (Part(slice(index, min(index + size, stop)), *cut) for cut in cuts)


def bundles_of(fields: Sequence[Cube], projector: Projector) -> Iterator[Bundle]:
    parts = parts_of(fields, projector, CPU_PIXELS, whole=True)
    return (Bundle(*fields[part.fields]) for part in parts)


def spread_bundles(slide: Slide, projector: Projector) -> Iterator[Bundle]:
    """Enough of a slide's fields, evenly spread, for its statistics."""
    return bundles_of(spread(slide.fields, SAMPLED_FIELDS), projector)
