"""A slide in chunks of bounded size: batches of small fields, or row blocks of a large one."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from napari_mshan.io.cube import Cube, spread
from napari_mshan.io.slide import Slide
from napari_mshan.models.devices import CPU_PIXELS
from napari_mshan.models.preprocessor import FieldBatch, Preprocessor

BATCH_VALUES = 8_000_000
"""Fields are copied into a batch, so larger ones are better read where they lie."""
SAMPLED_FIELDS = 32
BLOCK_PIXELS, HALO = 400_000, 32


class Chunk(NamedTuple):
    fields: slice
    rows: range
    """Of each field's binned grid."""
    kept: range
    """The rows without the overlap between blocks."""


def row_blocks(height: int, width: int) -> list[tuple[range, range]]:
    """Cut a very large field into blocks of rows: each as read, and without its overlap."""
    step = max(BLOCK_PIXELS // width // HALO, 4) * HALO
    if height <= step + 2 * HALO:
        return [(range(height), range(height))]
    blocks = (range(height)[start : start + step] for start in range(0, height, step))
    return [(range(height)[max(0, kept.start - HALO) : kept.stop + HALO], kept) for kept in blocks]


def chunks_of(
    fields: Sequence[Cube], preprocessor: Preprocessor, pixels: int, *, whole: bool = False
) -> Iterator[Chunk]:
    """With `whole`, no field is cut into blocks, however large."""
    for _, alike in groupby(range(len(fields)), lambda index: FieldBatch.kind(fields[index])):
        start, *others = alike
        first, stop = fields[start], start + 1 + len(others)
        height, width = preprocessor.grid_shape(first)
        blocks = [(range(height), range(height))] if whole else row_blocks(height, width)
        room = min(pixels // (height * width), BATCH_VALUES // math.prod(first.shape))
        size = max(1, room) if len(blocks) == 1 else 1
        for index in range(start, stop, size):
            yield from (Chunk(slice(index, min(index + size, stop)), *block) for block in blocks)


def field_batches(fields: Sequence[Cube], preprocessor: Preprocessor) -> Iterator[FieldBatch]:
    chunks = chunks_of(fields, preprocessor, CPU_PIXELS, whole=True)
    return (FieldBatch(*fields[chunk.fields]) for chunk in chunks)


def sampled_batches(slide: Slide, preprocessor: Preprocessor) -> Iterator[FieldBatch]:
    """Enough of a slide's fields, evenly spread, for its statistics."""
    return field_batches(spread(slide.fields, SAMPLED_FIELDS), preprocessor)
