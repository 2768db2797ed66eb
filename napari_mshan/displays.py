"""How slides, models, results and runs show themselves in a notebook."""

import html
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


class Described:
    """A subclass writes `describe`."""

    def describe(self) -> list[str]:
        """A title, and a few lines."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n  ".join(filter(None, self.describe()))

    def _repr_html_(self) -> str:
        title, *lines = map(html.escape, filter(None, self.describe()))
        return f"<p><b>{title}</b>{''.join(f'<br>{line}' for line in lines)}</p>"


class Displayed(Described):
    """Plots and tables come from an `Analysis`, which is imported only when it is asked for."""

    analysis_class: ClassVar[str]
    """`module:Class`."""

    def describe(self) -> list[str]:
        return self._analysis().describe()

    def plot(self, name: str | None = None) -> Figure:
        """All of its panels, or one by name."""
        return self._analysis().plot(name)

    def to_frame(self, name: str | None = None) -> DataFrame:
        """Its main table, or another by name."""
        return self._analysis().to_frame(name)

    def save_figures(self, folder: str | PathLike[str]) -> list[Path]:
        """Each panel as SVG and PDF beside a CSV of its data, and each table."""
        return self._analysis().save_figures(folder)

    def _analysis(self) -> Any:
        return resolve_name(f"napari_mshan.{self.analysis_class}")(self)
