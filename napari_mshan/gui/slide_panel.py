"""Opening a slide, and how it is shown."""

from pathlib import Path

from qtpy.QtWidgets import QDoubleSpinBox, QFileDialog, QVBoxLayout, QWidget

from napari_mshan.gui.session import Session
from napari_mshan.gui.widgets import Text, button, column, row
from napari_mshan.spectra.description import describe


class SlidePanel(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.open_slide = button("Open slide", self._choose_folder, "A folder of fields")
        self.open_cube = button("Open cube", self._choose_file, "One field")
        self.about = Text()
        self.pixel_size = QDoubleSpinBox(decimals=3, maximum=1000, singleStep=0.05, suffix=" µm")
        self.pixel_size.setSpecialValueText("not stated")
        self.pixel_size.setKeyboardTracking(False)
        self.pixel_size.valueChanged.connect(self._set_pixel_size)
        self.colour = button("Colour", session.show_colour, "Back to the pseudo-RGB picture")
        self.pin = button("Pin band", session.pin_band, "Keep the slider's band as a layer")
        self.controls = column(row("Pixel size", self.pixel_size), row(self.colour, self.pin))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for part in (row(self.open_slide, self.open_cube), self.about, self.controls):
            layout.addWidget(part)

    def refresh(self) -> None:
        slide = self.session.slide
        self.about.say(
            *(describe(slide)[:-1] if slide else ["Open a slide, or drop its folder here."])
        )
        self.controls.setVisible(slide is not None)
        self.pixel_size.blockSignals(True)
        self.pixel_size.setValue((slide and slide.pixel_size) or 0)
        self.pixel_size.blockSignals(False)

    def _set_pixel_size(self, micrometres: float) -> None:
        self.session.set_pixel_size(micrometres or None)

    def _start(self) -> str:
        return str(self.session.slide.path.parent if self.session.slide else Path.cwd())

    def _choose_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Open a slide's folder", self._start()):
            self.session.open(folder)

    def _choose_file(self) -> None:
        if file := QFileDialog.getOpenFileName(self, "Open a cube", self._start())[0]:
            self.session.open(file)
