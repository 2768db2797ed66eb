"""The Teach dock."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from napari import Viewer
from qtpy.QtCore import QTimer
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QCheckBox, QDockWidget, QFileDialog

from napari_mshan.errors import InputError
from napari_mshan.evaluation import plots
from napari_mshan.gui.binding import teaching_of
from napari_mshan.gui.class_table import ClassTable
from napari_mshan.gui.plot import Plot
from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.widgets import WARNING, Bar, Dock, Text, button, row
from napari_mshan.io.annotation import Annotation
from napari_mshan.io.cube import Modality
from napari_mshan.io.writing import write_whole
from napari_mshan.messages import SIMULATED_CLASSIFIER
from napari_mshan.teaching.exports import export_map, outlines
from napari_mshan.teaching.strokes import Strokes, hex_colour_of
from napari_mshan.viewer.painting import BRUSH, ERASER, POLYGON

STROKES, CLASSIFIER, GEOJSON = (
    "Strokes (*.npz)",
    "Classifier (*.safetensors)",
    "GeoJSON (*.geojson)",
)


class TeachDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.teaching = teaching = teaching_of(self.state)
        self._followed = False
        self.painting = painting = teaching.painting
        self.table, self.writer = ClassTable(teaching), TaskRunner(self)
        self.hint, self.summary, self.saved = Text(), Text(), Text()
        self.bar, self.message, self.notes = Bar(), Text(style=WARNING), Text(style=WARNING)
        self.plot = Plot(self.state.viewer, 190)
        self.unsure = QCheckBox("Whiten where it is unsure: paint there next")
        self.unsure.setChecked(teaching.shows_unsure)
        self.unsure.toggled.connect(teaching.show_unsure)
        self.tools = row(
            button("Brush", partial(painting.use, BRUSH)),
            button("Polygon", partial(painting.use, POLYGON), "Click each corner, then Enter"),
            button("Eraser", partial(painting.use, ERASER)),
            button("Undo", painting.undo),
            button("Add class", painting.add_class),
        )
        self.save_map = button("Save map…", self._save_map, "A label picture, GeoJSON and a table")
        self.save_classifier = button("Save classifier…", self._save_classifier)
        self.save_strokes = button("Save…", self._save_strokes)
        self.export_strokes = button("Export…", self._export_strokes, "As outlines for training")
        self.lay_out(
            self.hint,
            self.table,
            self.tools,
            self.unsure,
            self.message,
            self.notes,
            row(self.save_map, self.save_classifier, button("Open…", self._open_classifier)),
            row(
                "Strokes",
                self.save_strokes,
                button("Open…", self._open_strokes),
                self.export_strokes,
                button("New", lambda: painting.replace(Strokes()), "Start again with no strokes"),
            ),
            self.saved,
            self.summary,
            self.plot,
            self.bar,
        )
        for failed in (teaching.runner.failed, painting.failed, self.writer.failed):
            self.follow(failed, self.message.say)
        self.follow(painting.changed, self._forget)
        self.follow(self.state.slide_changed, self._forget)
        self.follow(teaching.changed, self._refresh)
        self.follow(teaching.runner.busy_changed, self.bar.set_busy)
        self.follow(teaching.runner.progressed, self.bar.advance)
        self.follow(self.state.viewer.events.theme, self.plot.restyle)
        self.closed.connect(lambda: teaching.activate(False))
        self._refresh()

    def showEvent(self, event: QShowEvent) -> None:
        """Qt shows a dock even behind another's tab, and only its frame tells which is in front."""
        if not self._followed and isinstance(frame := self.parent(), QDockWidget):
            self._followed = True
            frame.visibilityChanged.connect(self._on_visible)
            QTimer.singleShot(0, lambda: self._on_visible(not self.visibleRegion().isEmpty()))
        super().showEvent(event)

    def _on_visible(self, visible: bool) -> None:
        self.teaching.activate(visible)

    def _forget(self) -> None:
        self.message.say()
        self.saved.say()

    def _refresh(self) -> None:
        teaching, painting, taught = self.teaching, self.painting, self.teaching.taught
        self.table.refresh()
        self.tools.setEnabled(painting.slide is not None)
        self.save_map.setEnabled(teaching.label_map is not None)
        self.save_classifier.setEnabled(taught is not None)
        self.save_strokes.setEnabled(bool(painting.strokes.planes))
        self.export_strokes.setEnabled(painting.painted)
        if not painting.slide:
            self.hint.say("Open a cube, a picture or a scan to paint on.")
        elif teaching.source:
            self.hint.say(f"The classifier {teaching.source.name}. A stroke returns to your own.")
        else:
            count = len(painting.strokes.sources)
            others = f" There are strokes on {count} slides." * (count > 1)
            self.hint.say(f"Click a class and paint some of it. Two classes give a map.{others}")
        if taught:
            self.notes.say(*taught.notes, SIMULATED_CLASSIFIER * taught.classifier.card.simulated)
        if not (teaching.statistics is None and teaching.runner.busy):
            self._describe()

    def _describe(self) -> None:
        teaching, slide = self.teaching, self.painting.slide
        if not (teaching.statistics and slide):
            self.summary.say()
            self.plot.plot(None)
            return
        spectra, accuracy = teaching.statistics
        best = spectra.best_bands() if slide.modality is Modality.SPECTRAL else []
        self.summary.say(
            str(accuracy)
            if accuracy
            else "An accuracy needs two separate strokes of each class." * (not teaching.source),
            f"The classes differ most at {', '.join(best)}." * bool(best),
        )
        curves = [
            plots.Curve(
                teaching.classes[label],
                spectra.bands.axis,
                mean,
                spectra.deviations[label],
                hex_colour_of(label),
            )
            for label, mean in spectra.means.items()
        ]
        self.plot.plot(
            partial(
                plots.class_spectra,
                bands=spectra.bands,
                curves=curves,
                unit=spectra.quantity,
                separation=spectra.separation,
            )
            if curves
            else None
        )

    def _save_map(self) -> None:
        label_map = self.teaching.label_map
        if label_map and (folder := QFileDialog.getExistingDirectory(self, "Save the map in")):
            self._write(lambda: export_map(Path(folder), label_map))

    def _save_classifier(self) -> None:
        if taught := self.teaching.taught:
            self._save_as("classifier.safetensors", CLASSIFIER, taught.classifier.save)

    def _save_strokes(self) -> None:
        self._save_as("strokes.npz", STROKES, self.painting.strokes.save)

    def _export_strokes(self) -> None:
        slide, strokes = self.painting.slide, self.painting.strokes
        if slide:
            content = outlines(slide, Annotation(strokes.planes).placed(slide), strokes.classes)
            self._save_as(f"{slide.name}.geojson", GEOJSON, lambda p: write_whole(p, content))

    def _save_as(self, name: str, kind: str, save: Callable[[Path], None]) -> None:
        if file := QFileDialog.getSaveFileName(self, "Save as", name, kind)[0]:

            def write() -> Path:
                save(Path(file))
                return Path(file)

            self._write(write)

    def _write(self, write: Callable[[], Path]) -> None:
        self._forget()
        self.writer.start(lambda _: write(), lambda path: self.saved.say(f"Wrote {path}"))

    def _open_classifier(self) -> None:
        if file := QFileDialog.getOpenFileName(self, "Open a classifier", "", CLASSIFIER)[0]:
            self._forget()
            self.teaching.open_classifier(Path(file))

    def _open_strokes(self) -> None:
        folder = str(self.painting.folder)
        if file := QFileDialog.getOpenFileName(self, "Open strokes", folder, STROKES)[0]:
            try:
                self.painting.replace(strokes := Strokes.load(Path(file)))
            except InputError as error:
                self.message.say(str(error))
                return
            if strokes.sources and not self.state.slide:
                self.state.open(strokes.sources[-1].path, **strokes.sources[-1].options)
