"""How a setting is declared."""

from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo


class Section(BaseModel):
    """The settings that one component reads."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def setting(
    default: Any, description: str, *, inherited: bool = False, needs: str = "", **limits: Any
) -> Any:
    """A value that users may choose.

    An `inherited` one shapes the weights, so `start_from` keeps it. One that `needs` a switch is
    read only while that switch is on.
    """
    extra: dict[str, Any] = {"settable": True, "inherited": inherited, "needs": needs}
    return Field(default=default, description=description, json_schema_extra=extra, **limits)


def constant(default: Any, description: str) -> Any:
    """A value that users do not choose. Models store it, so changing it changes no old answer."""
    return Field(default=default, description=description, json_schema_extra={"inherited": True})


def trait(field: FieldInfo, name: Literal["settable", "inherited", "needs"]) -> Any:
    return isinstance(field.json_schema_extra, dict) and field.json_schema_extra.get(name)


def type_of(field: FieldInfo) -> tuple[Any, tuple[str, ...]]:
    """A setting's plain type, and its choices if it has any."""
    if get_origin(field.annotation) is Literal:
        return str, get_args(field.annotation)
    return (*get_args(field.annotation), field.annotation)[0], ()
