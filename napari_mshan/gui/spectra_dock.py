"""The Spectra dock."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from napari import Viewer
from qtpy.QtCore import QSignalBlocker, QTimer
from qtpy.QtWidgets import QComboBox

from napari_mshan.analyses.region_spectra import RegionSpectra
from napari_mshan.errors import InputError
from napari_mshan.gui.binding import spectra_of
from napari_mshan.gui.derived_panel import DerivedPanel
from napari_mshan.gui.exporting import choose_export
from napari_mshan.gui.spectra_plot import SpectraPlot
from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.widgets import WARNING, Dock, Text, button, column, line_edit, row
from napari_mshan.progress import Progress
from napari_mshan.spectra.measuring import Scale, SpectrumReader
from napari_mshan.viewer import layers
from napari_mshan.viewer.regions import drawings
from napari_mshan.viewer.spectra import (
    DRAWN,
    MOST_PLOTTED,
    WHOLE,
    Attention,
    Pin,
    attention_in,
    pins_of,
)

NOTHING = "nothing"
RESTYLED = ("data", "paint", "name", "face_color", "edge_color", "colormap")
"""The events of a layer that change its curves."""

Measured = tuple[SpectrumReader, RegionSpectra, Attention | None]


class SpectraDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        state, self.spectra = self.state, spectra_of(self.state)
        self.runner, self.errands = TaskRunner(self), TaskRunner(self)
        """The second pins and exports, which a new measurement must not cancel."""
        self.spectrum_reader: SpectrumReader | None = None
        self.plot = SpectraPlot(state.viewer)
        self.hint, self.contrast = Text(), Text()
        self.message, self.cautions = Text(style=WARNING), Text(style=WARNING)
        self.scale, self.scope, *self.pair = (QComboBox() for _ in range(4))
        self.excluded = line_edit("none")
        self.excluded.setToolTip("Such as 380, 750-780. Dead and noisy bands are there at first.")
        self.scope_row = row("Attention in", self.scope)
        self.derived = DerivedPanel(self.spectra)
        self.pin = button(
            "Pin points", lambda: self._draw(layers.POINTS), "Then click on the tissue"
        )
        self.draw = button(
            "Draw regions",
            lambda: self._draw(layers.SHAPES),
            "Any Shapes or Labels layer works too",
        )
        self.keep = button("Keep for other slides", self._keep, "Pin the spectra in view")
        self.forget = button("Forget those", self._forget)
        self.controls = column(
            row(self.scale, "Leave out", self.excluded),
            self.scope_row,
            row(self.pin, self.draw, button("Export", self._export)),
            row(self.keep, self.forget),
            row("Compare", self.pair[0], "with", self.pair[1]),
            self.contrast,
            self.derived,
        )
        self.lay_out(self.hint, self.plot, self.cautions, self.message, self.controls)

        self._soon = QTimer(self, singleShot=True, interval=150, timeout=self.measure)
        for box in (self.scale, self.scope, *self.pair):
            box.currentIndexChanged.connect(self._changed)
        self.excluded.editingFinished.connect(self._on_exclusion)
        self.plot.clicked.connect(self._go_to)
        for runner in (self.runner, self.errands):
            runner.failed.connect(self.message.say)
        self.follow(state.slide_changed, self._on_slide)
        self.follow(state.result_changed, self._on_result)
        self.follow(state.band_changed, self._mark)
        self.follow(state.viewer.cursor.events.position, self._hover)
        for plot in (self.plot, self.derived.plot):
            self.follow(state.viewer.events.theme, plot.restyle)
        self.follow(state.viewer.layers.events.inserted, self._watch)
        self.follow(state.viewer.layers.events.removed, self._changed)
        self.closed.connect(self._stop)
        self._watch()
        self._on_slide()
        self._on_result()

    @property
    def busy(self) -> bool:
        return self._soon.isActive() or self.runner.busy or self.errands.busy

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self._changed()

    def measure(self) -> None:
        if not (self.spectrum_reader and self.isVisible()):
            return
        drawn = len(self.spectra.regions())
        job = self._measuring(MOST_PLOTTED)

        def with_limits(progress: Progress) -> tuple[Measured, tuple[float, float]]:
            measured = job(progress)
            return measured, measured[0].limits(measured[1].scale)

        def show(answer: tuple[Measured, tuple[float, float]]) -> None:
            (reader, spectra, attention), limits = answer
            self.spectrum_reader = reader
            self.plot.show_spectra(spectra, reader.axis, limits, attention)
            self._describe(reader, spectra, max(drawn, len(spectra.spectra)))
            self._mark()

        self.message.say()
        self.runner.start(with_limits, show)

    def export(self, path: Path) -> None:
        """Every spectrum, even of the regions that the plot has no room for."""
        job, result = self._measuring(None), self.state.result

        def write(progress: Progress) -> None:
            from napari_mshan.viewer.spectra_export import WithAttention, export

            _, spectra, attention = job(progress)
            cautions = tuple(result.model.card.cautions if result else ())
            export(
                WithAttention(spectra, attention, spectra.simulated, cautions)
                if attention
                else spectra,
                path,
            )

        self.errands.start(write, lambda _: self.hint.say(f"Wrote {path}"))

    def _measuring(self, most: int | None) -> Callable[[Progress], Measured]:
        state, regions, display = self.state, self.spectra.regions(), self.state.display
        scale: Scale = self.scale.currentText()
        result = state.result if state.explained else None
        scope = (self.scope.currentIndex(), self.scope.currentText())
        pair = [box.currentText() for box in self.pair]
        assert display

        def job(progress: Progress) -> Measured:
            reader = self.spectra.reader(display)
            spectra = self.spectra.measure(reader, regions[-(most or 0) :], scale, progress)
            if len(set(pair) & {spectrum.name for spectrum in spectra.spectra}) == 2:
                spectra = spectra.compare(*pair)
            return reader, spectra, attention_in(result, *scope, regions) if result else None

        return job

    def _describe(self, reader: SpectrumReader, spectra: RegionSpectra, count: int) -> None:
        if self.spectra.exclusion is None and not self.excluded.hasFocus():
            self.excluded.setText(", ".join(f"{reader.axis[band]:g}" for band in reader.excluded))
        for box in self.pair:
            chosen = box.currentText()
            with QSignalBlocker(box):
                box.clear()
                box.addItems([NOTHING, *(spectrum.name for spectrum in spectra.spectra)])
                box.setCurrentText(chosen)
        self.contrast.say(
            str(spectra.pair or ""),
            f"The last {MOST_PLOTTED} are plotted. An export has all." * (count > MOST_PLOTTED),
        )
        self.forget.setEnabled(bool(self.spectra.pins))

    def _changed(self) -> None:
        self._soon.start()

    def _watch(self) -> None:
        for layer in drawings(self.state.layer_manager):
            for name in (name for name in RESTYLED if name in layer.events):
                layer.events[name].connect(self._changed)
            self._changed()

    def _stop(self) -> None:
        self.spectrum_reader = None
        for runner in (self.runner, self.derived.runner):
            runner.cancel()

    def _on_exclusion(self) -> None:
        if self.excluded.isModified():
            self.excluded.setModified(False)
            self.spectra.exclusion = self.excluded.text()
            self._changed()

    def _on_slide(self) -> None:
        display, chosen = self.state.display, self.scale.currentText()
        self.runner.cancel()
        self.plot.clear()
        self.spectra.exclusion = None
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
        if self.spectrum_reader:
            self.scale.clear()
            self.scale.addItems(self.spectrum_reader.scales)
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
            self.state.show_band(int(abs(self.spectrum_reader.axis - position).argmin()))

    def _draw(self, role: str) -> None:
        if self.state.display:
            self.state.layer_manager.draw_on(self.state.display, role)

    def _keep(self) -> None:
        spectra, regions, display = self.spectra, self.spectra.regions(), self.state.display

        def keep(pins: list[Pin]) -> None:
            spectra.pin(pins)
            self._changed()

        if display:
            self.errands.start(
                lambda progress: pins_of(spectra.reader(display), regions, progress), keep
            )

    def _forget(self) -> None:
        self.spectra.pins.clear()
        self._changed()

    def _export(self) -> None:
        self.message.attempt(choose_export, self, "spectra", self.export)
