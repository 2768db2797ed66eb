"""The Train form, built from the settings model."""

from collections.abc import Iterable
from typing import Any

from magicgui import widgets

from napari_mshan.settings import MAIN, Settings, kind_of


class SettingsForm:
    def __init__(self) -> None:
        self.fields = {name: _widget(name) for name in Settings.model_fields}
        self.main = self._container(MAIN)
        self.advanced = self._container(name for name in self.fields if name not in MAIN)
        self._defaults = Settings()
        for name in ("arch", "preset"):
            self.fields[name].changed.connect(self._follow_preset)

    def options(self) -> dict[str, Any]:
        """The architecture, the preset, and what differs from that preset."""
        chosen = {name: widget.value for name, widget in self.fields.items() if self._edited(name)}
        chosen = {name: value for name, value in chosen.items() if str(value).strip()}
        return chosen | {name: self.fields[name].value for name in ("arch", "preset")}

    def _edited(self, name: str) -> bool:
        widget = self.fields[name]
        return widget.value != _shown(widget, getattr(self._defaults, name))

    def _follow_preset(self) -> None:
        untouched = [
            name
            for name in self.fields
            if name not in ("arch", "preset") and not self._edited(name)
        ]
        self._defaults = Settings.model_validate(
            {name: self.fields[name].value for name in ("arch", "preset")}
        )
        for name in untouched:
            self.fields[name].value = _shown(self.fields[name], getattr(self._defaults, name))

    def _container(self, names: Iterable[str]) -> widgets.Container:
        container = widgets.Container(widgets=[self.fields[name] for name in names])
        container.margins = (0, 0, 0, 0)
        container.native.layout().setSpacing(2)
        return container


def _widget(name: str) -> widgets.Widget:
    field, (kind, choices) = Settings.model_fields[name], kind_of(name)
    label = {"arch": "Architecture"}.get(name, name.replace("_", " ").capitalize())
    common = {"name": name, "label": label, "tooltip": field.description}
    if choices:
        return widgets.ComboBox(choices=choices, value=field.default, **common)
    if kind is bool:
        return widgets.CheckBox(value=field.default, **common)
    if kind is int and field.default is not None:
        bounds = Settings.model_json_schema()["properties"][name]
        low, high = bounds["minimum"], bounds["maximum"]
        return widgets.SpinBox(value=field.default, min=low, max=high, **common)
    # A spin box can hold neither "unset" nor a learning rate of 3e-4; the settings parse the text.
    line = widgets.LineEdit(**common)
    line.value = _shown(line, field.default)
    line.native.setPlaceholderText("optional")
    return line


def _shown(widget: widgets.Widget, value: Any) -> Any:
    if isinstance(widget, widgets.LineEdit):
        return "" if value is None else str(value)
    return value
