"""The registry of formats: which files are cubes or scans, and the reader for each."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.arrays import open_mat, open_npy, open_npz
from napari_mshan.io.bag import is_bag
from napari_mshan.io.cube import PICTURE_BANDS, Cube
from napari_mshan.io.envi import DATA_SUFFIXES, Folder, open_envi
from napari_mshan.io.hdf5 import open_hdf5
from napari_mshan.io.headerless import HeaderlessArray
from napari_mshan.io.images import open_picture
from napari_mshan.io.ome_zarr import is_zarr, is_zarr_scan, open_zarr, open_zarr_scan
from napari_mshan.io.pyramid import Pyramid
from napari_mshan.io.read_options import ReadOptions
from napari_mshan.io.tiff import TIFF_SUFFIXES, open_tiff
from napari_mshan.io.tiff_scans import check_vendor_tiff, is_tiff, is_tiff_scan, open_tiff_scan
from napari_mshan.io.unread_formats import not_read
from napari_mshan.io.vendor_scans import VendorPyramid, is_vendor_scan


class ScanFormat(NamedTuple):
    holds: Callable[[Path], bool]
    open: Callable[[Path], Pyramid]


def _open_vendor_scan(path: Path) -> Pyramid:
    pyramid = VendorPyramid(path)
    check_vendor_tiff(path)
    return pyramid


ARRAYS: dict[str, Callable[[Path], HeaderlessArray]] = {
    ".npy": open_npy,
    ".npz": open_npz,
    ".mat": open_mat,
    ".zarr": open_zarr,
    **dict.fromkeys((".h5", ".hdf5", ".he5", ".nc"), open_hdf5),
    **dict.fromkeys(TIFF_SUFFIXES, open_tiff),
}
PICTURES = dict.fromkeys((".png", ".jpg", ".jpeg"), open_picture)
SCANS = (
    ScanFormat(is_vendor_scan, _open_vendor_scan),
    ScanFormat(is_tiff_scan, open_tiff_scan),
    ScanFormat(is_zarr_scan, open_zarr_scan),
)
"""Each knows its files by their content."""
SECTION = ScanFormat(partial(is_tiff_scan, alone=True), open_tiff_scan)
"""By itself such a picture is a scan, and among others in a folder a camera's field."""
NEVER_SCANS = {".hdr", ".npy", ".npz", ".mat", ".h5", ".hdf5", *PICTURES}


def read_cube(path: Path, read_options: ReadOptions, folder: Folder | None = None) -> Cube:
    with naming_errors(path):
        if not is_file(path):
            cause = "a folder, not a cube" if path.is_dir() else "no such file or folder"
            raise InputError(f"{path}: {cause}")
        if kind := whole_slide(path):
            raise InputError(f"{path}: {kind}, not a cube; open it as a slide")
        suffix = suffix_of(path)
        opener = (ARRAYS | PICTURES).get(suffix)
        if not opener or suffix in TIFF_SUFFIXES:
            folder = folder or Folder.around(path)
            header = path if suffix == ".hdr" else folder.header_of(path)
            if header and not (opener and folder.data_of(header)):
                opener = None
            elif not opener and is_tiff(path):
                opener = open_tiff
            elif not opener and (not_read(path) or suffix not in DATA_SUFFIXES):
                raise InputError(f"{path}: {not_read(path, unknown=True)}")
        return read_options.applied(
            opener(path.absolute()).cube(read_options) if opener else open_envi(path, folder)
        )


def is_file(path: Path) -> bool:
    """A Zarr folder counts as one."""
    return path.is_file() or is_zarr(path)


def suffix_of(path: Path) -> str:
    """In lower case. A Zarr folder need not have its own."""
    suffix = path.suffix.lower()
    return ".zarr" if suffix not in (*ARRAYS, *NEVER_SCANS, ".raw") and is_zarr(path) else suffix


def scan_format(path: Path, *, alone: bool = False) -> ScanFormat | None:
    if path.suffix.lower() in NEVER_SCANS:
        return None
    if path.suffix.lower() in DATA_SUFFIXES and not _has_signature(path):
        return None  # a camera's data need not load the scans' libraries
    return next((kind for kind in (*SCANS, *[SECTION] * alone) if kind.holds(path)), None)


def whole_slide(path: Path) -> str:
    """What a file is that holds a slide in tiles, or ''."""
    return "a scan" if scan_format(path) else "a feature bag" * is_bag(path)


def is_ours(path: Path) -> bool:
    """Whether a path holds spectral cubes, judged by names and headers alone."""
    with suppress(OSError, InputError):
        suffix = suffix_of(path)
        if suffix in ARRAYS and is_file(path):
            bare = ARRAYS[suffix](path)
            return len(bare.shape) == 3 and min(bare.shape) > PICTURE_BANDS and not bare.volume
        if path.is_dir():
            files = (file for pattern in ("*", "*/*", "*/capture/*") for file in path.glob(pattern))
            return any(
                is_ours(file)
                for file in files
                if file.suffix.lower() in (".hdr", *ARRAYS) and is_file(file)
            )
        if header := path if suffix == ".hdr" else Folder.around(path).header_of(path):
            with header.open("rb") as file:
                start = file.read(64)
            return suffix not in PICTURES and (
                not start or b"ENVI" in start.upper().replace(b"\0", b"")
            )
    return False


def _has_signature(path: Path) -> bool:
    """That of Zarr, TIFF or DICOM."""
    if not path.is_file():
        return is_zarr(path)
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM" or is_tiff(path)
