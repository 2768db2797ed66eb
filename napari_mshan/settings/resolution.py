"""The one place where options, a recipe and the defaults become a model's settings."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from napari_mshan.errors import InputError
from napari_mshan.settings import pipeline, recipes
from napari_mshan.settings.components import AggregatorSettings, EncoderSettings
from napari_mshan.settings.recipes import Options
from napari_mshan.settings.registry import AGGREGATORS, ENCODERS, PRETRAINED, architectures
from napari_mshan.settings.section import Section, trait, type_of

MAIN = (
    "arch",
    "preset",
    "encoder",
    "epochs",
    "folds",
    "positive",
    "normal",
    "sensitivity",
    "start_from",
)
"""The settings that most users need; forms and help show the others apart."""
SPECTRAL_ONLY = ("binning", "basis", "components")
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
SECTIONS: dict[str, type[Section]] = {
    "recipe": pipeline.RecipeSettings,
    "cohort": pipeline.CohortSettings,
    "preprocessing": pipeline.PreprocessingSettings,
    "training": pipeline.TrainingSettings,
    "calibration": pipeline.CalibrationSettings,
}


@dataclass(frozen=True)
class Settings:
    """By component. A name has one value, so options and files can list them flat."""

    recipe: pipeline.RecipeSettings
    cohort: pipeline.CohortSettings
    preprocessing: pipeline.PreprocessingSettings
    encoder: EncoderSettings
    aggregator: AggregatorSettings
    training: pipeline.TrainingSettings
    calibration: pipeline.CalibrationSettings

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> Settings:
        """Each section takes the values that it declares."""
        learnt = values["spectral_encoder"]
        components = {
            "encoder": ENCODERS[learnt].settings if learnt else Section,
            "aggregator": AGGREGATORS[values["aggregator"]].settings,
        }
        sections: dict[str, Any] = {}
        faults = []
        for name, section in (SECTIONS | components).items():
            try:
                sections[name] = section(
                    **{k: values[k] for k in section.model_fields if k in values}
                )
            except ValidationError as error:
                faults += [
                    f"{fault['loc'][0]}: {fault['msg']} (got {fault['input']!r})"
                    if fault["loc"]
                    else fault["msg"]
                    for fault in error.errors()
                ]
        if faults:
            raise InputError("Bad setting. " + "; ".join(faults))
        return cls(**sections)

    def flat(self) -> Options:
        return {name: value for section in vars(self).values() for name, value in section}

    def options(self) -> Options:
        """The settings that users may choose and that this recipe reads."""
        values = self.flat()
        return {
            name: values[name]
            for name, field in self._fields().items()
            if trait(field, "settable")
            and values.get(trait(field, "needs"), True)
            and (name != "tiled" or self.recipe.arch == "mshan")
            and (name not in SPECTRAL_ONLY or self.recipe.spectral_encoder)
        }

    def inherited(self) -> Options:
        """What a model that starts from this one keeps."""
        values = self.flat()
        return {k: values[k] for k, field in self._fields().items() if trait(field, "inherited")}

    def _fields(self) -> dict[str, FieldInfo]:
        return _fields_of(map(type, vars(self).values()))


def settable_fields() -> dict[str, FieldInfo]:
    """Of every recipe, the main ones first."""
    components = (component.settings for component in (*ENCODERS.values(), *AGGREGATORS.values()))
    fields = _fields_of((*SECTIONS.values(), *components))
    return {name: fields[name] for name in (*MAIN, *fields) if trait(fields[name], "settable")}


def choices_of(name: str) -> tuple[str, ...]:
    """`encoder` also takes a folder or a hub name."""
    named = {"arch": architectures(), "encoder": ["auto", "spectral", *PRETRAINED, *ENCODERS]}
    return tuple(named.get(name) or type_of(settable_fields()[name])[1])


def resolve(
    options: Mapping[str, Any],
    *,
    base: Mapping[str, Any] | None = None,
    picture_side: int | None = None,
    bags: bool = False,
    common: Mapping[str, Any] | None = None,
    strict: bool = True,
) -> Settings:
    """Later sources win: the defaults, the recipes, `common`, `base`, and `options`.

    `common` is what a sweep gives every variant, and `base` what a resumed run or a starting model
    fixes. Unless `strict` is off, an option that the recipe does not read is refused. Feature
    `bags` need no encoder.
    """
    given = {**(base or {}), **{k: v for k, v in options.items() if (k, v) != ("encoder", "auto")}}
    if unknown := [name for name in options if name not in settable_fields()]:
        raise InputError(f"Bad setting. There is no setting called {', '.join(unknown)}")
    for name in ("arch", "preset"):
        if name in given and given[name] not in choices_of(name):
            choices = ", ".join(choices_of(name))
            raise InputError(f"Bad setting. {name} must be one of {choices}, not {given[name]!r}")
    arch, preset = given.get("arch", "mshan"), given.get("preset", "default")
    recipe = recipes.RECIPES.get((arch, preset), recipes.BASELINE_RECIPES[preset])
    if arch == "mshan":
        recipe = recipe | recipes.TILED[bool((recipe | given)["tiled"])]
    if picture_side:
        recipe = recipe | recipes.picture_recipe(preset, picture_side)
    if common and not bags:
        recipe = recipe | dict(common)
    if base and "spectral_encoder" in base and given["encoder"] == base["encoder"]:
        encoders = {}  # they are as the base says, even if a folder has since moved
    else:
        encoders = _encoders(given.get("encoder", "auto"), recipe["spectral_encoder"], preset)
    if bags:
        if given.get("encoder", "auto") != "auto":
            raise InputError("Bad setting. Feature bags are encoded already; leave out encoder")
        encoders = {"spectral_encoder": None, "pretrained_encoder": None}
    values = {"aggregator": arch} | recipe | given | encoders
    settings = Settings.from_flat(values)
    if not settings.preprocessing.basis:
        settings = Settings.from_flat(values | {"bottleneck": None})
    if strict and (unread := [name for name in options if name not in settings.options()]):
        encoder = settings.recipe.spectral_encoder or settings.recipe.encoder
        raise InputError(
            f"Bad setting. This recipe ({settings.recipe.aggregator} on the {encoder} encoder) "
            f"does not read {', '.join(unread)}; leave it out"
        )
    return settings


def _encoders(choice: Any, spectral: str, preset: str) -> Options:
    """What `encoder` stands for, where the recipe's own encoder is `spectral`."""
    learnt, frozen, choice = None, None, str(choice)
    if choice in ("auto", "spectral", *ENCODERS):
        learnt = choice if choice in ENCODERS else spectral
        frozen = (
            next(iter(PRETRAINED.values())) if (choice, preset) == ("auto", "default") else None
        )
    elif choice in PRETRAINED:
        frozen = PRETRAINED[choice]
    elif choice and (folder := Path(choice).expanduser()).is_dir():
        folder, home = folder.resolve(), Path.home().resolve()
        # A model file is meant to be shared, and the home folder is named after a person.
        short = Path("~", folder.relative_to(home)) if folder.is_relative_to(home) else folder
        choice = frozen = short.as_posix()
    elif HUB_NAME.fullmatch(choice):
        frozen = choice
    else:
        raise InputError(
            f"Bad setting. encoder must be one of {', '.join(choices_of('encoder'))}, a folder or "
            f"a hub name such as owner/model, not {choice!r}"
        )
    return {"encoder": choice, "spectral_encoder": learnt, "pretrained_encoder": frozen}


def _fields_of(sections: Iterable[type[Section]]) -> dict[str, FieldInfo]:
    return {name: field for section in sections for name, field in section.model_fields.items()}
