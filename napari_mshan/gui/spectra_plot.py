"""Spectra above band attention, on one axis, with a live curve that redraws alone."""

from typing import Any

import numpy as np
from napari import Viewer
from qtpy.QtCore import Signal

from napari_mshan.analyses.region_spectra import RegionSpectra, draw_difference
from napari_mshan.evaluation import plots
from napari_mshan.gui.plot import Plot
from napari_mshan.viewer.spectra import MOST_PLOTTED, Attention

HEIGHT, BELOW = 230, 75
"""Pixels: of the spectra, and of each plot beneath them."""


class SpectraPlot(Plot):
    clicked = Signal(float)

    def __init__(self, viewer: Viewer) -> None:
        super().__init__(viewer, HEIGHT)
        self.curves: list[plots.Curve] = []
        self.attention: Attention | None = None
        self.live: Any = None
        self.marker: Any = None
        self._background: Any = None
        self.mpl_connect("draw_event", self._on_draw)
        self.mpl_connect("button_press_event", self._on_click)

    def show_spectra(
        self,
        spectra: RegionSpectra,
        axis: np.ndarray,
        limits: tuple[float, float],
        attention: Attention | None,
    ) -> None:
        self.curves = [spectrum.curve for spectrum in spectra.spectra[-MOST_PLOTTED:]]
        self.attention, self._background = attention, None
        heights = [HEIGHT - 40, *[BELOW - 20] * (bool(spectra.pair) + bool(attention))]
        self.setFixedHeight(HEIGHT + BELOW * (len(heights) - 1))
        self.figure.clear()
        top, *below = self.figure.subplots(
            len(heights), height_ratios=heights, sharex=True, squeeze=False
        ).flat
        plots.spectra(top, self.curves, spectra.scale.capitalize())
        (self.live,) = top.plot(axis, np.full(len(axis), np.nan), color="#e040a0", animated=True)
        self.marker = top.axvline(axis[0], color="grey", linestyle=":", animated=True)
        if spectra.pair:
            draw_difference(spectra.pair, "", below[0])
        if attention:
            plots.band_attention(below[-1], *attention)
            below[-1].set_yticks([])
        levels = np.concatenate([limits, *(curve.values for curve in self.curves)])
        ends = np.concatenate([axis, *(curve.positions for curve in self.curves)])
        top.set(
            ylim=(np.nanmin(levels), np.nanmax(levels)), xlim=(ends.min() - 0.5, ends.max() + 0.5)
        )
        [top, *below][-1].set_xlabel(plots.band_axis_name(spectra.bands))
        self.restyle()
        self.show()

    def clear(self) -> None:
        self.curves, self.attention, self.live, self._background = [], None, None, None
        self.plot(None)

    def hover(self, spectrum: np.ndarray | None) -> None:
        if self.live:
            self.live.set_ydata(self.live.get_xdata() * np.nan if spectrum is None else spectrum)
            self._redraw_live()

    def mark(self, position: float) -> None:
        if self.live:
            self.marker.set_xdata([position, position])
            self._redraw_live()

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
