"""Saving what the Spectra dock shows."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from napari_mshan.evaluation import plots
from napari_mshan.evaluation.analysis import Analysis, Panel, to_bytes
from napari_mshan.io.outputs import write_outputs
from napari_mshan.io.tables import frame_bytes
from napari_mshan.io.writing import write_whole
from napari_mshan.viewer.spectra import Attention


@dataclass(frozen=True, eq=False, repr=False)
class WithAttention(Analysis):
    spectra: Analysis
    attention: Attention
    simulated: bool = False
    warnings: tuple[str, ...] = ()

    def make_tables(self) -> dict[str, pd.DataFrame]:
        merged = self.spectra.to_frame().merge(self._data, how="outer")
        return {"spectra": merged}

    def make_panels(self) -> dict[str, Panel]:
        draw = partial(plots.band_attention, **self.attention._asdict())
        return self.spectra.panels | {"attention": Panel(draw, self._data)}

    @property
    def _data(self) -> pd.DataFrame:
        bands, weights, title = self.attention
        return pd.DataFrame({plots.band_column(bands): bands.axis, f"{title} (attention)": weights})


def export(analysis: Analysis, path: Path) -> None:
    """Its main table as CSV; or its figure, with that table beside it."""
    table, kind = frame_bytes(analysis.to_frame()), path.suffix.lower().removeprefix(".")
    if kind != "csv":
        write_outputs(path.parent, {f"{path.name}.csv": table})
    write_whole(path, table if kind == "csv" else to_bytes(analysis.plot(), kind))
