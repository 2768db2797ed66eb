"""Opening a slide, what was found in it, and what its files do not say."""

from functools import partial
from pathlib import Path

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QComboBox, QDoubleSpinBox, QFileDialog, QLineEdit
from superqt import QCollapsible

from napari_mshan.errors import MissingOption
from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.widgets import WARNING, Panel, Text, button, column, row
from napari_mshan.io.scan import NoPixelSize
from napari_mshan.spectra.description import describe
from napari_mshan.spectra.quality import quality_findings
from napari_mshan.viewer import layers
from napari_mshan.viewer.state import ViewerState

HINTS = {
    "white": ("White", "found beside the slide"),
    "dark": ("Dark", "found beside the slide"),
    "wavelengths": ("Wavelengths", "a file, or 400:1000"),
    "scale": ("Value of clear glass", "from the header"),
}


class SlidePanel(Panel):
    def __init__(self, state: ViewerState) -> None:
        super().__init__()
        self.state, self.checker = state, TaskRunner(self)
        self.open_slide = button("Open slide", self._choose_folder, "A folder of fields")
        self.open_cube = button("Open file", self._choose_file, "One cube, or a whole-slide scan")
        self.about, self.quality = Text(), Text(style=WARNING)
        self.checker.failed.connect(self.quality.say)
        self.pixel_size = QDoubleSpinBox(decimals=3, maximum=1000, singleStep=0.05, suffix=" µm")
        self.pixel_size.setSpecialValueText("not stated")
        self.pixel_size.setKeyboardTracking(False)
        self.pixel_size.valueChanged.connect(self._on_size)
        self._size_wanted = False
        colour = partial(state.layer_manager.show_only, layers.COLOUR, layers.PICTURES)
        self.colour = button("Colour", colour, "Back to the pseudo-RGB picture")
        self.pin = button("Pin band", state.pin_band, "Keep the slider's band as a layer")
        self.band_axis = QComboBox()
        self.band_axis.addItems(["automatic", "first", "middle", "last"])
        self.given = {name: QLineEdit(placeholderText=hint) for name, (_, hint) in HINTS.items()}
        self.reopen = button("Open again with these", self._reopen)
        self.details = QCollapsible("Pixel size and file options")
        rows = [
            row(
                HINTS[name][0],
                line,
                *[button("Choose", partial(self._choose_for, line))] * (name != "scale"),
            )
            for name, line in self.given.items()
        ]
        self.details.addWidget(
            column(
                row("Pixel size", self.pixel_size),
                row("Band axis", self.band_axis),
                *rows,
                self.reopen,
            )
        )
        self.lay_out(
            row(self.colour, self.pin),
            self.about,
            self.details,
        )

    def refresh(self) -> None:
        slide = self.state.slide
        self.about.say(
            *(describe(slide)[1:-1] if slide else ["Open a slide, or drop its folder here."])
        )
        for control in (self.colour, self.pin):
            control.setEnabled(bool(slide and not slide.scan))
        self._show_size(slide.pixel_size if slide else None, wanted=False)
        self.band_axis.setCurrentText(self.state.options.get("band_axis", "automatic"))
        for name, line in self.given.items():
            line.setText(str(self.state.options.get(name, "")))
        self.quality.say()
        self.checker.cancel()
        if slide:
            self.state.request = (slide.path, self.state.options)
            self.checker.start(
                partial(quality_findings, slide), lambda findings: self.quality.say(*findings)
            )

    def ask_about(self, error: Exception) -> None:
        """Where a slide did not open for want of an answer, show the place to give it."""
        slide, wanted = self.state.slide, isinstance(error, NoPixelSize)
        self._show_size(slide.pixel_size if slide and not wanted else None, wanted=wanted)
        if isinstance(error, MissingOption):
            self.details.expand(animate=False)

    def _show_size(self, size: float | None, *, wanted: bool) -> None:
        """A size that is `wanted` is for the scan that did not open, not for the current slide."""
        self._size_wanted = wanted
        self.pixel_size.setEnabled(wanted or self.state.slide is not None)
        with QSignalBlocker(self.pixel_size):
            self.pixel_size.setValue(size or 0)

    def _on_size(self, size: float) -> None:
        if self._size_wanted and self.state.request:
            self.state.open(self.state.request[0], pixel_size=size or None)
        else:
            self.state.set_pixel_size(size or None)

    def _reopen(self) -> None:
        if self.state.request:
            options = {name: line.text().strip() for name, line in self.given.items()}
            options["band_axis"] = self.band_axis.currentText() * bool(
                self.band_axis.currentIndex()
            )
            path, before = self.state.request
            chosen = {name: value for name, value in options.items() if value}
            self.state.open(path, pixel_size=before.get("pixel_size"), **chosen)

    def _start(self) -> str:
        return str(self.state.slide.path.parent if self.state.slide else Path.cwd())

    def _choose_for(self, line: QLineEdit) -> None:
        line.setText(
            QFileDialog.getOpenFileName(self, "Choose a file", self._start())[0] or line.text()
        )

    def _choose_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Open a slide's folder", self._start()):
            self.state.open(folder)

    def _choose_file(self) -> None:
        if file := QFileDialog.getOpenFileName(self, "Open a cube or a scan", self._start())[0]:
            self.state.open(file)
