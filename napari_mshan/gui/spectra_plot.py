"""Spectra above band attention, on one axis, with a live curve that redraws alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from napari import Viewer
from qtpy.QtCore import Signal

from napari_mshan.evaluation import plots
from napari_mshan.gui.plot import Plot
from napari_mshan.io.tables import write_table
from napari_mshan.io.writing import replacing
from napari_mshan.spectra.resampling import Bands

Attention = tuple[Bands, np.ndarray, str]


class SpectraPlot(Plot):
    clicked = Signal(float)

    def __init__(self, viewer: Viewer) -> None:
        super().__init__(viewer, 300)
        self.curves: Sequence[plots.Curve] = []
        self.attention: Attention | None = None
        self.live: Any = None
        self.marker: Any = None
        self._bands, self._unit = Bands(0, None), ""
        self._background: Any = None
        self.mpl_connect("draw_event", self._on_draw)
        self.mpl_connect("button_press_event", self._on_click)

    def show_spectra(
        self,
        bands: Bands,
        curves: Sequence[plots.Curve],
        unit: str,
        limits: tuple[float, float],
        attention: Attention | None,
    ) -> None:
        self.curves, self.attention, self._bands, self._unit = curves, attention, bands, unit
        self._background = None
        self.figure.clear()
        top, *below = self.figure.subplots(
            1 + bool(attention),
            height_ratios=(3, 1)[: 1 + bool(attention)],
            sharex=True,
            squeeze=False,
        ).flat
        plots.spectra(top, curves, unit)
        (self.live,) = top.plot(
            bands.axis, np.full(bands.count, np.nan), color="#e040a0", animated=True
        )
        self.marker = top.axvline(bands.axis[0], color="grey", linestyle=":", animated=True)
        if attention:
            plots.band_attention(below[0], *attention)
            below[0].set_yticks([])
        top.set(ylim=limits, xlim=(bands.axis[0] - 0.5, bands.axis[-1] + 0.5))
        [top, *below][-1].set_xlabel(plots.band_axis_name(bands))
        self.restyle()
        self.show()

    def clear(self) -> None:
        self.curves, self.attention, self.live, self._background = [], None, None, None
        self.plot(None)

    def hover(self, spectrum: np.ndarray | None) -> None:
        if self.live:
            self.live.set_ydata(
                np.full(self._bands.count, np.nan) if spectrum is None else spectrum
            )
            self._redraw_live()

    def mark(self, position: float) -> None:
        if self.live:
            self.marker.set_xdata([position, position])
            self._redraw_live()

    def export(self, path: Path) -> None:
        if path.suffix.lower() in (".png", ".svg"):
            with replacing(path) as partial:
                self.figure.savefig(partial, dpi=200)
            self.draw_idle()
            return
        axis = self._bands.axis
        columns = [("band" if self._bands.wavelengths is None else "wavelength_nm", axis)]
        for name, _, mean, spread in self.curves:
            columns.append((f"{name} ({self._unit.lower()})", mean))
            columns += [] if spread is None else [(f"{name} (sd)", spread)]
        if self.attention:
            bands, weights, title = self.attention
            columns.append((title, np.interp(axis, bands.axis, weights, 0, 0)))
        write_table(
            path,
            [name for name, _ in columns],
            np.transpose([values for _, values in columns]).tolist(),
        )

    def _on_click(self, event: Any) -> None:
        if event.inaxes:
            self.clicked.emit(float(event.xdata))

    def _on_draw(self, event: Any) -> None:
        if self.live and event.canvas is self and not self.is_saving():
            self._background = self.copy_from_bbox(self.figure.bbox)
            self._paint_live()

    def _paint_live(self) -> None:
        for artist in (self.live, self.marker):
            artist.axes.draw_artist(artist)

    def _redraw_live(self) -> None:
        if self._background:
            self.restore_region(self._background)
            self._paint_live()
            self.update()
