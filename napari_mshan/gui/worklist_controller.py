"""The worklist's state and actions. They outlive the docks, which only lay them out."""

import getpass
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QObject, QSettings, QTimer, Signal

from napari_mshan.errors import InputError
from napari_mshan.gui.background_diagnosis import BackgroundDiagnosis, open_result_cache
from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.worklist_table import WorklistTable
from napari_mshan.io.inputs import has_changed
from napari_mshan.progress import Progress
from napari_mshan.review.store import Store, WorklistEntry, default_store
from napari_mshan.review.worklist import SignOffs, SlideStatus, add_slides, entry_for
from napari_mshan.viewer.diagnosing import explain
from napari_mshan.viewer.layers import LayerData
from napari_mshan.viewer.state import ViewerState

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result

POLL_MS, RECHECK_MS = 2000, 60_000


class WorklistController(QObject):
    changed = Signal()
    failed = Signal(str)
    said = Signal(str)

    def __init__(self, state: ViewerState) -> None:
        super().__init__()
        self.state, self.table = state, WorklistTable()
        self.background = BackgroundDiagnosis(self)
        self.memory = QSettings(
            str(default_store().with_suffix(".ini")), QSettings.Format.IniFormat
        )
        self.store: Store | None = None
        self.listings: list[WorklistEntry] = []
        self.added_classes: list[str] = []
        self.opened: str | None = None
        """The path of the slide that is on the canvas, is coming, or could not be read."""
        self.listed = False
        """Whether the list is on show. Only then are its slides diagnosed in the background."""
        self._tasks: list[TaskRunner] = []
        self._recorded: set[tuple[str, str]] = set()
        """The reviewers and slides that the store is known to have as seen."""
        self._version = 0
        self._poll = QTimer(self, interval=POLL_MS, timeout=self._notice_others)
        self._recheck = QTimer(self, interval=RECHECK_MS, singleShot=True, timeout=self._look_again)
        self.background.statuses_ready.connect(self._on_statuses)
        self.background.runner.busy_changed.connect(
            lambda busy: self._recheck.stop() if busy else self._recheck.start()
        )
        for runner in (self.background.runner, state.loader):
            runner.failed.connect(self.failed)
        if self.memory.contains("model") and not state.model_chosen:
            state.use_model(self.memory.value("model", "", str) or None)
        state.opener.failed.connect(self._on_unreadable)
        state.slide_changed.connect(self._on_slide)
        state.result_changed.connect(self._record_seen)
        state.model_changed.connect(self._on_model)
        self.set_blind(
            self.memory.value("blind", False, bool),
            self.memory.value("reviewer", "", str) or getpass.getuser(),
        )
        self._on_slide()

    @property
    def busy(self) -> bool:
        return any(
            runner.busy
            for runner in (
                self.background.runner,
                self.state.loader,
                self.state.opener,
                *self._tasks,
            )
        )

    @property
    def current(self) -> WorklistEntry | None:
        """The open slide, whether or not it is on the list."""
        return entry_for(self.state.slide, self.listings) if self.state.slide else None

    @property
    def unreadable(self) -> WorklistEntry | None:
        """The listed slide that was last asked for, if it did not open."""
        if self.state.slide or not self.table.statuses.get(self.opened or "", SlideStatus()).error:
            return None
        return next((entry for entry in self.listings if entry.path == self.opened), None)

    @property
    def blind(self) -> bool:
        return self.table.hides is not None

    def connect_store(self) -> None:
        if not self.store:
            self.use_store(Path(self.memory.value("file") or default_store()))

    def use_store(self, path: Path) -> None:
        self.store, self.listings, self.table.statuses = Store(path), [], {}
        self._recorded = set()
        self.reload()

    def show_list(self, listed: bool) -> None:
        self.listed = listed
        if listed:
            self._poll.start()
            self._screen()
        else:
            for runner in (self.background.runner, self.state.loader):
                runner.cancel()
            self._poll.stop()
            self._recheck.stop()

    def set_blind(self, blind: bool, reviewer: str) -> None:
        """`reviewer` is '' while a name is being typed: its start may be another's."""
        table = self.table
        self.memory.setValue("blind", blind)
        if reviewer:
            self.memory.setValue("reviewer", reviewer)

        def hides(fingerprint: str | None) -> bool:
            return not table.signoffs.decided_by(table.reviewer, fingerprint)

        table.reviewer, table.hides = reviewer, hides if blind else None
        self.state.blind((lambda slide: hides(slide.fingerprint)) if blind else None)
        self._take({})
        self.load_result()

    def search(self, text: str) -> None:
        self.table.search = text
        self._take({})

    def reload(self) -> None:
        store = self.required_store()
        self._version = store.path.stat().st_mtime_ns
        before, self.listings = self.listings, store.listings()
        self.table.signoffs, self.added_classes = SignOffs(store.signoffs()), store.classes()
        old = {entry.path: entry.options for entry in before}
        altered = [
            entry for entry in self.listings if old.get(entry.path, entry.options) != entry.options
        ]
        for listing in altered:
            self.table.statuses.pop(listing.path, None)
            if self.current and self.current.path == listing.path and self.current != listing:
                self.open(listing)
        if altered or list(old) != [entry.path for entry in self.listings]:
            self._screen()
        self._take({})

    def add(self, source: Path) -> None:
        def done(notes: list[str]) -> None:
            self.reload()
            if notes:
                self.failed.emit("\n".join(notes))

        store = self.required_store()
        self.in_background(lambda _: add_slides(store, source), done)

    def remove(self, listings: list[WorklistEntry]) -> None:
        self.required_store().remove(entry.path for entry in listings)
        self.reload()

    def open(self, listing: WorklistEntry) -> None:
        """The last slide goes at once, so that nothing can be signed for it by mistake."""
        self.opened = listing.path
        self.state.open(listing.path, self.load_result, **listing.options)
        self.state.close_slide()

    def step(self, by: int) -> None:
        paths = self.table.paths(self.table.rows)
        place = paths.index(self.opened) + by if self.opened in paths else 0
        if 0 <= place < len(paths):
            self.open(self.table.rows[place])

    def open_next_waiting(self) -> None:
        """The next slide that has no entry, going round the list."""
        table = self.table
        paths = table.paths(table.ordered)
        start = paths.index(self.opened) + 1 if self.opened in paths else 0
        shown, following = (
            set(table.paths(table.rows)),
            table.ordered[start:] + table.ordered[:start],
        )
        waiting = (e for e in following if e.path in shown and not table.signoff(e))
        if self.listed and (listing := next((e for e in waiting if e.path != self.opened), None)):
            self.open(listing)

    def _record_seen(self) -> None:
        """An answer is not blind if the model's was on screen: in the table, or as a result."""
        if not self.table.hides:
            statuses = self.table.statuses.values()
            self.state.seen |= {str(status.fingerprint) for status in statuses if status.diagnosed}
        reviewer = self.table.reviewer
        new = {(reviewer, fingerprint) for fingerprint in self.state.seen} - self._recorded
        if new and self.store and reviewer:
            self._recorded |= new
            try:
                self.store.mark_seen(reviewer, [fingerprint for _, fingerprint in new])
            except InputError as error:
                self.failed.emit(str(error))

    def required_store(self) -> Store:
        if not self.store:
            raise InputError("No worklist file is open.")
        return self.store

    def in_background(self, job: Callable[[Progress], Any], then: Callable[[Any], None]) -> None:
        """A job that no later one cancels."""
        runner = next((task for task in self._tasks if not task.busy), None)
        if runner is None:
            self._tasks.append(runner := TaskRunner(self))
            runner.failed.connect(self.failed)
        runner.start(job, then)

    def _on_slide(self) -> None:
        state, listing = self.state, self.current
        coming = state.opener.busy and state.request and str(state.request[0])
        if listing or coming != self.opened:
            self.opened = listing.path if listing else None
        if listing and self.table.statuses.get(listing.path, SlideStatus()).error:
            del self.table.statuses[listing.path]  # it has been mended
            self._screen()
        self.changed.emit()

    def _on_unreadable(self, message: str) -> None:
        if not self.state.slide and self.state.request and self.state.request[0] == self.opened:
            self._take({str(self.opened): SlideStatus(error=message)})

    def _on_model(self) -> None:
        self.memory.setValue("model", self.state.model or "")
        self.table.statuses = {}
        self._screen()
        self._take({})
        self.load_result()

    def _screen(self) -> None:
        if self.store and self.listed:
            waiting_first = sorted(
                self.listings, key=lambda entry: entry.path in self.table.statuses
            )
            self.background.start(self.store, waiting_first, self.state.model, self.state.device)

    def _look_again(self) -> None:
        """A slide's files may have changed since its row was filled in."""
        if self.listings:
            self._screen()

    def _on_statuses(self, statuses: dict[str, SlideStatus]) -> None:
        """What is on screen goes once the slide's files, or the model's, have changed."""
        self._take(statuses)
        state, listing = self.state, self.current
        if not (state.slide and listing and (status := statuses.get(listing.path))):
            return
        if has_changed(state.slide):
            state.reopen(self.load_result)
        elif state.result and status.model not in (None, state.result.model.checksum):
            state.set_result(None)
            self.load_result()

    def _take(self, statuses: dict[str, SlideStatus]) -> None:
        self.table.statuses |= statuses
        self.table.arrange(self.listings)
        self._record_seen()
        self.changed.emit()

    def _notice_others(self) -> None:
        try:
            if self.required_store().path.stat().st_mtime_ns != self._version:
                self.reload()
        except (InputError, OSError) as error:
            self.failed.emit(str(error))

    def load_result(self) -> None:
        state, listing, store = self.state, self.current, self.store
        slide, display, model = state.slide, state.display, state.model
        others = list(state.results.values())
        if (
            not (slide and display and store and model and listing in self.listings)
            or state.hidden
            or state.result
            or state.diagnoser.busy
        ):
            return

        def job(progress: Progress) -> tuple[SlideStatus, Result, list[LayerData]]:
            result_cache = open_result_cache(store, model, state.device, progress)
            result = result_cache.result(listing.path, slide, progress)
            status = result_cache.status(listing.path, slide, progress)
            return status, result, explain(result, display, others)

        def show(loaded: tuple[SlideStatus, Result, list[LayerData]]) -> Any:
            self._take({listing.path: loaded[0]})
            return state.show_result(*loaded[1:])

        self.state.loader.start(job, show)
