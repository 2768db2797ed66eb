"""Failures that a user can act on."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path


class InputError(ValueError):
    """A file, table or setting cannot be used. The message names it and the cause."""


class MissingOption(InputError):
    """A slide can be opened once the user gives an option that its files leave open."""


@contextmanager
def naming_errors(path: str | PathLike[str]) -> Iterator[None]:
    """Report a system error met while using `path` as an `InputError` that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror or error}") from error


@contextmanager
def decoding(path: str | PathLike[str], kind: str) -> Iterator[None]:
    """Each format's library has its own ways to fail on a damaged file; all become one message."""
    try:
        yield
    except InputError, FileNotFoundError, PermissionError:
        raise
    except Exception as error:
        raise InputError(f"{path}: not a readable {kind} file ({error})") from error


def as_path(value: object, expected: str) -> Path:
    """A path that a program gave. `expected` completes "Expected …", for any other type."""
    if not isinstance(value, str | PathLike):
        raise InputError(f"Expected {expected}, and got an object of type {type(value).__name__}")
    return Path(value).expanduser()
