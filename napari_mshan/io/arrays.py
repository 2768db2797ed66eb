"""NumPy and MATLAB files. Nothing in them is ever unpickled."""

import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.cube import MAX_BANDS, PICTURE_BANDS
from napari_mshan.io.hdf5 import local_datasets
from napari_mshan.io.headerless import HeaderlessArray, NotACube, check_axes, decoding
from napari_mshan.io.read_options import nanometres

WAVELENGTH_NAMES = {
    "wavelength",
    "wavelengths",
    "wl",
    "wls",
    "wave",
    "lambda",
    "lambdas",
    "nm",
    "bands",
}
MATLAB_TYPES = {
    "double": "f8",
    "single": "f4",
    **{f"{u}int{n}": f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)},
}
Variables = dict[str, tuple[tuple[int, ...], np.dtype]]


def open_npy(path: Path) -> HeaderlessArray:
    def load() -> np.ndarray:
        return np.lib.format.open_memmap(path, "r")

    with decoding(path, "NumPy"):
        values = load()
    if values.dtype == bool:
        raise NotACube(f"{path}: a cube holds real numbers, and this array is a mask")
    check_axes(path, values.shape)
    return HeaderlessArray(path, "NumPy", values.shape, values.dtype, load, mapped=True)


def open_npz(path: Path) -> HeaderlessArray:
    def load(name: str) -> np.ndarray:
        with np.load(path, allow_pickle=False) as archive:
            return archive[name]

    variables: Variables = {}
    with decoding(path, "NumPy"), zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                first = np.lib.format.read_magic(member) == (1, 0)
                read = (
                    np.lib.format.read_array_header_1_0
                    if first
                    else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = read(member)
            variables[name.removesuffix(".npy")] = shape, dtype
        return _the_cube(path, "NumPy", variables, load)


def open_mat(path: Path) -> HeaderlessArray:
    from scipy import io as matlab

    with decoding(path, "MATLAB"):
        with path.open("rb") as file:
            if matlab.matlab.matfile_version(file)[0] == 2:
                return _open_hdf5(path)
        listed = [entry for entry in matlab.whosmat(path) if entry[2] in MATLAB_TYPES]
        variables: Variables = {
            name: (shape, np.dtype(MATLAB_TYPES[kind])) for name, shape, kind in listed
        }

        def load(name: str) -> np.ndarray:
            values = matlab.loadmat(path, variable_names=[name])[name]
            if values.dtype.kind == "c":
                raise InputError(f"{path}: a cube holds real numbers, and '{name}' is complex")
            return values.astype(variables[name][1], copy=False)

        return _the_cube(path, "MATLAB", variables, load)


def _open_hdf5(path: Path) -> HeaderlessArray:
    """MATLAB v7.3, which stores each array's axes in reverse."""
    import h5py

    def load(name: str) -> np.ndarray:
        with h5py.File(path, "r") as file:
            return file[name][()].T

    with h5py.File(path, "r") as file:
        variables = {k: (data.shape[::-1], data.dtype) for k, data in local_datasets(file).items()}
    return _the_cube(path, "MATLAB", variables, load)


def _the_cube(
    path: Path, kind: str, variables: Variables, load: Callable[[str], np.ndarray]
) -> HeaderlessArray:
    numeric = {name: shape for name, (shape, dtype) in variables.items() if dtype.kind in "iufc"}
    cubes = [name for name, shape in numeric.items() if len(shape) == 3]
    cubes = [name for name in cubes if min(numeric[name]) > PICTURE_BANDS] or cubes
    if not cubes:
        for shape in numeric.values():
            if len(shape) > 3:
                check_axes(path, shape)
        raise NotACube(f"{path}: none of its variables is an array of numbers with three axes")
    if len(cubes) > 1:
        raise InputError(
            f"{path}: {' and '.join(cubes)} could each be the cube; save one to a file"
        )
    lists = [
        name
        for name, shape in numeric.items()
        if name.lower().removesuffix("_nm") in WAVELENGTH_NAMES
        and shape
        and 1 < np.prod(shape) == max(shape) <= MAX_BANDS
    ]
    values = load(lists[0]).ravel() if lists else None
    numbering = values is None or np.array_equal(values - (values[0] == 1), range(len(values)))
    wavelengths = None if values is None or numbering else nanometres(values, path)
    return HeaderlessArray(
        path, kind, *variables[cubes[0]], lambda: load(cubes[0]), wavelengths=wavelengths
    )
