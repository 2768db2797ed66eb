"""HDF5 files, among them netCDF-4 and MATLAB v7.3. They can point to other files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_mshan.errors import decoding
from napari_mshan.io.chunked import Chunks
from napari_mshan.io.headerless import HeaderlessArray
from napari_mshan.io.variables import band_axis_among, the_cube


def local_datasets(file: Any) -> dict[str, Any]:
    """At any depth. Links and external storage would read other files, and are left out."""
    import h5py

    names: list[str] = []
    file.visit(names.append)  # which follows hard links alone
    return {
        name: data
        for name in names
        if isinstance(data := file[name], h5py.Dataset)
        and data.shape is not None
        and not (data.external or data.is_virtual)
    }


def open_hdf5(path: Path, *, matlab: bool = False) -> HeaderlessArray:
    """MATLAB stores each array's axes in reverse."""
    import h5py

    with decoding(path, "MATLAB" if matlab else "HDF5"), h5py.File(path, "r") as file:
        variables = {
            name: _array(path, data, matlab)
            for name, data in local_datasets(file).items()
            if not name.startswith("#")
        }
        return the_cube(path, variables)


@dataclass(frozen=True)
class _Reversed:
    data: Any

    def __getitem__(self, box: Any) -> np.ndarray:
        return self.data[box[::-1]].T


@contextmanager
def _opened(path: Path, name: str, matlab: bool) -> Iterator[Any]:
    import h5py

    with h5py.File(path, "r") as file:
        yield _Reversed(file[name]) if matlab else file[name]


def _array(path: Path, data: Any, matlab: bool) -> HeaderlessArray:
    order, opening = np.s_[:: -1 if matlab else 1], partial(_opened, path, data.name, matlab)
    offset, shape, dtype = data.id.get_offset(), data.shape[order], data.dtype
    # An offset counts from the file's start, but is a stray number before any value is written.
    mapped = bool(offset and data.id.get_storage_size() == data.nbytes > 0)

    def load() -> np.ndarray:
        if mapped:
            return np.memmap(path, dtype, "r", offset, shape, "F" if matlab else "C")
        with opening() as source:
            return source[()]

    is_image = data.ndim == 3 and dtype.kind in "iuf"
    holders = (data.file, data.parent, data) if is_image else ()
    names = [axis.label or next(iter(axis.keys()), "") for axis in data.dims] if is_image else None
    return HeaderlessArray(
        path,
        "MATLAB" if matlab else "HDF5",
        shape,
        dtype,
        load,
        mapped,
        band_axis_among(names),
        chunks=Chunks((data.chunks or (1,) * data.ndim)[order], opening),
        attributes={key: value for holder in holders for key, value in holder.attrs.items()},
    )
