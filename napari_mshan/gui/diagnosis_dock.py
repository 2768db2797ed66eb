"""The Diagnosis dock."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QCheckBox

from napari_mshan.gui.diagnosing import explain, run_diagnosis
from napari_mshan.gui.layers import LayerData
from napari_mshan.gui.model_box import ModelBox
from napari_mshan.gui.result_panel import ResultPanel
from napari_mshan.gui.slide_panel import SlidePanel
from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.widgets import WARNING, Bar, Dock, Text, button, column, device_box, row
from napari_mshan.io.inputs import has_changed
from napari_mshan.progress import Progress
from napari_mshan.runs import Run

if TYPE_CHECKING:
    from napari import Viewer

    from napari_mshan.diagnosis.result import Result


class DiagnosisDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        session, self.runner = self.session, TaskRunner(self)
        self.slide_panel, self.result_panel = SlidePanel(session), ResultPanel(session)
        self.model = ModelBox(self)
        self.device = device_box()
        self.run = button("Run diagnosis", self.start)
        self.cancel = button("Cancel", self.runner.cancel)
        self.bar, self.message = Bar(), Text(style=WARNING)
        self.show_invalid = QCheckBox("Show the maps anyway, marked as not valid")
        self.show_invalid.clicked.connect(self._show_invalid)
        self.next_steps = column(
            Text("A model trained on slides like this one can make a call."),
            row(
                button("Open a model file", self.model.browse),
                button("Train a model", self._open_train),
            ),
            self.show_invalid,
        )
        models = row("Model", self.model, button("Open…", self.model.browse, "A model file"))
        models.layout().setStretch(2, 0)
        self.lay_out(
            self.slide_panel,
            models,
            row("Device", self.device, self.run, self.cancel),
            self.bar,
            self.message,
            self.result_panel,
            self.next_steps,
        )
        self.setAcceptDrops(True)

        for runner in (self.runner, session.opener):
            self.follow(runner.busy_changed, self._on_busy)
            self.follow(runner.failed, self.message.say)
        self.runner.progressed.connect(self.bar.advance)
        self.follow(session.slide_changed, self._on_slide)
        self.follow(session.result_changed, self._on_result)
        self.follow(session.model_changed, self.runner.cancel)
        self.follow(session.blind_changed, self._on_blind)
        self.follow(session.opener.failed, self.slide_panel.ask_about)
        self.follow(session.tour.changed, self.result_panel.hotspots.refresh)
        self.follow(session.tour.moved, self.result_panel.hotspots.list.setCurrentRow)
        self.follow(session.viewer.events.theme, self.result_panel.spectrum.restyle)
        for runner in (self.runner, self.slide_panel.checker, self.result_panel.hotspots.runner):
            self.closed.connect(runner.cancel)
        self.result_panel.hotspots.refresh()
        self._on_slide()
        self._on_result()

    def start(self) -> None:
        slide, display = self.session.slide, self.session.display
        if not (slide and display):
            return
        others = list(self.session.results.values())
        model, device = self.model.currentData(), self.device.currentText()

        def job(progress: Progress) -> tuple[Result, list[LayerData]] | None:
            if has_changed(slide):
                return None
            result = run_diagnosis(slide, model, device, progress)
            return result, explain(result, display, others)

        self.session.use_model(model)
        self.session.set_result(None)
        self.runner.start(
            job,
            lambda found: (
                self.session.showing(*found) if found else self.session.reopen(self.start)
            ),
        )

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dragMoveEvent(self, event: QDragEnterEvent) -> None:
        self.dragEnterEvent(event)

    def dropEvent(self, event: QDropEvent) -> None:
        paths = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        event.acceptProposedAction()
        if len({path.with_suffix("") for path in paths}) != 1:  # a header and its data count as one
            self.message.say("Drop one slide at a time: its folder, one cube or one scan.")
        elif paths[0].suffix == ".safetensors" or Run(paths[0]).model.exists():
            self.model.use_file(paths[0])
        else:
            self.session.open(paths[0])

    def _on_busy(self, busy: bool) -> None:
        if busy:
            self.message.say()
        working = self.runner.busy or self.session.opener.busy
        self.bar.set_busy(working)
        self.run.setEnabled(self.session.slide is not None and not (working or self.session.hidden))
        self.cancel.setEnabled(self.runner.busy)

    def _on_slide(self) -> None:
        self.runner.cancel()
        self.slide_panel.refresh()
        self._on_blind()

    def _on_blind(self) -> None:
        self.message.say(
            "Blind review is on: sign this slide off to see the model's answer."
            * self.session.hidden
        )
        self._on_busy(False)

    def _on_result(self) -> None:
        result, explained = self.session.result, self.session.explained
        self.result_panel.refresh()
        self.next_steps.setVisible(result is not None and not result.valid)
        self.show_invalid.setVisible(result is not None and result.attention_maps is not None)
        self.show_invalid.setChecked(explained)

    def _show_invalid(self, wanted: bool) -> None:
        result, display = self.session.result, self.session.display
        self.runner.cancel()
        if wanted and result and display:
            self.runner.start(
                lambda _: explain(result, display, even_invalid=True),
                lambda found: self.session.showing(result, found),
            )
        else:
            self.session.set_result(result)

    def _open_train(self) -> None:
        dock, _ = self.session.viewer.window.add_plugin_dock_widget(
            "napari-mshan", "Train", tabify=True
        )
        dock.show()
        dock.raise_()
