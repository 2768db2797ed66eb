"""The Train form, built from the settings. It shows those that the chosen recipe reads."""

from collections.abc import Iterable
from typing import Any

from magicgui import widgets
from pydantic.fields import FieldInfo

from napari_mshan.settings.registry import PRETRAINED
from napari_mshan.settings.resolution import MAIN, choices_of, resolve, settable_fields
from napari_mshan.settings.section import type_of

RECIPE = ("arch", "preset", "encoder")


class SettingsForm:
    def __init__(self) -> None:
        self.fields = {name: _widget(name, field) for name, field in settable_fields().items()}
        self.main = self._container(MAIN)
        self.advanced = self._container(name for name in self.fields if name not in MAIN)
        self._defaults = {name: widget.value for name, widget in self.fields.items()}
        self._read: set[str] = set()
        for name, widget in self.fields.items():
            if name in RECIPE or isinstance(widget, widgets.CheckBox):
                widget.changed.connect(self._follow_recipe)
        self.fields["encoder"].native.setEditable(True)
        self.fields["encoder"].native.editTextChanged.connect(lambda _: self._follow_recipe())
        self._follow_recipe()

    def options(self) -> dict[str, Any]:
        """The architecture, the preset, and what differs from that recipe."""
        chosen = {name: value for name, value in self._edited().items() if name in self._read}
        return chosen | {name: self.fields[name].value for name in RECIPE[:2]}

    def _edited(self) -> dict[str, Any]:
        values = {name: _value(widget) for name, widget in self.fields.items()}
        return {k: v for k, v in values.items() if v != self._defaults[k] and str(v).strip()}

    def _follow_recipe(self) -> None:
        edited, recipe = self._edited(), {name: _value(self.fields[name]) for name in RECIPE}
        if recipe["encoder"] not in choices_of("encoder"):  # a folder or a hub name, part typed
            recipe["encoder"] = next(iter(PRETRAINED))
        switches = {name: value for name, value in edited.items() if isinstance(value, bool)}
        # A switch brings other settings, and their defaults, with it.
        settings = resolve(recipe | switches, strict=False)
        plain = resolve(recipe).flat()
        defaults = settings.flat() | {name: plain[name] for name in switches if name in plain}
        self._read = set(settings.options())
        for name, widget in self.fields.items():
            widget.visible = name in self._read
            if name in defaults and name not in RECIPE:
                self._defaults[name] = _shown(widget, defaults[name])
                with widget.changed.blocked():
                    widget.value = edited.get(name, self._defaults[name])

    def _container(self, names: Iterable[str]) -> widgets.Container:
        container = widgets.Container(widgets=[self.fields[name] for name in names])
        container.margins = (0, 0, 0, 0)
        container.native.layout().setSpacing(2)
        return container


def _widget(name: str, field: FieldInfo) -> widgets.Widget:
    label = {"arch": "Architecture"}.get(name, name.replace("_", " ").capitalize())
    common = {"name": name, "label": label, "tooltip": field.description}
    if choices := choices_of(name):
        return widgets.ComboBox(choices=choices, value=field.default, **common)
    if type_of(field)[0] is bool:
        return widgets.CheckBox(value=field.default, **common)
    if field.annotation is int:
        low, high = (
            next(getattr(rule, bound) for rule in field.metadata if hasattr(rule, bound))
            for bound in ("ge", "le")
        )
        return widgets.SpinBox(value=field.default, min=low, max=high, **common)
    # A spin box can hold neither "unset" nor a learning rate of 3e-4; the settings parse the text.
    line = widgets.LineEdit(**common)
    line.value = _shown(line, field.default)
    line.native.setPlaceholderText("optional")
    return line


def _value(widget: widgets.Widget) -> Any:
    """magicgui does not see text that was typed into a combo box."""
    typed = isinstance(widget, widgets.ComboBox)
    return widget.native.currentText().strip() if typed else widget.value


def _shown(widget: widgets.Widget, value: Any) -> Any:
    if isinstance(widget, widgets.LineEdit):
        return "" if value is None else str(value)
    return value
