"""A command's output files, which replace only those that it wrote and that nobody has edited."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.slide import Slide
from napari_mshan.io.writing import replacing, write_whole

CHECKSUMS = ".mshan"
"""In an output folder: a small file for each file written there, with its SHA-256."""


def check_outputs(folder: Path, names: Iterable[str]) -> None:
    """Raise if writing these files would lose anything. Names are relative to the folder."""
    for name in names:
        _own_checksum(folder, name)


def slide_folder(slide: Slide) -> str:
    """The name of a slide's own output folder. A digest of its place keeps namesakes apart."""
    digest = hashlib.blake2b(bytes(slide.path.resolve()), digest_size=4).hexdigest()
    return re.sub(r'[<>:"/\\|?*\0-\x1f]', "_", slide.name)[:60] + f"-{digest}"


def set_aside(folder: Path, name: str) -> None:
    """Rename a file that may not be replaced, for a job that must go on: `a.csv` to `a.1.csv`."""
    try:
        _own_checksum(folder, name)
    except InputError:
        path = folder / name
        others = (path.with_suffix(f".{number}{path.suffix}") for number in count(1))
        with naming_errors(path):
            path.rename(next(other for other in others if not other.exists()))


def write_outputs(folder: Path, contents: Mapping[str, bytes | None]) -> None:
    """Write the files, and remove those with no content. None changes until all are on the disk.

    They take their places in the order given.
    """
    before = {name: _own_checksum(folder, name) for name in contents}
    with ExitStack() as pending:
        for name, content in reversed(list(contents.items())):
            if content is None:
                continue
            pending.enter_context(replacing(folder / name)).write_bytes(content)
            # Both checksums are kept, so that a kill leaves either file recognised.
            checksums = f"{hashlib.sha256(content).hexdigest()} {before[name]}"
            write_whole(_record(folder, name), checksums)
        for name in (name for name, content in contents.items() if content is None):
            with naming_errors(folder / name):
                (folder / name).unlink(missing_ok=True)


def _record(folder: Path, name: str) -> Path:
    return folder / CHECKSUMS / hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]


def _own_checksum(folder: Path, name: str) -> str:
    """That of the file now in place, or '' if there is none."""
    path, record = folder / name, _record(folder, name)
    with naming_errors(path):
        if not (path.exists() or path.is_symlink()):
            return ""
        cause = "napari-mshan has no record of writing it"
        if record.exists() and path.is_file():
            with path.open("rb") as file:
                checksum = hashlib.file_digest(file, "sha256").hexdigest()
            if checksum.encode() in record.read_bytes():
                return checksum
            cause = "it was edited after napari-mshan wrote it"
    raise InputError(
        f"{path}: this file was left as it is, because {cause}. Move it, or write somewhere else"
    )
