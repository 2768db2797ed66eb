"""Keypoints with binary descriptors, which recognise a field after it is cropped or shifted.

Keypoints are the strongest extrema of a difference of Gaussians. Their descriptors are BRIEF
(Calonder et al., 2010), turned by the intensity centroid as in ORB, so flips and negatives match.
"""

import hashlib
from collections.abc import Sequence
from itertools import product

import numpy as np

from napari_mshan.io.cube import Cube
from napari_mshan.io.hamming import near_pairs
from napari_mshan.io.structure import brightness

KEYPOINTS, RADIUS = 24, 6
BYTES, NEAR_BITS = 16, 14
FEWEST_MATCHES = 4
"""For a small crop. Fields of one size need twice as many."""
SHARED = 0.8
"""The share of the smaller field that a copy has in common. Neighbours may overlap by less."""
LANDMARK = np.dtype(
    [("field", "<u4"), ("place", "<u2", 2), ("shape", "<u2", 2), ("bits", "u1", BYTES)]
)
# Models store descriptors, so the compared pixels must not depend on a library's random numbers.
_DRAWS = np.frombuffer(hashlib.shake_128(b"landmarks").digest(16 * BYTES), np.uint8)
_FIRST, _SECOND = _DRAWS.reshape(2, -1) % (2 * RADIUS + 1) ** 2
_OFFSETS = np.arange(-RADIUS, RADIUS + 1)


def find_landmarks(cube: Cube, field: int = 0) -> np.ndarray:
    """Records of `LANDMARK`, each marked with the number `field`."""
    if min(cube.shape[1:]) <= 2 * RADIUS + 4 or max(cube.shape[1:]) >= 2**16:
        return np.empty(0, LANDMARK)
    fine = _blurred(brightness(cube))
    response = fine[2:-2, 2:-2] - _blurred(_blurred(fine))
    strength = np.abs(response)
    around = np.maximum(np.maximum(strength[:-2], strength[1:-1]), strength[2:])
    around = np.maximum(np.maximum(around[:, :-2], around[:, 1:-1]), around[:, 2:])
    peaks = np.where(strength[1:-1, 1:-1] >= around, around, 0)[3:-3, 3:-3]
    found = np.flatnonzero(peaks)
    found = found[np.argsort(-peaks.flat[found])[:KEYPOINTS]]
    y, x = np.add(np.unravel_index(found, peaks.shape), RADIUS)
    patches = fine[(y[:, None] + _OFFSETS)[..., None], (x[:, None] + _OFFSETS)[:, None]]
    patches = _upright(patches * np.sign(response[y - 2, x - 2])[:, None, None])
    values = patches.reshape(len(patches), len(_OFFSETS) ** 2)
    first, second = values[:, _FIRST], values[:, _SECOND]
    landmarks = np.zeros(len(found), LANDMARK)
    landmarks["field"], landmarks["shape"], landmarks["place"] = field, cube.shape[1:], np.c_[y, x]
    landmarks["bits"] = np.packbits(first > second, axis=1)
    # A repeated pattern, or a flat patch, would match by chance.
    distances = np.bitwise_count(landmarks["bits"][:, None] ^ landmarks["bits"]).sum(axis=2)
    distinct = (distances <= NEAR_BITS).sum(axis=1) == 1
    return landmarks[distinct & ((first == second).mean(axis=1) < 0.1)]


def joined(landmarks: Sequence[np.ndarray]) -> np.ndarray:
    """Those of several slides, with their fields numbered afresh, in order."""
    parts, count = [np.empty(0, LANDMARK)], 0
    for part in map(np.copy, landmarks):
        fields, numbers = np.unique(part["field"], return_inverse=True)
        part["field"] = count + numbers
        parts.append(part)
        count += len(fields)
    return np.concatenate(parts)


def overlapping(queries: np.ndarray, known: np.ndarray) -> list[tuple[int, int]]:
    """The pairs of fields of which one is a cropped or shifted copy of the other."""
    pairs = near_pairs(queries["bits"], known["bits"], NEAR_BITS, np.uint32)
    ours, theirs = queries[pairs[:, 0]], known[pairs[:, 1]]
    # Dust on the sensor lies at one place in every field.
    moved = (ours["shape"] != theirs["shape"]).any(axis=1)
    moved |= (ours["place"] != theirs["place"]).any(axis=1)
    ours, theirs = ours[moved], theirs[moved]
    fields = np.c_[ours["field"], theirs["field"]]
    order = np.lexsort(fields.T[::-1])
    distinct, starts, counts = np.unique(fields[order], True, False, True, axis=0)
    return [
        (int(one), int(other))
        for (one, other), start, count in zip(distinct, starts, counts, strict=True)
        if count >= FEWEST_MATCHES
        and _is_copy(*(side[order[start : start + count]] for side in (ours, theirs)))
    ]


def _is_copy(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether two fields' matched landmarks agree on a flip and a shift that overlays them."""
    shape = ours["shape"][0].astype(int)
    for axes, flips in product(([0, 1], [1, 0]), product((False, True), repeat=2)):
        other, places = theirs["shape"][0, axes].astype(int), theirs["place"][:, axes].astype(int)
        shifts = ours["place"] - np.where(flips, other - 1 - places, places)
        votes = (np.abs(shifts[:, None] - shifts).max(axis=2) <= 1).sum(axis=1)
        shift = shifts[votes.argmax()]
        shared = (np.minimum(shape, shift + other) - shift.clip(0)).prod()
        smaller, larger = sorted((shape.prod(), other.prod()))
        if votes.max() >= FEWEST_MATCHES * (1 + smaller / larger) and shared >= SHARED * smaller:
            return True
    return False


def _blurred(values: np.ndarray) -> np.ndarray:
    """By the kernel (1, 2, 1) along each axis, without the edge pixels."""
    rows = values[:-2] + 2 * values[1:-1] + values[2:]
    return (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16


def _upright(patches: np.ndarray) -> np.ndarray:
    """Flip and transpose each, so that its centroid lies in one octant."""
    down, across = ((patches.sum(axis) @ _OFFSETS)[:, None, None] for axis in (2, 1))
    patches = np.where(down < 0, patches[:, ::-1], patches)
    patches = np.where(across < 0, patches[:, :, ::-1], patches)
    return np.where(np.abs(down) < np.abs(across), patches.mT, patches)
