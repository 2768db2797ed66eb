"""The Diagnosis dock."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from napari import Viewer
from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QApplication, QCheckBox, QDockWidget, QTabWidget, QWidget

from napari_mshan.errors import MissingOption
from napari_mshan.gui import screen
from napari_mshan.gui.banner import Banner
from napari_mshan.gui.binding import signing_of
from napari_mshan.gui.explanation_panel import ExplanationPanel
from napari_mshan.gui.keys import SIGNING, Keys, list_keys
from napari_mshan.gui.model_box import ModelBox
from napari_mshan.gui.result_panel import ResultPanel
from napari_mshan.gui.signoff_panel import KEYED, SignOffPanel
from napari_mshan.gui.slide_panel import SlidePanel
from napari_mshan.gui.widgets import (
    WARNING,
    Bar,
    Dock,
    Text,
    button,
    column,
    device_box,
    row,
    scrolling,
)
from napari_mshan.runs import Run
from napari_mshan.viewer.drawing import LASSO, RULER
from napari_mshan.viewer.layer_manager import MARGIN
from napari_mshan.viewer.regions import drawings


class DiagnosisDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        state, self.signing = self.state, signing_of(self.state)
        self.slide_panel, self.result_panel = SlidePanel(state), ResultPanel(state)
        self.explanation, self.form = ExplanationPanel(state), SignOffPanel(self.signing)
        self.model, self.device = ModelBox(self), device_box()
        self.place = Text()
        self.device.setCurrentText(state.device)
        self.device.currentTextChanged.connect(partial(setattr, state, "device"))
        self.run = button("Run diagnosis", self.start)
        self.cancel = button("Cancel", state.diagnoser.cancel)
        self.bar, self.message, self.status = Bar(), Text(style=WARNING), Text()
        self.show_invalid = QCheckBox("Show the maps anyway, marked as not valid")
        self.show_invalid.clicked.connect(lambda wanted: state.show_invalid_maps(wanted))
        self.next_steps = row(
            button("Teach by painting", lambda: screen.bring(state.viewer, "Teach")),
            button("Train a model", lambda: screen.bring(state.viewer, "Train")),
        )
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.tabBar().setDrawBase(False)
        self.tabs.addTab(self._review_tab(), "Review")
        self.tabs.addTab(self._details_tab(), "Details")
        self.tabs.setCornerWidget(row(self.slide_panel.open_slide, self.slide_panel.open_cube))
        models = row(self.model, button("Open…", self.model.browse, "A model file"), self.run)
        models.layout().setStretch(0, 3)
        self.working = row(self.bar, self.cancel)
        self.working.layout().setStretch(1, 0)
        self.lay_out(models, self.working, self.message, self.tabs, growing=self.tabs)
        self.setAcceptDrops(True)
        self.keys, self._in_front = Keys(self, self._key_actions()), True
        self._connect()
        self.form.message.attempt(self.signing.worklist.connect_store)
        self.result_panel.hotspots.refresh()
        self._on_slide()
        self._on_result()

    def start(self) -> None:
        if self.state.model:
            self.state.diagnose(self.state.device, self.state.model)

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

    def _review_tab(self) -> QWidget:
        result = self.result_panel
        answer = column(result, self.slide_panel.quality, self.next_steps, growing=result)
        result.layout().addStretch()
        area = scrolling(answer)
        return column(area, self.status, self.form, growing=area)

    def _details_tab(self) -> QWidget:
        details = column(
            self.show_invalid,
            self.explanation,
            self.slide_panel,
            row("Device", self.device),
            self.place,
        )
        details.layout().addStretch(1)
        return scrolling(details)

    def _connect(self) -> None:
        state, hotspots, worklist = self.state, self.result_panel.hotspots, self.signing.worklist
        for runner in (state.diagnoser, state.opener):
            self.follow(runner.busy_changed, self._on_busy)
            self.follow(runner.failed, self.message.say)
        self.follow(state.diagnoser.progressed, self.bar.advance)
        self.follow(state.slide_changed, self._on_slide)
        self.follow(state.result_changed, self._on_result)
        self.follow(state.blind_changed, self._on_blind)
        self.follow(state.model_changed, self._enable)
        self.follow(state.opener.raised, self._ask_about)
        self.follow(state.hotspots.changed, hotspots.refresh)
        self.follow(state.hotspots.judged, hotspots.show_verdicts)
        self.follow(state.hotspots.moved, hotspots.select)
        for plot in (self.explanation.spectrum, self.explanation.gallery):
            self.follow(state.viewer.events.theme, plot.restyle)
        self.follow(self.signing.form.changed, self.form.refresh)
        self.follow(worklist.said, self.status.say)
        self.follow(worklist.failed, self._on_failure)
        self.follow(state.viewer.layers.selection.events.active, self._set_keys)
        self.tabs.currentChanged.connect(self._set_keys)
        self.docked.connect(self._on_docked)
        for runner in (
            state.diagnoser,
            self.slide_panel.checker,
            hotspots.runner,
            self.explanation.runner,
        ):
            self.closed.connect(runner.cancel)
        self.closed.connect(self.keys.remove)

    def _key_actions(self) -> dict[str, Callable[[], object]]:
        state, form, worklist = self.state, self.form, self.signing.worklist
        drawing, sign = self.signing.form.drawing, partial(form.sign_off, advance=True)
        return {
            "PgDown": partial(worklist.step, 1),
            "PgUp": partial(worklist.step, -1),
            ".": partial(state.hotspots.step, 1),
            ",": partial(state.hotspots.step, -1),
            "A": partial(self._in_form, state.hotspots.judge, True),
            "R": partial(self._in_form, state.hotspots.judge, False),
            "O": state.layer_manager.toggle_overlays,
            "W": lambda: state.viewer.reset_view(margin=MARGIN),
            **{
                str(number): partial(self._in_form, form.choose, number)
                for number in range(KEYED + 1)
            },
            **dict.fromkeys(SIGNING, sign),
            "M": partial(drawing.use, RULER),
            "D": partial(drawing.use, LASSO),
            "U": drawing.undo,
            "C": partial(self._in_form, form.comment.setFocus),
            "P": partial(self._in_form, form.patient.setFocus),
            "/": lambda: screen.bring(state.viewer, screen.WORKLIST).start_search(),
            "Esc": self._escape,
            **dict.fromkeys(("?", "F1"), partial(list_keys, self)),
        }

    def _on_docked(self, holder: QDockWidget) -> None:
        viewer = self.state.viewer
        self.keys.install(holder.parent())
        holder.visibilityChanged.connect(self._on_front)
        if not screen.find(viewer, screen.BANNER):
            name = f"{screen.BANNER} ({screen.PLUGIN})"
            viewer.window.add_dock_widget(Banner(viewer), name=name, area="top")

    def _on_front(self, in_front: bool) -> None:
        self._in_front = in_front
        self._set_keys()

    def _set_keys(self) -> None:
        active = self.state.viewer.layers.selection.active
        drawn_on = [layer for layer in drawings(self.state.layer_manager) if layer is active]
        self.keys.set_context(
            in_view=self._in_front and not self.tabs.currentIndex(),
            painting=bool(drawn_on) and active is not self.signing.form.drawing.layer,
        )

    def _in_form(self, action: Callable[..., None], *arguments: object) -> None:
        if not self._in_front:
            screen.bring(self.state.viewer, screen.DIAGNOSIS)
        self.tabs.setCurrentIndex(0)
        action(*arguments)

    def _escape(self) -> None:
        self.signing.form.drawing.use(None)
        if focus := QApplication.focusWidget():
            focus.clearFocus()

    def _on_failure(self, message: str) -> None:
        """The worklist shows it, if that is in view."""
        if not screen.is_whole(self.state.viewer):
            self.message.say(message)

    def _ask_about(self, error: Exception) -> None:
        self.slide_panel.ask_about(error)
        if isinstance(error, MissingOption) and not self.signing.worklist.unreadable:
            self.tabs.setCurrentIndex(1)

    def _on_busy(self, busy: bool) -> None:
        if busy:
            self.message.say()
        self._enable()

    def _enable(self) -> None:
        state = self.state
        working = state.diagnoser.busy or state.opener.busy
        self.bar.set_busy(working)
        self.working.setVisible(working)
        self.run.setEnabled(bool(state.slide and state.model) and not (working or state.hidden))
        self.cancel.setEnabled(state.diagnoser.busy)

    def _on_slide(self) -> None:
        self.slide_panel.refresh()
        self.status.say()
        self._on_blind()

    def _on_blind(self) -> None:
        if self.state.slide:
            hint = "Blind review is on: sign this slide to see the model's answer."
            self.message.say(hint * self.state.hidden)
        self._enable()

    def _on_result(self) -> None:
        self.place.say(*_where(self.state.result.device) if self.state.result else ())
        result = self.state.result
        refused = result is not None and not result.valid
        for panel in (self.result_panel, self.explanation, self.form):
            panel.refresh()
        self.next_steps.setVisible(bool(refused and result and result.model.card.simulated))
        self.show_invalid.setVisible(bool(refused and result and result.attention_maps))
        self.show_invalid.setChecked(self.state.explained)


def _where(device: str) -> tuple[str, str]:
    from napari_mshan.models.devices import device_text, unused_gpu  # a result has loaded torch

    return f"This result was computed on {device_text(device)}.", unused_gpu()
