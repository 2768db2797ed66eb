"""Choosing the pseudo-RGB bands, and adding layers computed from the spectra."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtWidgets import QComboBox, QFileDialog, QInputDialog, QSpinBox

from napari_mshan.analyses.decompositions import Decomposition, components_of, unmixed
from napari_mshan.analyses.region_spectra import distinctly_named
from napari_mshan.errors import InputError, MissingOption
from napari_mshan.gui.exporting import choose_export
from napari_mshan.gui.plot import Plot
from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.widgets import WARNING, Bar, Panel, Text, button, column, later, row
from napari_mshan.progress import Progress
from napari_mshan.spectra.components import Method
from napari_mshan.spectra.measuring import SpectrumReader
from napari_mshan.spectra.unmixing import MOST_ENDMEMBERS, find_endmembers, read_endmembers
from napari_mshan.viewer import layers
from napari_mshan.viewer.spectra import SpectraState

SOURCES = ("automatic endmembers", "the drawn regions", "a file of spectra…")


class DerivedPanel(Panel):
    def __init__(self, spectra: SpectraState) -> None:
        super().__init__()
        self.spectra, self.state, self.runner = spectra, spectra.state, TaskRunner(self)
        self.rgb, self.ratio = [QComboBox() for _ in range(3)], [QComboBox() for _ in range(2)]
        for box in self.rgb:
            box.activated.connect(self.recolour)
        self.add_ratio = button("Add", self._ratio)
        self.add_angle = button("Spectral angle", self._angle, "From the last point or region")
        self.add_components = button(
            "PCA", partial(self._components, "pca"), "Principal components"
        )
        self.add_mnf = button("MNF", partial(self._components, "mnf"), "Minimum noise fraction")
        self.count = QSpinBox(minimum=1, maximum=MOST_ENDMEMBERS, value=3)
        self.count.setToolTip("How many components or automatic endmembers")
        self.source = QComboBox()
        self.source.addItems(SOURCES)
        self.unmix = button("Unmix into", self._unmix, "Non-negative amounts of a few spectra")
        self.bar, self.message, self.plot = Bar(), Text(style=WARNING), Plot(self.state.viewer, 170)
        self.decomposition: Decomposition | None = None
        self.shown = column(self.plot, button("Export these", self._export))
        self.runner.busy_changed.connect(self.bar.set_busy)
        self.runner.progressed.connect(self.bar.advance)
        self.runner.failed.connect(self.message.say)
        ratios = row("Ratio", self.ratio[0], "/", self.ratio[1], self.add_ratio)
        ratios.layout().setStretch(4, 0)
        unmixing = row(self.unmix, self.source)
        unmixing.layout().setStretch(0, 0)
        self.lay_out(
            row(button("Colour", self.recolour, "Show these as red, green and blue"), *self.rgb),
            ratios,
            row(self.add_angle, self.add_components, self.add_mnf, self.count),
            unmixing,
            self.bar,
            self.message,
            self.shown,
        )

    def refresh(self) -> None:
        self.runner.cancel()
        self.message.say()
        self.decomposition = None
        self.shown.hide()
        if (display := self.state.display) and not display.slide.scan:
            for box, band in zip(
                (*self.rgb, *self.ratio),
                (*display.default_rgb, *display.default_rgb[:2]),
                strict=True,
            ):
                box.clear()
                box.addItems([display.label(index) for index in range(display.count)])
                box.setCurrentIndex(band)

    def recolour(self) -> None:
        layer_manager, bands = (
            self.state.layer_manager,
            tuple(box.currentIndex() for box in self.rgb),
        )

        def show(colour_layer: layers.LayerData) -> None:
            for layer in layer_manager.layers(layers.COLOUR):
                layer.data, layer.metadata["image"] = (
                    colour_layer[0],
                    colour_layer[1]["metadata"]["image"],
                )
            layer_manager.show_only(layers.COLOUR, layers.PICTURES)

        if display := self.state.display:
            self.runner.start(
                lambda _: layers.image_layer(display, layers.COLOUR, display.rgb(bands)), show
            )

    def unmix_from(self, path: Path, scale: str | None = None) -> None:
        """It asks for the scale if the file does not state it."""

        def compute(
            reader: SpectrumReader, progress: Progress
        ) -> Decomposition | Callable[[], None]:
            try:
                return unmixed(reader, read_endmembers(path, reader, scale), progress)
            except MissingOption:
                return partial(self._ask_scale, path)

        self._add(compute)

    def _add(self, compute: Callable[[SpectrumReader, Progress], Any]) -> None:
        """`compute` gives pictures by name, a decomposition, or a question for the user."""
        if not (display := self.state.display):
            return

        def job(progress: Progress) -> tuple[Any, list[layers.LayerData]]:
            answer = compute(self.spectra.reader(display), progress)
            if isinstance(answer, Decomposition) and answer.residual is not None:
                coloured = zip(answer.pictures.items(), answer.colours, strict=True)
                return answer, [layers.abundance_layer(display, *pair, c) for pair, c in coloured]
            pictures = {} if callable(answer) else getattr(answer, "pictures", answer)
            return answer, [layers.picture_layer(display, *pair) for pair in pictures.items()]

        def show(made: tuple[Any, list[layers.LayerData]]) -> Iterator[None]:
            answer, manager = made[0], self.state.layer_manager
            if callable(answer):
                later(self, answer)
            if isinstance(answer, Decomposition):
                self.decomposition = answer
                self.plot.plot(answer.draw_spectra)
                self.shown.show()
                if answer.residual is not None:  # these add to whatever lies beneath
                    manager.show_only(None, layers.PICTURES)
            for data in reversed(made[1]):
                manager.add_picture(data)
                yield

        self.message.say()
        self.runner.start(job, show)

    def _ratio(self) -> None:
        name = " / ".join(box.currentText() for box in self.ratio)
        upper, lower = (box.currentIndex() for box in self.ratio)
        self._add(lambda reader, _: {name: reader.ratio(upper, lower)})

    def _components(self, method: Method) -> None:
        count = self.count.value()
        self._add(lambda reader, progress: components_of(reader, method, count, progress))

    def _angle(self) -> None:
        regions = self.spectra.regions()

        def compute(reader: SpectrumReader, progress: Progress) -> dict[str, np.ndarray]:
            measured = (region.measure(reader, None) for region in reversed(regions))
            if not (reference := next(filter(None, measured), None)):
                raise InputError("Pin a point or draw a region on the tissue, to compare with.")
            return {"Spectral angle (degrees)": reader.angles(reference.measured.mean, progress)}

        self._add(compute)

    def _unmix(self) -> None:
        source, count, regions = (
            self.source.currentIndex(),
            self.count.value(),
            self.spectra.regions(),
        )

        def from_regions(reader: SpectrumReader, progress: Progress) -> Decomposition:
            measured = (region.measure(reader, reader.linear_scale) for region in regions)
            if not (picked := distinctly_named(list(filter(None, measured)))):
                raise InputError("Pin a point or draw a region on each pure material first.")
            endmembers = {spectrum.name: spectrum.measured.mean for spectrum in picked}
            return unmixed(reader, endmembers, progress, [spectrum.colour for spectrum in picked])

        if source == 0:
            self._add(
                lambda reader, progress: unmixed(reader, find_endmembers(reader, count), progress)
            )
        elif source == 1:
            self._add(from_regions)
        elif file := QFileDialog.getOpenFileName(
            self, "Spectra", "", "Tables (*.csv *.tsv *.txt *.xlsx)"
        )[0]:
            self.unmix_from(Path(file))

    def _ask_scale(self, path: Path) -> None:
        scales = ["absorbance", "transmittance"]
        scale, given = QInputDialog.getItem(
            self, "Unmix", "The file holds:", scales, editable=False
        )
        if given:
            self.unmix_from(path, scale)

    def _export(self) -> None:
        from napari_mshan.viewer.spectra_export import export

        if decomposition := self.decomposition:
            name = decomposition.kind.lower()
            self.message.attempt(choose_export, self, name, partial(export, decomposition))
