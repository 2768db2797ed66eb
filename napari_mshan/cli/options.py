"""Command-line options that several commands share, each defined once."""

import inspect
from collections.abc import Callable, Iterable
from glob import glob
from pathlib import Path
from typing import Annotated, Any

import typer

from napari_mshan.settings.resolution import choices_of, settable_fields
from napari_mshan.settings.section import type_of

Command = Callable[..., None]
Device = Annotated[
    str | None, typer.Option(help="cuda, cuda:N, mps or cpu. The default is the first found.")
]
Source = Annotated[
    str, typer.Argument(help="A run folder, a model file or a bundled model's name.")
]
PixelSize = Annotated[
    float | None, typer.Option(help="Micrometres a pixel, in place of the header's.")
]
White = Annotated[Path | None, typer.Option(help="A white reference, in place of the one found.")]
Dark = Annotated[Path | None, typer.Option(help="A dark reference, in place of the one found.")]
BandAxis = Annotated[
    str | None,
    typer.Option(metavar="first|middle|last", help="For a bare array, where the bands are."),
]
Wavelengths = Annotated[
    str | None, typer.Option(help="A file that lists nanometres, or FIRST:LAST for even steps.")
]
Scale = Annotated[float | None, typer.Option(help="The stored value of a transmittance of 1.")]
OPENING = {
    "pixel_size": PixelSize,
    "white": White,
    "dark": Dark,
    "band_axis": BandAxis,
    "wavelengths": Wavelengths,
    "scale": Scale,
}


def with_settings(command: Command) -> Command:
    """Replace a command's `**options` by one option for each setting."""
    return _with_options(command, {name: _annotation(name) for name in settable_fields()})


def with_opening(command: Command) -> Command:
    """Replace a command's `**options` by those of `open_slide`."""
    return _with_options(command, OPENING)


def _with_options(command: Command, annotations: dict[str, Any]) -> Command:
    """Each is None where not given."""
    parameters = [
        p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD
    ]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in annotations.items()
    ]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _annotation(name: str) -> Any:
    field, choices = settable_fields()[name], choices_of(name)
    choices += ("FOLDER", "HUB_NAME") * (name == "encoder")
    default = "" if field.default is None else f" [default: {field.default}]"
    option = typer.Option(
        help=f"{field.description}{default}", metavar="|".join(choices) or None, show_default=False
    )
    return Annotated[type_of(field)[0] | None, option]


def expanded(paths: Iterable[str | Path]) -> list[str]:
    """Windows' shells leave `*` and `?` to the program. Brackets are only ever part of a name."""
    found = []
    for path in map(str, paths):
        pattern = path.replace("[", "[[]")
        matches = [] if Path(path).exists() else glob(pattern)  # noqa: PTH207 (it may be absolute)
        found += sorted(matches) or [path]
    return found
