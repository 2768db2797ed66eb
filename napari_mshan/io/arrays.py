"""NumPy and MATLAB files. Nothing in them is ever unpickled."""

import zipfile
from functools import partial
from pathlib import Path

import numpy as np

from napari_mshan.errors import InputError, decoding
from napari_mshan.io.hdf5 import open_hdf5
from napari_mshan.io.headerless import HeaderlessArray, NotACube
from napari_mshan.io.variables import the_cube

MATLAB_TYPES = {
    "double": "f8",
    "single": "f4",
    **{f"{u}int{n}": f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)},
}


def open_npy(path: Path) -> HeaderlessArray:
    def load() -> np.ndarray:
        return np.lib.format.open_memmap(path, "r")

    with decoding(path, "NumPy"):
        values = load()
    if values.dtype == bool:
        raise NotACube(f"{path}: a cube holds real numbers, and this array is a mask")
    return HeaderlessArray(path, "NumPy", values.shape, values.dtype, load, mapped=True)


def open_npz(path: Path) -> HeaderlessArray:
    def load(name: str) -> np.ndarray:
        with np.load(path, allow_pickle=False) as archive:
            return archive[name]

    variables = {}
    with decoding(path, "NumPy"), zipfile.ZipFile(path) as archive:
        for file in archive.namelist():
            with archive.open(file) as member:
                first = np.lib.format.read_magic(member) == (1, 0)
                read = (
                    np.lib.format.read_array_header_1_0
                    if first
                    else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = read(member)
            name = file.removesuffix(".npy")
            variables[name] = HeaderlessArray(path, "NumPy", shape, dtype, partial(load, name))
        return the_cube(path, variables)


def open_mat(path: Path) -> HeaderlessArray:
    from scipy import io as matlab

    def load(name: str, dtype: np.dtype) -> np.ndarray:
        values = matlab.loadmat(path, variable_names=[name])[name]
        if values.dtype.kind == "c":
            raise InputError(f"{path}: a cube holds real numbers, and '{name}' is complex")
        return values.astype(dtype, copy=False)

    with decoding(path, "MATLAB"):
        with path.open("rb") as file:
            if matlab.matlab.matfile_version(file)[0] == 2:
                return open_hdf5(path, matlab=True)
        variables = {}
        for name, shape, kind in matlab.whosmat(path):
            if kind in MATLAB_TYPES:
                dtype = np.dtype(MATLAB_TYPES[kind])
                read = partial(load, name, dtype)
                variables[name] = HeaderlessArray(path, "MATLAB", shape, dtype, read)
        return the_cube(path, variables)
