"""`mshan diagnose`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from napari_mshan.cli.console import Dark, Device, PixelSize, White, complain, reporting
from napari_mshan.errors import InputError

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result


def diagnose(
    slides: Annotated[list[str], typer.Argument(help="Folders of fields, or single cubes.")],
    model: Annotated[
        str, typer.Option(help="A bundled model's name, a model file or a run folder.")
    ] = "mshan",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    device: Device = None,
    pixel_size: PixelSize = None,
    white: White = None,
    dark: Dark = None,
) -> None:
    """Diagnose slides. A broken slide does not stop the rest, but the exit status is then 1."""
    from napari_mshan.diagnosis import pipeline
    from napari_mshan.io.slide import open_slide
    from napari_mshan.models.devices import pick_device
    from napari_mshan.models.model import load_model

    loaded, place, failed = load_model(model), str(pick_device(device)), False
    for path in slides:
        record: dict = {
            "slide": path,
            "call": None,
            "probabilities": None,
            "reasons": [],
            "error": None,
        }
        try:
            slide = open_slide(Path(path), pixel_size=pixel_size, white=white, dark=dark)
            with reporting() as progress:
                result = pipeline.diagnose(slide, loaded, device=place, progress=progress)
            record |= {
                key: getattr(result, key) for key in ("call", "probabilities", "reasons", "notes")
            }
            if not as_json:
                print_result(result)
        except InputError as error:
            record["error"], failed = str(error), True
            complain(error)
        if as_json:
            typer.echo(json.dumps(record))
    raise typer.Exit(failed)


def print_result(result: "Result") -> None:
    lines = [result.chances, *result.reasons]
    if result.valid and result.call != result.model.classes[0] and len(result.ranking) > 1:
        names = [result.slide.fields[index].name for index in result.ranking[:3]]
        lines.append(f"Most suspicious fields: {', '.join(names)}")
    typer.echo(f"{result.slide.name}: {result.headline}")
    for line in filter(None, [*lines, *result.notes]):
        typer.echo(f"  {line}")
