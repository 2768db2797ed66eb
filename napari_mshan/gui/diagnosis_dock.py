"""The Diagnosis dock."""

from pathlib import Path

from napari import Viewer
from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QCheckBox

from napari_mshan.gui.model_box import ModelBox
from napari_mshan.gui.result_panel import ResultPanel
from napari_mshan.gui.slide_panel import SlidePanel
from napari_mshan.gui.widgets import WARNING, Bar, Dock, Text, button, column, device_box, row
from napari_mshan.runs import Run


class DiagnosisDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        state = self.state
        self.slide_panel, self.result_panel = SlidePanel(state), ResultPanel(state)
        self.model = ModelBox(self)
        self.device = device_box()
        self.run = button("Run diagnosis", self.start)
        self.cancel = button("Cancel", state.diagnoser.cancel)
        self.bar, self.message = Bar(), Text(style=WARNING)
        self.show_invalid = QCheckBox("Show the maps anyway, marked as not valid")
        self.show_invalid.clicked.connect(lambda wanted: state.show_invalid_maps(wanted))
        self.next_steps = column(
            row(
                button("Teach by painting", lambda: self._open_dock("Teach")),
                button("Train a model", lambda: self._open_dock("Train")),
                button("Open a model file", self.model.browse),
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

        for runner in (state.diagnoser, state.opener):
            self.follow(runner.busy_changed, self._on_busy)
            self.follow(runner.failed, self.message.say)
        self.follow(state.diagnoser.progressed, self.bar.advance)
        self.follow(state.slide_changed, self._on_slide)
        self.follow(state.result_changed, self._on_result)
        self.follow(state.blind_changed, self._on_blind)
        self.follow(state.opener.raised, self.slide_panel.ask_about)
        self.follow(state.hotspots.changed, self.result_panel.hotspots.refresh)
        self.follow(state.hotspots.moved, self.result_panel.hotspots.select)
        self.follow(state.viewer.events.theme, self.result_panel.spectrum.restyle)
        for runner in (
            state.diagnoser,
            self.slide_panel.checker,
            self.result_panel.hotspots.runner,
        ):
            self.closed.connect(runner.cancel)
        self.result_panel.hotspots.refresh()
        self._on_slide()
        self._on_result()

    def start(self) -> None:
        self.state.diagnose(self.device.currentText(), self.model.currentData())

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
            self.state.open(paths[0])

    def _on_busy(self, busy: bool) -> None:
        if busy:
            self.message.say()
        working = self.state.diagnoser.busy or self.state.opener.busy
        self.bar.set_busy(working)
        self.run.setEnabled(self.state.slide is not None and not (working or self.state.hidden))
        self.cancel.setEnabled(self.state.diagnoser.busy)

    def _on_slide(self) -> None:
        self.slide_panel.refresh()
        self._on_blind()

    def _on_blind(self) -> None:
        self.message.say(
            "Blind review is on: sign this slide off to see the model's answer." * self.state.hidden
        )
        self._on_busy(False)

    def _on_result(self) -> None:
        result, explained = self.state.result, self.state.explained
        self.result_panel.refresh()
        self.next_steps.setVisible(result is not None and not result.valid)
        self.show_invalid.setVisible(result is not None and result.attention_maps is not None)
        self.show_invalid.setChecked(explained)

    def _open_dock(self, name: str) -> None:
        dock, _ = self.state.viewer.window.add_plugin_dock_widget("napari-mshan", name, tabify=True)
        dock.show()
        dock.raise_()
