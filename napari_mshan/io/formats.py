"""Which files are cubes, and the reader for each."""

from contextlib import suppress
from os import PathLike
from pathlib import Path

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.arrays import open_mat, open_npy, open_npz
from napari_mshan.io.bag import is_bag
from napari_mshan.io.cube import PICTURE_BANDS, Cube
from napari_mshan.io.envi import Folder, open_envi
from napari_mshan.io.images import open_picture, open_tiff
from napari_mshan.io.read_options import ReadOptions, Wavelengths
from napari_mshan.io.scan import is_scan

ARRAYS = {
    ".npy": open_npy,
    ".npz": open_npz,
    ".mat": open_mat,
    ".tif": open_tiff,
    ".tiff": open_tiff,
}
PICTURES = dict.fromkeys((".png", ".jpg", ".jpeg"), open_picture)


def open_cube(
    path: str | PathLike[str],
    *,
    band_axis: int | str | None = None,
    wavelengths: Wavelengths | None = None,
    scale: float | None = None,
) -> Cube:
    """Open one cube without reading its values. `ReadOptions` describes the options."""
    return read_cube(Path(path).expanduser(), ReadOptions(band_axis, wavelengths, scale))


def read_cube(path: Path, read_options: ReadOptions, folder: Folder | None = None) -> Cube:
    with naming_errors(path):
        if not path.is_file():
            cause = "a folder, not a cube" if path.is_dir() else "no such file or folder"
            raise InputError(f"{path}: {cause}")
        if kind := whole_slide(path):
            raise InputError(f"{path}: {kind}, not a cube; open it as a slide")
        opener = (ARRAYS | PICTURES).get(path.suffix.lower())
        return read_options.applied(
            opener(path.absolute()).cube(read_options) if opener else open_envi(path, folder)
        )


def whole_slide(path: Path) -> str:
    """What a file is that holds a slide in tiles, or ''."""
    return "a scan" if is_scan(path) else "a feature bag" * is_bag(path)


def is_ours(path: Path) -> bool:
    """Whether a path holds spectral cubes, judged by names and headers alone."""
    with suppress(OSError, InputError):
        suffix = path.suffix.lower()
        if path.is_dir():
            files = (file for pattern in ("*", "*/*", "*/capture/*") for file in path.glob(pattern))
            return any(
                is_ours(file)
                for file in files
                if file.suffix.lower() in (".hdr", *ARRAYS) and file.is_file()
            )
        if suffix in ARRAYS:
            bare = ARRAYS[suffix](path)
            return min(bare.shape) > PICTURE_BANDS and not bare.volume
        if header := path if suffix == ".hdr" else Folder.around(path).header_of(path):
            with header.open("rb") as file:
                start = file.read(64)
            return suffix not in PICTURES and (
                not start or b"ENVI" in start.upper().replace(b"\0", b"")
            )
    return False
