"""Writing that a kill or a full disk cannot turn into damage."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_mshan.errors import InputError, naming_errors

WAITS = (0.01, 0.03, 0.1, 0.2, 0.4, 0.8)
"""Seconds."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It takes the place of `path` only once it is whole."""
    partial = path.with_name(f".partial-{path.name}")
    with naming_errors(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        _replace(partial, path)
    except OSError as error:
        hint = ". If another program has it open, close it" * isinstance(error, PermissionError)
        raise InputError(
            f"{path}: it could not be written: {error.strerror or error}{hint}"
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def _replace(source: Path, target: Path) -> None:
    """Windows refuses while another program has either open, as a virus scanner briefly does."""
    for wait in WAITS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(wait)
    source.replace(target)


def write_whole(path: Path, content: str | bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def size_text(size: float) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def require_space(folder: Path, needed: int, purpose: str) -> None:
    existing = next(p for p in (folder.absolute(), *folder.absolute().parents) if p.exists())
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise InputError(
            f"{folder}: {purpose} needs {size_text(needed)}, and {size_text(free)} is free"
        )
