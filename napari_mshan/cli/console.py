"""What the commands print: progress on standard error, tables and one-line failures."""

import functools
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import typer

from napari_mshan.errors import InputError
from napari_mshan.progress import Progress


def complain(message: object) -> None:
    typer.echo(f"Error: {message}", err=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        typer.echo(f"Warning: {warning}")


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except BrokenPipeError:
            raise  # typer ends quietly when a reader such as `head` leaves
        except (InputError, OSError) as error:
            complain(error)
            raise typer.Exit(1) from None

    return run


@contextmanager
def reporting() -> Iterator[Progress]:
    """A bar on a terminal; in a log, a line for each tenth of a stage."""
    if not sys.stderr.isatty():
        last = None

        def log(stage: str, done: int, total: int) -> None:
            nonlocal last
            if last != (last := (stage, 10 * done // max(total, 1))):
                typer.echo(f"{stage}: {done}/{total}", err=True)

        yield log
        return
    from rich.console import Console
    from rich.progress import Progress as Bars

    with Bars(
        console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bars:
        task = bars.add_task("Starting", total=None)

        def show(stage: str, done: int, total: int) -> None:
            if stage != bars.tasks[0].description:
                bars.reset(task, description=stage)
            bars.update(task, completed=done, total=total)

        yield show


@contextmanager
def reporting_to_parent() -> Iterator[Progress]:
    """JSON lines on standard output, for a program that runs this one, which then ends with it."""

    def watch() -> None:
        while True:
            with suppress(BlockingIOError):
                if not os.read(sys.stdin.fileno(), 1024):
                    os._exit(1)
            time.sleep(0.2)

    # On Windows, a read that waits on standard input would block the loading of any DLL.
    os.set_blocking(sys.stdin.fileno(), False)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield lambda *step: typer.echo(json.dumps({"progress": step}))
    except (InputError, OSError) as error:
        typer.echo(json.dumps({"error": str(error)}))
        raise


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
