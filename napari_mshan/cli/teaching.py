"""`mshan teach` and `mshan predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from napari_mshan.cli.console import complain, print_table, reporting
from napari_mshan.cli.options import expanded, with_opening
from napari_mshan.errors import InputError
from napari_mshan.messages import SIMULATED_CLASSIFIER, area_text


@with_opening
def teach(
    slides: Annotated[
        list[Path] | None, typer.Argument(help="Unless given, those that a strokes file names.")
    ] = None,
    *,
    labels: Annotated[
        list[Path],
        typer.Option(help="One strokes file; or, for each slide, a label picture or GeoJSON."),
    ],
    out: Annotated[Path, typer.Option(help="The classifier file to write.")],
    names: Annotated[str | None, typer.Option(help="As in 1=tumour,2=stroma.")] = None,
    **options: Any,
) -> None:
    """Teach a pixel classifier from strokes."""
    from napari_mshan.io.outputs import check_outputs, write_outputs
    from napari_mshan.io.slide import open_slide
    from napari_mshan.teaching.label_files import read_labels
    from napari_mshan.teaching.teacher import Teacher, held_out_accuracy

    check_outputs(out.parent, [out.name])
    opened = [open_slide(path, **options) for path in expanded(slides or [])]
    with reporting() as progress:
        classifier, samples = Teacher().fit(*read_labels(opened, labels, names), progress)
    write_outputs(out.parent, {out.name: classifier.to_bytes()})
    typer.echo(f"Wrote {out}, with the classes {', '.join(classifier.classes.values())}.")
    if accuracy := held_out_accuracy(samples):
        typer.echo(accuracy)


@with_opening
def predict(
    slides: Annotated[list[Path], typer.Argument(help="Folders of fields, cubes or scans.")],
    classifier: Annotated[Path, typer.Option(help="A file from the Teach dock or `mshan teach`.")],
    out: Annotated[Path | None, typer.Option(help="A folder for each slide's map.")] = None,
    **options: Any,
) -> None:
    """Map slides with a classifier. A refused one does not stop the rest, but the status is 1."""
    from napari_mshan.io.slide import open_slide
    from napari_mshan.teaching.classifier import load_classifier
    from napari_mshan.teaching.exports import export_map

    loaded, failed = load_classifier(classifier), False
    if loaded.card.simulated:
        typer.echo(SIMULATED_CLASSIFIER)
    for path in expanded(slides):
        try:
            slide = open_slide(path, **options)
            with reporting() as progress:
                label_map = loaded.predict(slide, progress=progress)
            rows = [
                [name, area_text(area, slide.pixel_size), f"{share:.1%}"]
                for _, name, area, share in label_map.table()
            ]
            print_table([[slide.name, "Area", "Share"], *rows])
            for note in slide.notes:
                typer.echo(note)
            if out:
                typer.echo(f"Wrote {export_map(out, label_map)}", err=True)
        except (InputError, OSError) as error:
            failed = True
            complain(error)
    raise typer.Exit(failed)
