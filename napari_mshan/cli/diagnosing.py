"""`mshan diagnose`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from napari_mshan.cli.console import complain, reporting
from napari_mshan.cli.options import Device, expanded, with_opening
from napari_mshan.errors import InputError

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result


@with_opening
def diagnose(
    slides: Annotated[list[str], typer.Argument(help="Folders of fields, cubes or scans.")],
    model: Annotated[
        str, typer.Option(help="A bundled model's name, a model file or a run folder.")
    ] = "mshan",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    device: Device = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for each slide's report and maps.")
    ] = None,
    **options: Any,
) -> None:
    """Diagnose slides. A broken slide does not stop the rest, but the exit status is then 1."""
    from napari_mshan.diagnosis import pipeline
    from napari_mshan.io.slide import open_slide
    from napari_mshan.models.devices import pick_device, unused_gpu
    from napari_mshan.models.model import load_model

    loaded, place, failed = load_model(model), str(pick_device(device)), False
    if not device and (advice := unused_gpu()):
        typer.echo(advice, err=True)
    for path in expanded(slides):
        record: dict = {
            "slide": path,
            "call": None,
            "probabilities": None,
            "reasons": [],
            "shares": None,
            "unassessed": None,
            "error": None,
        }
        try:
            slide = open_slide(Path(path), **options)
            with reporting() as progress:
                result = pipeline.diagnose(slide, loaded, device=place, progress=progress)
            record |= {
                key: getattr(result, key)
                for key in ("call", "probabilities", "reasons", "unassessed", "notes", "device")
            }
            record["shares"] = result.shares if result.valid else None
            if not as_json:
                print_result(result)
            if out:
                from napari_mshan.review.exports import export_slide

                record["files"] = str(export_slide(out, slide, result))
                typer.echo(f"Wrote {record['files']}", err=True)
        except (InputError, OSError) as error:
            record["error"], failed = str(error), True
            complain(error)
        if as_json:
            typer.echo(json.dumps(record))
    raise typer.Exit(failed)


def print_result(result: Result) -> None:
    from napari_mshan.diagnosis.lesions import Lesions
    from napari_mshan.models.devices import device_text

    lines = [result.probability_text, result.shares_text, *result.reasons]
    lines += [Lesions.of(result).summary] if result.positive else []
    if result.valid and result.call != result.model.classes[0] and len(result.ranking) > 1:
        names = [result.slide.fields[index].name for index in result.ranking[:3]]
        lines.append(
            f"Most suspicious {'tiles' if result.slide.scan else 'fields'}: {', '.join(names)}"
        )
    typer.echo(f"{result.slide.name}: {result.headline}")
    for line in filter(None, [*lines, *result.notes, f"Ran on {device_text(result.device)}."]):
        typer.echo(f"  {line}")
