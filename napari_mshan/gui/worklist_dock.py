"""The Worklist dock."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from napari import Viewer
from qtpy.QtCore import QItemSelectionModel, QModelIndex, QSettings
from qtpy.QtWidgets import QAbstractItemView, QCheckBox, QFileDialog, QHeaderView, QMenu, QTableView

from napari_mshan.errors import InputError
from napari_mshan.gui.model_box import ModelBox
from napari_mshan.gui.signoff_panel import SignOffPanel
from napari_mshan.gui.widgets import WARNING, Bar, Dock, Text, button, row
from napari_mshan.gui.worklist_controller import WorklistController
from napari_mshan.io.inputs import has_changed
from napari_mshan.review.store import default_store

KEYS = {"PageDown": 1, "PageUp": -1}


class WorklistDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        state = self.state
        self.controller = controller = WorklistController(state, self)
        self.memory = QSettings(
            str(default_store().with_suffix(".ini")), QSettings.Format.IniFormat
        )
        self.form = SignOffPanel(state)
        self.model = ModelBox(self, optional=True)
        self.blind = QCheckBox("Blind")
        self.blind.setToolTip("Hide the model's answer until you have given yours")
        self.view = _table_view(controller)
        self.bar, self.message, self.status = Bar(), Text(style=WARNING), Text()
        self.verdict, self.notes = Text(), Text(style=WARNING)
        more = button("More")
        more.setMenu(self._menu())
        self.lay_out(
            row(button("Add folder", self._add_folder), button("Add table", self._add_table), more),
            row("Model", self.model),
            row("Reviewer", self.form.reviewer, self.blind),
            self.view,
            self.bar,
            self.message,
            self.verdict,
            self.notes,
            self.form,
            self.status,
        )
        self._recall()

        self.view.selectionModel().selectionChanged.connect(self._on_highlight)
        self.view.clicked.connect(self._on_click)
        self.view.activated.connect(self._on_click)
        self.blind.toggled.connect(self._on_blind)
        self.form.reviewer.textChanged.connect(self._on_blind)
        self.form.reviewer.editingFinished.connect(self._accept_name)
        self.form.sign.clicked.connect(lambda: self._try(self._sign))
        self.form.defer.clicked.connect(lambda: self._try(self._sign, True))
        controller.changed.connect(self._on_list)
        controller.failed.connect(self.message.say)
        controller.said.connect(self.status.say)
        controller.background.runner.busy_changed.connect(self.bar.set_busy)
        controller.background.runner.progressed.connect(self.bar.advance)
        self.follow(state.slide_changed, self._on_slide)
        self.follow(state.result_changed, self._on_result)
        self.follow(state.model_changed, self._on_model)
        self.follow(state.opener.failed, self.message.say)
        self.closed.connect(self._close)
        for key, step in KEYS.items():
            state.viewer.bind_key(key, lambda _, step=step: self.step(step), overwrite=True)
        self._opened: str | None = None
        """The highlighted row's path. The canvas holds that slide, or none."""
        self._on_blind()
        self._try(controller.use_store, Path(self.memory.value("file") or default_store()))
        self._on_slide()

    def open_row(self, place: int) -> None:
        listing = self.controller.table.rows[place]
        self._opened = listing.path
        self.message.say()
        self.controller.open(listing)

    def step(self, by: int) -> None:
        paths = [entry.path for entry in self.controller.table.rows]
        place = paths.index(self._opened) + by if self._opened in paths else 0
        if 0 <= place < len(paths):
            self.open_row(place)

    def _menu(self) -> QMenu:
        menu, controller = QMenu(self), self.controller
        actions: dict[str, Callable[[], Any]] = {
            "Open a model file…": self.model.browse,
            "Export this slide's report and maps…": self._export_slide,
            "Export the worklist as CSV…": partial(
                self._save, controller.export_worklist, "worklist.csv"
            ),
            "Export sign-offs as a cohort table…": partial(
                self._save, controller.export_cohort, "cohort.csv"
            ),
            "Take the selected slide off the list": lambda: controller.remove(
                [controller.table.rows[i.row()] for i in self.view.selectionModel().selectedRows()]
            ),
            "Take signed-off slides off the list": lambda: controller.remove(
                controller.table.signed()
            ),
            "Open or start another worklist…": self._choose_store,
        }
        for text, action in actions.items():
            menu.addAction(text, partial(self._try, action))
        return menu

    def _try(self, action: Callable[..., Any], *arguments: Any) -> None:
        self.message.say()
        try:
            action(*arguments)
        except InputError as error:
            self.message.say(str(error))

    def _recall(self) -> None:
        self.form.reviewer.setText(
            self.memory.value("reviewer", "", str) or self.form.reviewer.text()
        )
        self.blind.setChecked(self.memory.value("blind", False, bool))
        if self.memory.contains("model") and not self.state.model_chosen:
            self.state.use_model(self.memory.value("model", "", str) or None)

    def _on_model(self) -> None:
        self.message.say()
        self.memory.setValue("model", self.state.model or "")
        self.controller.follow_model()

    def _accept_name(self) -> None:
        if self.form.reviewer.isModified():
            self.form.reviewer.setModified(False)
            self._on_blind()

    def _on_blind(self) -> None:
        self.memory.setValue("blind", self.blind.isChecked())
        self.memory.setValue("reviewer", self.form.reviewer.text())
        self.controller.set_blind(self.blind.isChecked(), self.form.name)
        self._fill_form()

    def _sign(self, defer: bool = False) -> None:
        self._accept_name()
        decision = None if defer else self.form.decision.currentText().strip()
        if decision == "":
            raise InputError("Choose or type your finding, or defer.")
        self.controller.sign(decision, self.form.answers())
        self.form.mark_signed()

    def _on_highlight(self) -> None:
        """However the highlight moved, by mouse or by key, its slide opens."""
        rows = self.view.selectionModel().selectedRows()
        if rows and self.controller.table.rows[rows[0].row()].path != self._opened:
            self.open_row(rows[0].row())
        elif not rows:
            self._highlight()

    def _on_click(self, index: QModelIndex) -> None:
        """A click on the highlighted row reads its slide again, if that would differ."""
        slide, listing = self.state.slide, self.controller.table.rows[index.row()]
        current = slide and self.state.result and self.controller.current == listing
        if not (self.state.opener.busy or (slide and current and not has_changed(slide))):
            self.open_row(index.row())

    def _highlight(self) -> None:
        paths = [entry.path for entry in self.controller.table.rows]
        wanted = [paths.index(self._opened)] if self._opened in paths else []
        selection = self.view.selectionModel()
        if [index.row() for index in selection.selectedRows()] == wanted:
            return
        if wanted:
            flags = QItemSelectionModel.SelectionFlag
            selection.setCurrentIndex(
                self.controller.table.index(wanted[0], 0), flags.ClearAndSelect | flags.Rows
            )
        else:
            selection.clear()

    def _on_slide(self) -> None:
        state, listing = self.state, self.controller.current
        coming = state.opener.busy and state.request and str(state.request[0])
        if listing or coming != self._opened:
            self._opened = listing.path if listing else None
        self._fill_form()
        self._refresh()

    def _fill_form(self) -> None:
        slide, listing = self.state.slide, self.controller.current
        last = self.controller.table.signoffs.latest(slide.fingerprint) if slide else None
        self.form.switch(
            listing.patient if listing else "",
            None if self.state.hidden else last,
            blind=self.blind.isChecked(),
        )

    def _on_list(self) -> None:
        if listing := self.controller.current:
            self.form.show_patient(listing.patient)
        self._refresh()

    def _on_result(self) -> None:
        self.controller.record_seen()
        self._refresh()

    def _refresh(self) -> None:
        table, slide, result = self.controller.table, self.state.slide, self.state.result
        self._highlight()
        self.verdict.say(
            *([result.headline, result.probability_text, *result.reasons] if result else [])
        )
        self.notes.say(*(result.notes if result else table.cautions()))
        self.form.show_history(
            table.signoffs.history(slide.fingerprint) if slide and not self.state.hidden else []
        )
        classes = next((status.classes for status in table.statuses.values() if status.classes), [])
        if classes != self.form.classes or not self.form.decision.count():
            self.form.offer_classes(classes)
        self.status.say(
            f"{len(table.signed())} of {len(table.rows)} signed off. Page Down opens the next.",
            table.signoffs.agreement(table.statuses.values()),
        )

    def _close(self) -> None:
        self.controller.close()
        for key in KEYS:
            self.state.viewer.bind_key(key, None, overwrite=True)

    def _add_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "A folder of slides"):
            self._try(self.controller.add, Path(folder))

    def _add_table(self) -> None:
        if file := QFileDialog.getOpenFileName(
            self, "A table of slides", "", "Tables (*.csv *.tsv *.txt *.xlsx)"
        )[0]:
            self._try(self.controller.add, Path(file))

    def _export_slide(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "A folder for the report"):
            self.controller.export_slide(Path(folder))

    def _save(self, export: Callable[[Path], None], name: str) -> None:
        if file := QFileDialog.getSaveFileName(self, "Export", name, "CSV (*.csv)")[0]:
            export(Path(file))

    def _choose_store(self) -> None:
        keep = QFileDialog.Option.DontConfirmOverwrite
        if file := QFileDialog.getSaveFileName(
            self, "A worklist, new or existing", "", "Worklists (*.sqlite)", options=keep
        )[0]:
            self.controller.use_store(Path(file))
            self.memory.setValue("file", file)


def _table_view(controller: WorklistController) -> QTableView:
    view = QTableView()
    view.setModel(controller.table)
    view.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
    view.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
    view.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
    view.horizontalHeader().setSectionResizeMode(2, QHeaderView.ResizeMode.Fixed)
    view.setColumnWidth(2, 76)
    view.verticalHeader().hide()
    view.verticalHeader().setDefaultSectionSize(22)
    view.setWordWrap(False)
    view.setFixedHeight(250)
    return view
