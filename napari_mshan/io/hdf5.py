"""HDF5 files, which can point to other files."""

from typing import Any


def local_datasets(file: Any) -> dict[str, Any]:
    """Links and external storage would read other files than the one that was opened."""
    import h5py

    return {
        name: data
        for name in file
        if isinstance(file.get(name, getlink=True), h5py.HardLink)
        and isinstance(data := file[name], h5py.Dataset)
        and not (data.external or data.is_virtual)
    }
