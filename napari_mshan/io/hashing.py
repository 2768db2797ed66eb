"""Perceptual hashes, which recognise a field after it is saved again, rescaled or flipped."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_mshan.io import hamming
from napari_mshan.io.cube import Cube
from napari_mshan.io.structure import CELLS, is_blank, orientations, thumbnail
from napari_mshan.io.tiles import ScanTiles

BYTES = 32
NEAR_BITS = 36
"""Hashes of one field differ in at most this many bits: a correlation of 0.9. Others, in half."""
SCAN_TILES = 16
# Models store hashes, so the hyperplanes must not depend on any library's random numbers.
_BITS = np.frombuffer(hashlib.shake_128(b"napari-mshan").digest(BYTES * (CELLS - 1) ** 2), np.uint8)
_PLANES = np.unpackbits(_BITS).reshape(-1, 8 * BYTES) - 0.5


class FieldHashes(NamedTuple):
    fields: list[int]
    """The indices of the fields that have a hash. A blank one has none."""
    values: np.ndarray
    """(field, orientation, BYTES) uint8. The first orientation is the field's own."""


def hash_fields(fields: Sequence[Cube]) -> FieldHashes:
    """SimHash: the signs of random projections of each field's structure."""
    indices, values = [], []
    for index in _chosen(fields):
        if not is_blank(picture := thumbnail(fields[index])):
            indices.append(index)
            values.append(np.packbits(orientations(picture) @ _PLANES > 0, axis=1))
    return FieldHashes(indices, np.array(values, np.uint8).reshape(-1, 8, BYTES))


def near_pairs(queries: np.ndarray, known: np.ndarray) -> np.ndarray:
    """(pair, 2): indices of `queries`, in any orientation, and of the `known` hashes near them.

    A hash also matches its complement, which is that of the field as absorbance or a negative.
    """
    asked = np.concatenate([queries, ~queries], axis=1).reshape(-1, BYTES)
    return np.unique(hamming.near_pairs(asked, known, NEAR_BITS, np.uint16) // (16, 1), axis=0)


def _chosen(fields: Sequence[Cube]) -> Sequence[int]:
    """All, or a few of a scan's tiles, by their places: a copy then gives the same ones."""
    if not isinstance(fields, ScanTiles):
        return range(len(fields))
    scrambled = (fields.places.astype(np.int64) + 1) @ (2_654_435_761, 2_246_822_519) % 2**32
    return np.argsort(scrambled, kind="stable")[:SCAN_TILES].tolist()
