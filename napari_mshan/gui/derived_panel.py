"""Choosing the pseudo-RGB bands, and adding layers computed from the spectra."""

from collections.abc import Callable, Iterator

import numpy as np
from qtpy.QtWidgets import QComboBox

from napari_mshan.errors import InputError
from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.widgets import WARNING, Bar, Panel, Text, button, row
from napari_mshan.progress import Progress
from napari_mshan.spectra.measuring import SpectrumReader
from napari_mshan.viewer import layers
from napari_mshan.viewer.regions import drawn_regions, pinned_points
from napari_mshan.viewer.state import ViewerState


class DerivedPanel(Panel):
    def __init__(self, state: ViewerState) -> None:
        super().__init__()
        self.state, self.runner = state, TaskRunner(self)
        self.rgb, self.ratio = [QComboBox() for _ in range(3)], [QComboBox() for _ in range(2)]
        for box in self.rgb:
            box.activated.connect(self.recolour)
        self.add_ratio = button("Add", self._ratio)
        self.add_components = button("Principal components", self._components)
        self.add_angle = button(
            "Spectral angle", self._angle, "From the last pinned point, or else the last region"
        )
        self.bar, self.message = Bar(), Text(style=WARNING)
        self.runner.busy_changed.connect(self.bar.set_busy)
        self.runner.progressed.connect(self.bar.advance)
        self.runner.failed.connect(self.message.say)
        ratios = row("Ratio", self.ratio[0], "/", self.ratio[1], self.add_ratio)
        ratios.layout().setStretch(4, 0)
        self.lay_out(
            row("RGB", *self.rgb),
            ratios,
            row(self.add_components, self.add_angle),
            self.bar,
            self.message,
        )

    def refresh(self) -> None:
        self.runner.cancel()
        self.message.say()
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

    def _add(self, compute: Callable[[SpectrumReader, Progress], dict[str, np.ndarray]]) -> None:
        def show(pictures: list[layers.LayerData]) -> Iterator[None]:
            for data in reversed(pictures):
                self.state.layer_manager.add_picture(data)
                yield

        self.message.say()
        if display := self.state.display:
            self.runner.start(
                lambda progress: [
                    layers.picture_layer(display, *named_picture)
                    for named_picture in compute(SpectrumReader(display), progress).items()
                ],
                show,
            )

    def _ratio(self) -> None:
        name = " / ".join(box.currentText() for box in self.ratio)
        upper, lower = (box.currentIndex() for box in self.ratio)
        self._add(lambda spectrum_reader, _: {name: spectrum_reader.ratio(upper, lower)})

    def _components(self) -> None:
        self._add(
            lambda spectrum_reader, progress: {
                f"Component {n}": component
                for n, component in enumerate(spectrum_reader.principal_components(progress), 1)
            }
        )

    def _angle(self) -> None:
        layer_manager, slide = self.state.layer_manager, self.state.slide
        points, regions = (
            pinned_points(layer_manager),
            drawn_regions(layer_manager, slide.shape) if slide else [],
        )

        def compute(spectrum_reader: SpectrumReader, progress: Progress) -> dict[str, np.ndarray]:
            reference = spectrum_reader.at(points[-1][0], points[-1][1], None) if points else None
            if (
                reference is None
                and regions
                and (mean_spectrum := spectrum_reader.over(regions[-1].mask(), None))
            ):
                reference = mean_spectrum[0]
            if reference is None:
                raise InputError("Pin a point or draw a region on the tissue, to compare with.")
            return {"Spectral angle (degrees)": spectrum_reader.angles(reference, progress)}

        self._add(compute)
