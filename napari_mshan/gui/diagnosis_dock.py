"""The Diagnosis dock."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QCheckBox, QComboBox, QFileDialog

from napari_mshan.gui.diagnosing import explain, run_diagnosis
from napari_mshan.gui.layers import LayerData
from napari_mshan.gui.result_panel import ResultPanel
from napari_mshan.gui.slide_panel import SlidePanel
from napari_mshan.gui.tasks import Runner
from napari_mshan.gui.widgets import WARNING, Bar, Dock, Text, button, column, device_box, row
from napari_mshan.progress import Progress
from napari_mshan.runs import BUNDLED, Run

if TYPE_CHECKING:
    from napari import Viewer

    from napari_mshan.diagnosis.result import Result


class DiagnosisDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        session, self.runner = self.session, Runner(self)
        self.slide_panel, self.result_panel = SlidePanel(session), ResultPanel(session)
        self.model = QComboBox()
        self.model.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        for name in BUNDLED:
            self.model.addItem(f"{name} (demonstration)", name)
        self.device = device_box()
        self.run = button("Run diagnosis", self.start)
        self.cancel = button("Cancel", self.runner.cancel)
        self.bar, self.message = Bar(), Text(style=WARNING)
        self.show_invalid = QCheckBox("Show the maps anyway, marked as not valid")
        self.show_invalid.clicked.connect(self._show_invalid)
        self.way_on = column(
            Text("A model trained on slides like this one can make a call."),
            row(
                button("Open a model file", self._choose_model),
                button("Train a model", self._open_train),
            ),
            self.show_invalid,
        )
        models = row("Model", self.model, button("Open…", self._choose_model, "A model file"))
        models.layout().setStretch(2, 0)
        self.lay_out(
            self.slide_panel,
            models,
            row("Device", self.device, self.run, self.cancel),
            self.bar,
            self.message,
            self.result_panel,
            self.way_on,
        )
        self.setAcceptDrops(True)

        for runner in (self.runner, session.opener):
            self.follow(runner.busy_changed, self._on_busy)
            self.follow(runner.failed, self.message.say)
        self.runner.progressed.connect(self.bar.advance)
        self.follow(session.slide_changed, self._on_slide)
        self.follow(session.result_changed, self._on_result)
        self.follow(session.model_offered, self.select_model)
        self.follow(session.viewer.events.theme, self.result_panel.spectrum.restyle)
        self.closed.connect(self.runner.cancel)
        for source in session.offered:
            self.select_model(source)
        self._on_slide()
        self._on_result()

    def select_model(self, source: str) -> None:
        if self.model.findData(source) < 0:
            self.model.addItem(Path(source).name, source)
        self.model.setCurrentIndex(self.model.findData(source))

    def start(self) -> None:
        slide, display = self.session.slide, self.session.display
        if not (slide and display):
            return
        model, device = self.model.currentData(), self.device.currentText()

        def job(progress: Progress) -> tuple[Result, list[LayerData]]:
            result = run_diagnosis(slide, model, device, progress)
            return result, explain(result, display) if result.valid else []

        self.session.set_result(None)
        self.runner.start(job, lambda found: self.session.showing(*found))

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dragMoveEvent(self, event: QDragEnterEvent) -> None:
        self.dragEnterEvent(event)

    def dropEvent(self, event: QDropEvent) -> None:
        paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        event.acceptProposedAction()
        if len({path.with_suffix("") for path in paths}) != 1:  # a header and its data count as one
            self.message.say("Drop one slide at a time: its folder, or one cube.")
        elif paths[0].suffix == ".safetensors" or Run(paths[0]).model.exists():
            self._use_model_file(paths[0])
        else:
            self.session.open(paths[0])

    def _on_busy(self, busy: bool) -> None:
        if busy:
            self.message.say()
        working = self.runner.busy or self.session.opener.busy
        self.bar.set_busy(working)
        self.run.setEnabled(self.session.slide is not None and not working)
        self.cancel.setEnabled(self.runner.busy)

    def _on_slide(self) -> None:
        self.runner.cancel()
        self.message.say()
        self.slide_panel.refresh()
        self._on_busy(False)

    def _on_result(self) -> None:
        result, explained = self.session.result, self.session.explained
        self.result_panel.refresh(explained)
        self.way_on.setVisible(result is not None and not result.valid)
        self.show_invalid.setVisible(result is not None and result.attention_maps is not None)
        self.show_invalid.setChecked(explained)

    def _show_invalid(self, wanted: bool) -> None:
        result, display = self.session.result, self.session.display
        self.runner.cancel()
        if wanted and result and display:
            self.runner.start(
                lambda _: explain(result, display),
                lambda found: self.session.set_result(result, found),
            )
        else:
            self.session.set_result(result)

    def _choose_model(self) -> None:
        if file := QFileDialog.getOpenFileName(self, "Open a model", "", "Models (*.safetensors)")[
            0
        ]:
            self._use_model_file(Path(file))

    def _use_model_file(self, path: Path) -> None:
        """Every run's model has the same file name, so a run goes by its folder's."""
        self.session.offer_model(str(path.parent if path == Run(path.parent).model else path))

    def _open_train(self) -> None:
        dock, _ = self.session.viewer.window.add_plugin_dock_widget(
            "napari-mshan", "Train", tabify=True
        )
        dock.show()
        dock.raise_()
