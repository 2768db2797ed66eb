"""`mshan demo`, `view` and `info`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from napari_mshan.cli.console import reporting
from napari_mshan.cli.options import Device, with_opening
from napari_mshan.errors import InputError

if TYPE_CHECKING:
    from napari_mshan.io.slide import Slide

SlidePath = Annotated[Path, typer.Argument(help="A folder of fields, one cube or a scan.")]


def demo(
    device: Device = None,
    picture: Annotated[Path, typer.Option(help="Where the overlay goes without a display.")] = Path(
        "mshan-demo.png"
    ),
) -> None:
    """Open napari on a simulated slide. Without a display, diagnose it and save a picture."""
    from napari_mshan.io.slide import open_slide
    from napari_mshan.phantom.sample import sample_slide

    with reporting() as progress:
        slide = open_slide(sample_slide(progress))
    if has_display():
        _launch(slide, device, "mshan")
        return
    from napari_mshan.cli.diagnosing import print_result
    from napari_mshan.diagnosis.pipeline import diagnose
    from napari_mshan.review.overview import save_overview
    from napari_mshan.spectra.display import Display

    result = diagnose(slide, device=device)
    print_result(result)
    save_overview(result, Display(slide).rgb(), picture)
    typer.echo(f"There is no display, so the overlay is in {picture}")


@with_opening
def view(
    path: Annotated[
        Path | None, typer.Argument(help="A slide to open, or a table of slides for the worklist.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The default is the last one used.")] = None,
    device: Device = None,
    **options: Any,
) -> None:
    """Open the review screen in napari."""
    from napari_mshan.io.slide import open_slide
    from napari_mshan.review.worklist import is_table

    source = open_slide(path, **options) if path and not is_table(path) else path
    if not has_display():
        name = path or "The worklist"
        raise InputError(f"{name}: there is no display to show it on; `mshan info` describes it")
    _launch(source, device, model)


@with_opening
def info(
    path: SlidePath,
    quality: Annotated[
        bool,
        typer.Option(
            "--quality", help="Check each field for saturation, blank glass, bad bands and blur."
        ),
    ] = False,
    **options: Any,
) -> None:
    """Describe a slide or a cube."""
    from napari_mshan.io.slide import open_slide
    from napari_mshan.spectra.description import describe
    from napari_mshan.spectra.quality import quality_findings

    slide = open_slide(path, **options)
    typer.echo("\n".join(describe(slide)))
    if quality:
        typer.echo("\n".join(quality_findings(slide)) or "Quality: no fault found")


def has_display() -> bool:
    return sys.platform != "linux" or bool(
        os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    )


def _launch(source: Slide | Path | None, device: str | None, model: str | None) -> None:
    try:
        from napari_mshan.gui.launch import launch
    except ImportError as error:
        raise InputError(
            f"napari's window cannot start ({error}). The extra 'all' installs Qt."
        ) from error
    launch(source, device, model)
