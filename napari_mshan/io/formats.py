"""Which files are cubes, and the reader for each."""

from os import PathLike
from pathlib import Path

from napari_mshan.errors import InputError, naming
from napari_mshan.io.cube import Cube
from napari_mshan.io.envi import open_envi


def open_cube(path: str | PathLike[str]) -> Cube:
    """Open one cube without reading its values."""
    path = Path(path).expanduser()
    with naming(path):
        if not path.is_file():
            cause = "a folder, not a cube" if path.is_dir() else "no such file or folder"
            raise InputError(f"{path}: {cause}")
        return open_envi(path)
