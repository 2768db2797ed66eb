"""Values that cannot be mapped where they lie, decoded once and then mapped like any others."""

import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.file_version import file_version

MAX_UNPACKED_BYTES = 4 * 2**30
SMALL_BYTES, MEMORY_BYTES, FILES = 2**20, 128 * 2**20, 24
"""Small arrays stay in memory, up to a total; this many large ones stay in temporary files."""

_KEPT: dict[bool, OrderedDict[tuple, np.ndarray]] = {True: OrderedDict(), False: OrderedDict()}
_LOCK = threading.Lock()


def check_unpacked_size(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path}: it unpacks to {size:,} bytes, past the limit of 4 GiB for compressed files; "
            "save it uncompressed, as ENVI or .npy"
        )


def remembered(path: Path, make: Callable[[], Any], variant: int) -> Any:
    """A chunked array, which counts as one of the temporary files."""
    key = _key(path, variant)
    with _LOCK:
        kept = _KEPT[False]
        kept[key] = kept.pop(key) if key in kept else make()
        while len(kept) > FILES:
            kept.popitem(last=False)
        return kept[key]


def _key(path: Path, variant: int) -> tuple:
    return path, variant, file_version(path)


def unpacked(path: Path, decode: Callable[[], np.ndarray], variant: int = 0) -> np.ndarray:
    """`decode()`, read-only, remembered until the file changes."""
    key = _key(path, variant)
    with _LOCK:
        for kept in _KEPT.values():
            if key in kept:
                kept.move_to_end(key)
                return kept[key]
    values = decode()
    small = values.nbytes <= SMALL_BYTES
    if not small:
        fortran = values.flags.f_contiguous and not values.flags.c_contiguous
        with tempfile.TemporaryFile() as file:  # it has no name, and goes with its last map
            (values.T if fortran else values).tofile(file)
            file.flush()
            values = np.asarray(
                np.memmap(file, values.dtype, "r", 0, values.shape, "F" if fortran else "C")
            )
    values.setflags(write=False)
    with _LOCK:
        _KEPT[small][key] = values
        # A cohort's pictures are much of a size, so the latest stands for them all.
        while len(_KEPT[small]) > (MEMORY_BYTES // (values.nbytes + 1000) if small else FILES):
            _KEPT[small].popitem(last=False)
    return values
