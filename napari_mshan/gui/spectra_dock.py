"""The Spectra dock."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari import Viewer
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QComboBox, QFileDialog

from napari_mshan.errors import InputError
from napari_mshan.evaluation.plots import Curve
from napari_mshan.gui.derived_panel import DerivedPanel
from napari_mshan.gui.spectra_plot import Attention, SpectraPlot
from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.widgets import WARNING, Dock, Text, button, column, row
from napari_mshan.progress import Progress, with_progress
from napari_mshan.spectra.measuring import Scale, SpectrumReader
from napari_mshan.spectra.resampling import Bands
from napari_mshan.viewer import layers
from napari_mshan.viewer.regions import Region, drawings, drawn_regions, pinned_points

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result

WHOLE, DRAWN = "the whole slide", "the drawn regions"


class SpectraDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        state, self.runner = self.state, TaskRunner(self)
        self.spectrum_reader: SpectrumReader | None = None
        self.plot = SpectraPlot(state.viewer)
        self.hint = Text()
        self.message, self.cautions = Text(style=WARNING), Text(style=WARNING)
        self.scale, self.scope = QComboBox(), QComboBox()
        self.scope_row = row("Attention in", self.scope)
        self.derived = DerivedPanel(state)
        self.pin = button(
            "Pin points", lambda: self._draw(layers.POINTS), "Then click on the tissue"
        )
        self.draw = button(
            "Draw regions",
            lambda: self._draw(layers.SHAPES),
            "Any Shapes or Labels layer works too",
        )
        self.controls = column(
            row("Show", self.scale),
            self.scope_row,
            row(self.pin, self.draw, button("Export", self._export)),
            self.derived,
        )
        self.lay_out(self.hint, self.plot, self.cautions, self.message, self.controls)

        self._soon = QTimer(self, singleShot=True, interval=150, timeout=self.measure)
        self.scale.currentIndexChanged.connect(self._changed)
        self.scope.currentIndexChanged.connect(self._changed)
        self.plot.clicked.connect(self._go_to)
        self.runner.failed.connect(self.message.say)
        self.follow(state.slide_changed, self._on_slide)
        self.follow(state.result_changed, self._on_result)
        self.follow(state.band_changed, self._mark)
        self.follow(state.viewer.cursor.events.position, self._hover)
        self.follow(state.viewer.events.theme, self.plot.restyle)
        self.follow(state.viewer.layers.events.inserted, self._watch)
        self.follow(state.viewer.layers.events.removed, self._changed)
        self.closed.connect(self._stop)
        self._watch()
        self._on_slide()
        self._on_result()

    @property
    def busy(self) -> bool:
        return self._soon.isActive() or self.runner.busy

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self._changed()

    def measure(self) -> None:
        spectrum_reader, state = self.spectrum_reader, self.state
        if not (spectrum_reader and self.isVisible()):
            return
        scale: Scale = self.scale.currentText()
        points = pinned_points(state.layer_manager)
        regions = drawn_regions(state.layer_manager, spectrum_reader.display.slide.shape)
        result = state.result if state.explained else None
        scope = (self.scope.currentIndex(), self.scope.currentText())

        def job(progress: Progress) -> tuple[list[Curve], tuple[float, float], Attention | None]:
            spectra = ((f"({x:.0f}, {y:.0f})", spectrum_reader.at(y, x, scale)) for y, x in points)
            curves: list[Curve] = [
                (name, spectrum_reader.axis, spectrum, None)
                for name, spectrum in spectra
                if spectrum is not None
            ]
            for region in with_progress(regions, "Measuring", progress):
                if mean_spectrum := spectrum_reader.over(region.mask(), scale):
                    curves.append((region.name, spectrum_reader.axis, *mean_spectrum))
            return (
                curves,
                spectrum_reader.limits(scale),
                _attention(result, *scope, regions) if result else None,
            )

        def show(measured: tuple[list[Curve], tuple[float, float], Attention | None]) -> None:
            bands = Bands(spectrum_reader.display.count, spectrum_reader.display.wavelengths)
            self.plot.show_spectra(bands, measured[0], scale.capitalize(), *measured[1:])
            self._mark()

        self.message.say()
        self.runner.start(job, show)

    def _changed(self) -> None:
        self._soon.start()

    def _watch(self) -> None:
        for layer in drawings(self.state.layer_manager):
            getattr(layer.events, "paint", layer.events.data).connect(self._changed)
            layer.events.data.connect(self._changed)
            self._changed()

    def _stop(self) -> None:
        self.spectrum_reader = None
        for runner in (self.runner, self.derived.runner):
            runner.cancel()

    def _on_slide(self) -> None:
        display, chosen = self.state.display, self.scale.currentText()
        self.runner.cancel()
        self.plot.clear()
        self.spectrum_reader = (
            SpectrumReader(display) if display and not display.slide.scan else None
        )
        self.hint.say(
            "Point at the tissue for its spectrum. Click the plot to see a band."
            if self.spectrum_reader
            else "A colour scan has no spectra."
            if display
            else "Open a slide first."
        )
        self.controls.setVisible(self.spectrum_reader is not None)
        self.scale.clear()
        self.scale.addItems(self.spectrum_reader.scales if self.spectrum_reader else [])
        self.scale.setCurrentText(chosen)
        self.derived.refresh()
        self._changed()

    def _on_result(self) -> None:
        result = self.state.result if self.state.explained and self.spectrum_reader else None
        self.runner.cancel()
        if self.plot.attention:  # it belongs to the last result
            self.plot.clear()
        self.cautions.say(*(result.model.card.cautions if result else []))
        self.scope_row.setVisible(result is not None)
        self.scope.clear()
        self.scope.addItems(
            [WHOLE, DRAWN, *(field.name for field in result.slide.fields)] if result else []
        )
        self._changed()

    def _hover(self) -> None:
        if self.spectrum_reader and self.isVisible():
            y, x = self.state.layer_manager.to_mosaic(self.state.viewer.cursor.position)
            try:
                self.plot.hover(self.spectrum_reader.at(y, x, self.scale.currentText()))
            except InputError as error:
                self.message.say(str(error))

    def _mark(self) -> None:
        if self.spectrum_reader:
            self.plot.mark(self.spectrum_reader.axis[self.state.band])

    def _go_to(self, position: float) -> None:
        if self.spectrum_reader:
            self.state.show_band(int(np.abs(self.spectrum_reader.axis - position).argmin()))

    def _draw(self, role: str) -> None:
        if self.state.display:
            self.state.layer_manager.draw_on(self.state.display, role)

    def _export(self) -> None:
        file, kind = QFileDialog.getSaveFileName(
            self, "Export the spectra", "spectra", "CSV (*.csv);;PNG (*.png);;SVG (*.svg)"
        )
        if file:
            known = Path(file).suffix.lower() in (".csv", ".png", ".svg")
            path = Path(file if known else f"{file}.{kind[:3].lower() or 'csv'}")
            try:
                if not known and path.exists():  # the dialog asked about another name
                    raise InputError(f"{path}: this file exists, and was left as it is")
                self.plot.export(path)
            except InputError as error:
                self.message.say(str(error))


def _attention(result: Result, index: int, name: str, regions: list[Region]) -> Attention | None:
    """`index` counts the whole slide, the drawn regions, then the fields."""
    if index == 1 and not regions:
        return None
    if index == 1:
        weights = result.band_attention_in(
            np.logical_or.reduce([region.mask() for region in regions])
        )
    else:
        weights = result.band_attention if index < 1 else result.band_attention_in(index - 2)
    title = f"Attention in {name}" + " (NOT VALID)" * (not result.valid)
    title += ": mostly shape's three colours" * result.rests_on_shape
    return (
        None
        if weights is None
        else (result.model.card.acquisition.bands, weights, title.replace("$", r"\$"))
    )
