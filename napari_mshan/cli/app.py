"""The `mshan` command."""

import typer

from napari_mshan.cli import diagnosing, research, teaching, training, viewing
from napari_mshan.cli.console import guarded

app = typer.Typer(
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
):
    app.command()(guarded(command))
