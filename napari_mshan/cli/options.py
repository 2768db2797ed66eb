"""Command-line options made from the settings model."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from napari_mshan.settings import MAIN, Settings, kind_of


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `**options` by one option for each setting, None where not given."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
    taken = {parameter.name for parameter in own}
    added = [
        _parameter(name)
        for name in dict.fromkeys((*MAIN, *Settings.model_fields))
        if name not in taken
    ]
    vars(command)["__signature__"] = inspect.Signature([*own, *added])
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
    return command


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _parameter(name: str) -> inspect.Parameter:
    field, (kind, choices) = Settings.model_fields[name], kind_of(name)
    default = "" if field.default is None else f" [default: {field.default}]"
    option = typer.Option(
        help=f"{field.description}{default}", metavar="|".join(choices) or None, show_default=False
    )
    annotation: Any = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
