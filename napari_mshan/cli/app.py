"""The `mshan` command."""

import io
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from napari_mshan.cli import diagnosing, doctor, research, teaching, training, viewing
from napari_mshan.cli.console import guarded


class Commands(TyperGroup):
    def main(self, *arguments: Any, **options: Any) -> Any:
        """On Windows, Typer would expand `case[1]` to `case1`, and pipes lack most letters."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        options["windows_expand_args"] = False
        return super().main(*arguments, **options)


app = typer.Typer(
    cls=Commands,
    help="Hyperspectral pathology: view slides, diagnose them, and train on your own cohort.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for command in (
    viewing.demo,
    viewing.view,
    viewing.info,
    diagnosing.diagnose,
    teaching.teach,
    teaching.predict,
    training.cohort,
    training.train,
    training.evaluate,
    research.sweep,
    research.compare,
    research.bands,
    research.prototypes,
    research.embeddings,
    training.phantom,
    doctor.doctor,
):
    app.command()(guarded(command))
