"""The Worklist dock."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from napari import Viewer
from qtpy.QtCore import QItemSelectionModel, QModelIndex, QSignalBlocker, Qt
from qtpy.QtGui import QHideEvent, QShowEvent
from qtpy.QtWidgets import (
    QAbstractItemView,
    QCheckBox,
    QFileDialog,
    QHeaderView,
    QMenu,
    QProgressBar,
    QTableView,
)

from napari_mshan.gui import screen
from napari_mshan.gui.binding import signing_of
from napari_mshan.gui.widgets import WARNING, Bar, Dock, Text, button, line_edit, row
from napari_mshan.gui.worklist_table import WorklistTable
from napari_mshan.io.inputs import has_changed


class WorklistDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.setMinimumWidth(screen.LEFT[0])
        self.signing = signing_of(self.state)
        self.controller = controller = self.signing.worklist
        self.search = line_edit("Search patients, slides and findings")
        self.search.setClearButtonEnabled(True)
        self.blind = QCheckBox("Blind", checked=controller.blind)
        self.blind.setToolTip("Hide the model's answer until you have given yours")
        self.view, self.progress = _table_view(controller.table), QProgressBar()
        self.bar, self.message, self.status = Bar(), Text(style=WARNING), Text()
        self.cautions = Text(style=WARNING)
        more = button("More")
        more.setMenu(self._menu())
        finding = row(self.search, self.blind)
        finding.layout().setStretch(1, 0)
        self.lay_out(
            row(button("Add folder", self._add_folder), button("Add table", self._add_table), more),
            finding,
            self.view,
            self.bar,
            self.progress,
            self.message,
            self.cautions,
            self.status,
            growing=self.view,
        )
        self.view.selectionModel().selectionChanged.connect(self._on_highlight)
        self.view.clicked.connect(self._on_click)
        self.blind.toggled.connect(lambda on: controller.set_blind(on, controller.table.reviewer))
        self.search.textChanged.connect(controller.search)
        self.search.returnPressed.connect(self._open_first)
        self.follow(controller.changed, self._refresh)
        self.follow(controller.failed, self.message.say)
        self.follow(controller.background.runner.busy_changed, self.bar.set_busy)
        self.follow(controller.background.runner.progressed, self.bar.advance)
        self.follow(self.state.result_changed, self._refresh)
        self.docked.connect(lambda: screen.restore(self.state.viewer))
        self.on_close(partial(controller.show_list, False))
        self.message.attempt(controller.connect_store)
        controller.show_list(True)
        controller.search("")

    def start_search(self) -> None:
        self.search.setFocus()
        self.search.selectAll()

    def showEvent(self, event: QShowEvent) -> None:
        screen.show_layer_docks(self.window(), False)

    def hideEvent(self, event: QHideEvent) -> None:
        if not event.spontaneous():  # as it is when the window is minimised
            screen.show_layer_docks(self.window(), True)

    def _menu(self) -> QMenu:
        menu, controller, signing = QMenu(self), self.controller, self.signing
        actions: dict[str, Callable[[], Any]] = {
            "Export this slide's report, outlines and maps…": self._export_slide,
            "Export the worklist as CSV…": partial(
                self._save, signing.export_worklist, "worklist.csv"
            ),
            "Export sign-offs and verdicts for training…": partial(
                self._save, signing.export_cohort, "cohort.csv"
            ),
            "Take the selected slide off the list": lambda: controller.remove(
                [entry for entry in controller.listings if entry.path == controller.opened]
            ),
            "Take signed-off slides off the list": lambda: controller.remove(
                controller.table.signed()
            ),
            "Open or start another worklist…": self._choose_store,
        }
        for text, action in actions.items():
            menu.addAction(text, partial(self.message.attempt, action))
        return menu

    def _open(self, place: int) -> None:
        self.message.say()
        self.controller.open(self.controller.table.rows[place])

    def _open_first(self) -> None:
        self.view.setFocus()
        if self.controller.table.rows:
            self._open(0)

    def _on_highlight(self) -> None:
        """However the highlight moved, by mouse or by key, its slide opens."""
        rows = self.view.selectionModel().selectedRows()
        if rows and self.controller.table.rows[rows[0].row()].path != self.controller.opened:
            self._open(rows[0].row())
        elif not rows:
            self._highlight()

    def _on_click(self, index: QModelIndex) -> None:
        """A click on the highlighted row reads its slide again, if that would differ."""
        slide, listing = self.state.slide, self.controller.table.rows[index.row()]
        current = slide and self.state.result and self.controller.current == listing
        if not (self.state.opener.busy or (slide and current and not has_changed(slide))):
            self._open(index.row())

    def _highlight(self) -> None:
        table, opened = self.controller.table, self.controller.opened
        wanted = [place for place, entry in enumerate(table.rows) if entry.path == opened]
        selection = self.view.selectionModel()
        if [index.row() for index in selection.selectedRows()] == wanted:
            return
        if wanted:
            flags = QItemSelectionModel.SelectionFlag
            selection.setCurrentIndex(table.index(wanted[0], 0), flags.ClearAndSelect | flags.Rows)
        else:
            selection.clear()

    def _refresh(self) -> None:
        table = self.controller.table
        self._highlight()
        with QSignalBlocker(self.blind):
            self.blind.setChecked(self.controller.blind)
        entries = [last for entry in table.ordered if (last := table.signoff(entry))]
        deferred = sum(not last.decision for last in entries)
        self.progress.setRange(0, len(table.ordered) or 1)
        self.progress.setValue(len(entries))
        self.progress.setFormat(
            f"{len(entries) - deferred} of {len(table.ordered)} signed"
            + f", {deferred} deferred" * bool(deferred)
        )
        cautions = next((s.cautions for s in table.statuses.values() if s.diagnosed), [])
        self.cautions.say(*(() if self.state.result else cautions))
        self.status.say(
            table.signoffs.agreement(table.statuses.values()),
            "Add a folder of slides, or a table of them." * (not table.ordered),
        )

    def _add_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "A folder of slides"):
            self.message.attempt(self.controller.add, Path(folder))

    def _add_table(self) -> None:
        if file := QFileDialog.getOpenFileName(
            self, "A table of slides", "", "Tables (*.csv *.tsv *.txt *.xlsx)"
        )[0]:
            self.message.attempt(self.controller.add, Path(file))

    def _export_slide(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "A folder for the report"):
            self.signing.export_slide(Path(folder))

    def _save(self, export: Callable[[Path], None], name: str) -> None:
        if file := QFileDialog.getSaveFileName(self, "Export", name, "CSV (*.csv)")[0]:
            export(Path(file))

    def _choose_store(self) -> None:
        keep = QFileDialog.Option.DontConfirmOverwrite
        if file := QFileDialog.getSaveFileName(
            self, "A worklist, new or existing", "", "Worklists (*.sqlite)", options=keep
        )[0]:
            self.controller.use_store(Path(file))
            self.controller.memory.setValue("file", file)


def _table_view(table: WorklistTable) -> QTableView:
    view = QTableView(showGrid=False, wordWrap=False, tabKeyNavigation=False)
    view.setModel(table)
    view.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
    view.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
    view.setTextElideMode(Qt.TextElideMode.ElideMiddle)
    view.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
    view.horizontalHeader().setHighlightSections(False)
    view.verticalHeader().hide()
    view.verticalHeader().setDefaultSectionSize(2 * view.fontMetrics().height() + 6)
    return view
