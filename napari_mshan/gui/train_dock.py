"""The Train dock."""

from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from napari import Viewer
from qtpy.QtCore import Qt, QTimer, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QFileDialog, QLineEdit, QMessageBox
from superqt import QCollapsible

from napari_mshan.errors import InputError
from napari_mshan.evaluation.formatting import decisions, sections
from napari_mshan.evaluation.plots import learning_curves
from napari_mshan.gui.check_panel import CheckPanel
from napari_mshan.gui.plot import Plot
from napari_mshan.gui.settings_form import SettingsForm
from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.training_process import TrainingProcess
from napari_mshan.gui.widgets import WARNING, Bar, Dock, Text, button, device_box, later, row
from napari_mshan.io.discovery import Discovery, Folders, UnclearFolders, draft_cohort
from napari_mshan.io.tables import read_table
from napari_mshan.progress import Progress
from napari_mshan.runs import Run
from napari_mshan.settings.resolution import resolve

if TYPE_CHECKING:
    from napari_mshan.analyses.cohort_check import CohortCheck


class TrainDock(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.checker, self.process, self.form = (
            TaskRunner(self),
            TrainingProcess(self),
            SettingsForm(),
        )
        self.cohort, self.out = QLineEdit(), QLineEdit()
        self.cohort.setPlaceholderText("a table of slides, patients and labels")
        self.summary, self.problems = Text(), Text(style=WARNING)
        self.check_panel, self.device = CheckPanel(self.state.viewer), device_box()
        self.start = button("Start training", self._start)
        self.stop = button("Stop", self.process.stop)
        self.bar, self.status, self.warnings = Bar(), Text(), Text(style=WARNING)
        self.place = Text()
        self.curves = Plot(self.state.viewer, 160)
        self.report = button("Open the report", self._open_report)
        advanced = QCollapsible("More settings")
        advanced.addWidget(self.form.advanced.native)
        self.inputs = [
            row("Cohort", self.cohort),
            row(
                button("Open table", self._choose_table),
                button(
                    "Make from a folder",
                    self._choose_folder,
                    "Write a table for a folder of slides",
                ),
                button("Check", self.check),
            ),
            self.form.main.native,
            advanced,
            row(
                "Run folder",
                self.out,
                button("Choose", self._choose_run, "An empty folder, or a stopped run"),
            ),
        ]
        self.lay_out(
            *self.inputs[:2],
            self.summary,
            self.problems,
            self.check_panel,
            *self.inputs[2:],
            row("Device", self.device, self.start, self.stop),
            self.place,
            self.bar,
            self.status,
            self.warnings,
            self.curves,
            self.report,
        )
        self._redraw = QTimer(self, singleShot=True, interval=700, timeout=self._draw_curves)
        self.cohort.returnPressed.connect(self.check)
        self.out.textChanged.connect(self._refresh)
        self.checker.failed.connect(self.problems.say)
        self.checker.busy_changed.connect(self.bar.set_busy)
        self.checker.progressed.connect(self.bar.advance)
        self.process.progressed.connect(self._on_progress)
        self.process.announced.connect(self.place.say)
        self.process.ended.connect(self._on_end)
        for plot in (self.curves, self.check_panel.plot):
            self.follow(self.state.viewer.events.theme, plot.restyle)
        self.closed.connect(self.process.stop)
        self.closed.connect(self.checker.cancel)
        self.closed.connect(self._redraw.stop)
        self._refresh()

    @property
    def run(self) -> Run:
        return Run(Path(self.out.text().strip()).expanduser().absolute())

    def set_cohort(self, table: Path) -> None:
        self.cohort.setText(str(table))
        folders = (table.parent / "runs" / f"run{number}" for number in count(1))
        self.out.setText(str(next(folder for folder in folders if not folder.exists())))
        self.check()

    def check(self) -> None:
        table, options = self.cohort.text().strip(), self.form.options()
        self.summary.say()
        self.problems.say()
        self.check_panel.hide()

        def job(progress: Progress) -> tuple[CohortCheck, Path]:
            from napari_mshan.analyses.cohort_check import check_cohort

            check = check_cohort(table, progress=progress, **options)
            return check, check.write()

        self.checker.start(job, lambda checked: self._on_checked(*checked))

    def _on_checked(self, check: CohortCheck, page: Path) -> None:
        self.summary.say(*check.describe())
        self.problems.say(*check.warnings)
        self.check_panel.show_check(check, page)

    def _resumable(self) -> bool:
        return self.run.record.exists() and not self.run.report.exists()

    def _refresh(self) -> None:
        running = self.process.running
        for part in (*self.inputs, self.device):
            part.setEnabled(not running)
        self.start.setText("Resume" if self._resumable() and not running else "Start training")
        self.start.setEnabled(not running)
        self.stop.setEnabled(running)
        self.report.setVisible(self.run.report.exists())

    def _start(self) -> None:
        self.checker.cancel()
        self.warnings.say()
        cohort, options = self.cohort.text().strip(), self.form.options()
        try:
            if self._resumable():
                cohort, options = self.run.read_record()["cohort"], {"resume": True}
            elif not (cohort and self.out.text().strip()):
                raise InputError("Choose a cohort table and a run folder first.")
            else:
                resolve(options)
        except InputError as error:
            self.warnings.say(str(error))
            return
        self.cohort.setText(cohort)
        self.status.say("Starting")
        self.curves.plot(None)
        self.bar.set_busy(True)
        self.process.start(
            Path(cohort), self.run.folder, options | {"device": self.device.currentText()}
        )
        self._refresh()

    def _on_progress(self, stage: str, done: int, total: int) -> None:
        self.bar.advance(stage, done, total)
        left = self.process.seconds_left
        wait = (
            ""
            if left is None
            else f": at most about {left:.0f} s left"
            if left < 90
            else f": at most about {left / 60:.0f} min left"
        )
        self.status.say(stage + wait)
        if stage == "Training" and not self._redraw.isActive():
            self._redraw.start()

    def _draw_curves(self) -> None:
        if self.run.history.exists() and (history := read_table(self.run.history)):
            self.curves.plot(partial(learning_curves, history=history))

    def _on_end(self, finished: bool, message: str) -> None:
        self.bar.set_busy(False)
        self.status.say()
        self.warnings.say(message)
        if finished:
            metrics = self.run.read_metrics()
            lines = [line for overview, _ in sections(metrics) for line in overview]
            self.status.say(
                "Finished. The model is now in the Diagnosis dock.", *decisions(metrics), *lines
            )
            self.warnings.say(*metrics["warnings"])
            self.state.use_model(str(self.run.folder), again=True)
            self._draw_curves()
        self._refresh()
        later(self, self._scroll_down)

    def _scroll_down(self) -> None:
        self.verticalScrollBar().setValue(self.verticalScrollBar().maximum())

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self.run.report)))

    def _choose_table(self) -> None:
        if file := QFileDialog.getOpenFileName(
            self, "Open a cohort", "", "Tables (*.csv *.tsv *.txt *.xlsx)"
        )[0]:
            self.set_cohort(Path(file))

    def draft(self, folder: Path, folders: Folders | None = None) -> None:
        def job(_: object) -> tuple[Path, Discovery] | UnclearFolders:
            try:
                return draft_cohort(folder, folders)
            except UnclearFolders as question:
                return question

        def drafted(draft: tuple[Path, Discovery] | UnclearFolders) -> None:
            if isinstance(draft, UnclearFolders):
                self._ask(folder, draft.question)
                return
            self.set_cohort(draft[0])
            self.checker.cancel()
            self.problems.say(*draft[1].notes)
            self.summary.say(
                f"The table lists {len(draft[1].labels)} slides. Fill in each one's patient and "
                "label in a spreadsheet, then click Check."
            )

        self.problems.say()
        self.checker.start(job, drafted)

    def _ask(self, folder: Path, question: str) -> None:
        box = QMessageBox(self, text=question, textFormat=Qt.TextFormat.PlainText)
        answers: dict[Folders, str] = {"slides": "Each is a slide", "classes": "Each is a class"}
        for kind, text in answers.items():
            choice = box.addButton(text, QMessageBox.ButtonRole.AcceptRole)
            choice.clicked.connect(lambda _=False, kind=kind: self.draft(folder, kind))
        box.addButton(QMessageBox.StandardButton.Cancel)
        box.open()

    def _choose_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "The folder that holds the slides"):
            self.draft(Path(folder))

    def _choose_run(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "An empty folder, or a stopped run"):
            self.out.setText(folder)
