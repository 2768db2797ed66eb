"""What every analysis offers: tables of numbers, and panels that are fit for a journal."""

import base64
import io
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any, NamedTuple

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from napari_mshan.displays import Described
from napari_mshan.errors import InputError, as_path
from napari_mshan.evaluation.fonts import set_fonts
from napari_mshan.io.outputs import write_outputs
from napari_mshan.io.tables import frame_bytes

if TYPE_CHECKING:
    from pandas import DataFrame

COLUMN = 3.5
"""Inches: one column of a journal, 89 mm."""
JOURNAL = {
    "font.size": 7,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "napari-mshan",
    "pdf.fonttype": 42,
}
SHOWN_ROWS = 12
_STYLING = RLock()


class Panel(NamedTuple):
    draw: Callable[[Axes], object]
    data: DataFrame
    """What is drawn."""
    height: float = 2.7
    """Inches."""


class InlineFigure(Figure):
    """It shows in a notebook without pyplot."""

    def _repr_png_(self) -> bytes:
        return to_bytes(self, "png", 130)


@contextmanager
def journal_style() -> Iterator[None]:
    """Whatever the user's own style is. matplotlib keeps one for all threads."""
    with _STYLING, style.context(["default", JOURNAL]):
        yield


def to_bytes(figure: Figure, kind: str, dpi: int = 300) -> bytes:
    content = io.BytesIO()
    with journal_style():
        figure.savefig(content, format=kind, dpi=dpi)
    return content.getvalue()


class Analysis(Described):
    """A subclass writes `describe`, `make_tables` and `make_panels`."""

    simulated: bool = False
    warnings: Sequence[str] = ()

    def make_tables(self) -> dict[str, DataFrame]:
        """The main one first."""
        raise NotImplementedError

    def make_panels(self) -> dict[str, Panel]:
        raise NotImplementedError

    @cached_property
    def tables(self) -> dict[str, DataFrame]:
        return self.make_tables()

    @cached_property
    def panels(self) -> dict[str, Panel]:
        return self.make_panels()

    def to_frame(self, name: str | None = None) -> DataFrame:
        """The main table; or by name another, or a panel's data."""
        if name is None or name in self.tables:
            return self.tables[name or next(iter(self.tables))].copy()
        return self._panel(name, self.tables).data.copy()

    def plot(self, name: str | None = None) -> Figure:
        """All the panels under any warnings, or one by name."""
        panels = [self._panel(name)] if name else list(self.panels.values())
        if not panels:
            raise InputError(f"There is nothing to plot. {self.describe()[0]}")
        across = min(len(panels), 2)
        rows = [panels[start : start + across] for start in range(0, len(panels), across)]
        heights = [max(panel.height for panel in row) for row in rows]
        notes = ["Simulated data."] * self.simulated
        if name:
            notes += ["See the warnings that came with this figure."] * bool(self.warnings)
        else:
            notes += [textwrap.fill(f"Warning: {text}", 66 * across) for text in self.warnings]
        note = (" " if name else "\n").join(notes)
        with journal_style():
            size = (COLUMN * across, sum(heights) + 0.12 * len(note.splitlines()))
            figure = InlineFigure(size, layout="constrained")
            grid = figure.add_gridspec(
                math.ceil(len(panels) / across), across, height_ratios=heights
            )
            for place, panel in enumerate(panels):
                panel.draw(figure.add_subplot(grid[divmod(place, across)]))
            if note:
                figure.suptitle(note, color="#b35900", size=6)
            set_fonts(figure)
        return figure

    def files(self, kinds: Sequence[str] = ("svg", "pdf")) -> dict[str, bytes]:
        """By name: each panel in each kind, beside a CSV of its data; and each table."""
        files = {f"{name}.csv": frame_bytes(table) for name, table in self.tables.items()}
        for name, panel in self.panels.items():
            figure = self.plot(name)
            files |= {f"{name}.{kind}": to_bytes(figure, kind) for kind in kinds}
            files.setdefault(f"{name}.csv", frame_bytes(panel.data))
        return files

    def save_figures(self, folder: str | PathLike[str]) -> list[Path]:
        """Each panel as SVG and PDF beside a CSV of its data, and each table."""
        place, files = as_path(folder, "the path of a folder"), self.files()
        write_outputs(place, files)
        return [place / name for name in files]

    def _repr_html_(self) -> str:
        table = self.to_frame().to_html(index=False, max_rows=SHOWN_ROWS, max_cols=12, na_rep="")
        return super()._repr_html_() + table

    def _panel(self, name: str, others: Any = ()) -> Panel:
        if name not in self.panels:
            raise InputError(
                f"There is no {name!r}: choose from {', '.join([*others, *self.panels])}"
            )
        return self.panels[name]


def data_url(svg: bytes) -> str:
    """So that a page is one file that fetches nothing."""
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def render(page: str, **content: Any) -> str:
    from jinja2 import Environment, PackageLoader

    pages = Environment(loader=PackageLoader("napari_mshan.evaluation", "pages"), autoescape=True)
    return pages.get_template(page).render(**content)
