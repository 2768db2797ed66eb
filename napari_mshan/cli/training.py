"""`mshan cohort`, `train`, `evaluate` and `phantom`."""

import json
import os
import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from napari_mshan.cli.console import print_table, reporting, reporting_to_parent, warn
from napari_mshan.cli.options import Device, Source, given, with_settings
from napari_mshan.errors import InputError
from napari_mshan.evaluation.formatting import decisions, groups_table, sections
from napari_mshan.runs import BUNDLED, Run

PRINTED_SLIDES = 100
"""Of a larger cohort, only the slides with a fault are printed."""


def cohort(
    path: Annotated[Path, typer.Argument(help="A folder of slides, or a cohort table.")],
    folders: Annotated[
        str | None,
        typer.Option(
            metavar="slides|classes",
            help="Whether each subfolder is one slide, or a class in which each cube is a slide.",
        ),
    ] = None,
    positive: Annotated[str | None, typer.Option(help="As for training.")] = None,
    normal: Annotated[str | None, typer.Option(help="As for training.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Where the check's page goes, in place of the cache.")
    ] = None,
) -> None:
    """Write a cohort table for a folder of slides, or check a table."""
    from napari_mshan.io.discovery import draft_cohort

    if folders not in (None, "slides", "classes"):
        raise InputError(f"--folders must be slides or classes, not {folders!r}")
    if path.is_dir() and not (path / "cohort.csv").exists():
        table, discovery = draft_cohort(path, folders)  # type: ignore[arg-type]
        count = len(discovery.labels)
        typer.echo(f"{table} lists {count} slides. Fill in each one's patient and label.")
        warn(discovery.notes)
        return
    from napari_mshan.analyses.cohort_check import check_cohort

    with reporting() as progress:
        check = check_cohort(path, positive=positive, normal=normal, progress=progress)
    header, *slides = check.text_table("quality")
    print_table([header, *(row for row in slides if row[-1] or len(slides) <= PRINTED_SLIDES)])
    typer.echo()
    print_table(check.text_table("counts"))
    typer.echo("\n".join(["", *check.describe()]))
    warn(check.warnings)
    typer.echo(f"Spectra, principal components and every slide: {check.write(out)}")


@with_settings
def train(
    cohort: Annotated[
        Path, typer.Argument(help="A table with the columns slide, patient and label.")
    ],
    out: Annotated[Path, typer.Option(help="A new folder for the run.")],
    resume: Annotated[bool, typer.Option("--resume", help="Go on with a stopped run.")] = False,
    device: Device = None,
    child: Annotated[bool, typer.Option("--child", hidden=True)] = False,
    **options: Any,
) -> None:
    """Train a model on a cohort, and evaluate it on held-out patients."""
    with (reporting_to_parent if child else reporting)() as progress:
        from napari_mshan.training import workflow

        run = workflow.run_training(
            cohort,
            out,
            given(options),
            resume=resume,
            device=device,
            progress=progress,
            announce=partial(_announce, child),
        )
    if not child and os.environ.get("RANK", "0") == "0":
        _print_metrics(run)
        typer.echo(f"Model: {run.model}")


def _announce(child: bool, lines: list[str]) -> None:
    """The last line names the device."""
    typer.echo(json.dumps({"device": lines[-1]}) if child else "\n".join(lines), err=not child)


def evaluate(
    run: Source,
    cohort: Annotated[Path | None, typer.Argument(help="Another cohort to score it on.")] = None,
    out: Annotated[Path | None, typer.Option(help="Where that cohort's report goes.")] = None,
    mask_classes: Annotated[
        str | None, typer.Option(help="Its annotations' classes, if not as in training.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(help="Also by fold, class, pair or any column of the cohort. May repeat."),
    ] = None,
    device: Device = None,
) -> None:
    """Print a run's metrics, or score a run or a model on another cohort."""
    scored = Run(Path(run))
    if not cohort and not scored.folder.is_dir() and (scored.folder.exists() or run in BUNDLED):
        raise InputError(f"{run}: this is not a run folder, so give a cohort to score it on")
    if cohort:
        from napari_mshan.evaluation import scoring

        with reporting() as progress:
            scored = scoring.evaluate(
                run, cohort, out=out, mask_classes=mask_classes, device=device, progress=progress
            )
    _print_metrics(scored)
    for column in by or []:
        rows = groups_table(scored.metrics_by(column))
        print_table([[f"By {column}", *rows[0][1:]], *rows[1:]])


def phantom(
    out: Annotated[Path, typer.Argument(help="A new folder for the slides.")],
    slides: Annotated[int, typer.Option(help="They alternate normal and tumour.")] = 2,
    fields: Annotated[int, typer.Option(help="Fields in each slide.")] = 20,
    size: Annotated[str, typer.Option(help="Lines x samples of each field.")] = "696x520",
    seed: int = 0,
) -> None:
    """Write simulated slides, their cohort table and their truth."""
    from napari_mshan.io.writing import size_text
    from napari_mshan.phantom.cohort import Phantom

    if not (sides := re.fullmatch(r"(\d+)\s*[xX×]\s*(\d+)", size.strip())):
        raise InputError(f"--size must look like 696x520, not {size!r}")
    plan = Phantom(slides, fields, (int(sides[1]), int(sides[2])), seed)
    typer.echo(f"The simulated slides need {size_text(plan.bytes_needed)} of disk space.", err=True)
    with reporting() as progress:
        table = plan.write(out, progress)
    typer.echo(table)


def _print_metrics(run: Run) -> None:
    if (metrics := run.read_metrics())["format_version"] == 1:
        from napari_mshan.evaluation.summary import current_metrics

        metrics = current_metrics(run)
    warn(metrics["warnings"])
    typer.echo(" ".join(decisions(metrics)))
    for overview, rows in sections(metrics):
        typer.echo("\n".join(overview))
        print_table(rows)
    typer.echo(f"Report: {run.report}")
