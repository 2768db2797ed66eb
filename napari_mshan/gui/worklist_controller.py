"""The worklist's state and actions. The Worklist dock only lays them out."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QObject, QTimer, Signal

from napari_mshan.errors import InputError
from napari_mshan.gui.background_diagnosis import BackgroundDiagnosis, open_result_cache
from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.worklist_table import WorklistTable
from napari_mshan.io.inputs import has_changed, slide_key
from napari_mshan.io.slide import Slide
from napari_mshan.progress import Progress
from napari_mshan.review.store import SignOff, Store, WorklistEntry
from napari_mshan.review.worklist import (
    SignOffs,
    SlideStatus,
    add_slides,
    entry_for,
    export_cohort,
    export_worklist,
)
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

    def __init__(self, state: ViewerState, parent: QObject) -> None:
        super().__init__(parent)
        self.state, self.table = state, WorklistTable()
        self.background = BackgroundDiagnosis(self)
        self.store: Store | None = None
        self.listings: list[WorklistEntry] = []
        self.device, self.reviewer = "auto", ""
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

    def use_store(self, path: Path) -> None:
        self.store, self.listings, self.table.statuses = Store(path), [], {}
        self._recorded = set()
        self._poll.start()
        self.reload()

    def follow_model(self) -> None:
        self.table.statuses = {}
        self._screen()
        self._take({})
        self._load_result()

    def set_blind(self, blind: bool, reviewer: str) -> None:
        self.reviewer = reviewer
        self.table.hides = (
            (lambda fingerprint: not self.table.signoffs.decided_by(self.reviewer, fingerprint))
            if blind
            else None
        )
        hides = self.table.hides
        self.state.blind(hides and (lambda slide: hides(slide.fingerprint)))
        self._take({})
        self._load_result()

    def reload(self) -> None:
        store = self._store()
        self._version = store.path.stat().st_mtime_ns
        before, self.listings = self.listings, store.listings()
        self.table.signoffs = SignOffs(store.signoffs())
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

        store = self._store()
        self._in_background(lambda _: add_slides(store, source), done)

    def remove(self, listings: list[WorklistEntry]) -> None:
        self._store().remove(entry.path for entry in listings)
        self.reload()

    def open(self, listing: WorklistEntry) -> None:
        """The last slide goes at once, so that nothing can be signed for it by mistake."""
        self.state.open(listing.path, self._load_result, **listing.options)
        self.state.close_slide()

    def record_seen(self) -> None:
        """An answer is not blind if the model's was on screen: in the table, or as a result."""
        if not self.table.hides:
            statuses = self.table.statuses.values()
            self.state.seen |= {str(status.fingerprint) for status in statuses if status.diagnosed}
        new = {(self.reviewer, fingerprint) for fingerprint in self.state.seen} - self._recorded
        if new and self.store and self.reviewer:
            self._recorded |= new
            try:
                self.store.mark_seen(self.reviewer, [fingerprint for _, fingerprint in new])
            except InputError as error:
                self.failed.emit(str(error))

    def sign(self, decision: str | None, answers: dict[str, Any]) -> None:
        state, store, listing = self.state, self._store(), self.current
        if not listing:
            return
        slide, status = (
            self._unchanged_slide(),
            self.table.statuses.get(listing.path, SlideStatus()),
        )
        checksum = call = None
        if result := state.result:
            checksum, call = result.model.checksum, result.call
        elif state.hidden and status.inputs == slide_key(slide):
            checksum, call = status.model, status.call
        fingerprint = slide.fingerprint
        seen = fingerprint in state.seen or store.has_seen(answers["reviewer"], fingerprint)
        store.sign(
            SignOff(
                listing.path,
                fingerprint,
                decision=decision,
                model_checksum=checksum,
                model_call=call,
                blind=state.hidden and not seen,
                **answers,
            )
        )
        store.add([WorklistEntry(listing.path, answers["patient"], listing.options)])
        self.reload()
        self.set_blind(self.table.hides is not None, self.reviewer)

    def export_slide(self, out: Path) -> None:
        from napari_mshan.review.exports import export_slide

        if not self.state.slide or self.state.hidden:
            raise InputError("Open a slide first, and in blind review sign it off.")
        slide = self._unchanged_slide()
        history = self.table.signoffs.history(slide.fingerprint)
        job = partial(export_slide, out, slide, self.state.result, history)
        self._in_background(lambda _: job(), lambda folder: self.said.emit(f"Wrote {folder}"))

    def export_worklist(self, path: Path) -> None:
        table = self.table
        export_worklist(
            path, [(entry, table.status(entry), table.signoff(entry)) for entry in table.rows]
        )
        self.said.emit(f"Wrote {path}")

    def export_cohort(self, path: Path) -> None:
        def done(counts: tuple[int, int]) -> None:
            left_out = f" {counts[1]} are left out: deferred, moved or changed." * bool(counts[1])
            self.said.emit(f"Wrote {counts[0]} slides to {path}.{left_out}")

        hides = self.table.hides or (lambda _: False)
        entries = [
            signoff for signoff in self._store().signoffs() if not hides(signoff.fingerprint)
        ]
        job = partial(export_cohort, path, entries, self.listings)
        self._in_background(lambda _: job(), done)

    def close(self) -> None:
        for runner in (self.background.runner, self.state.loader, *self._tasks):
            runner.cancel()
        self._poll.stop()
        self._recheck.stop()
        self.state.blind(None)

    def _store(self) -> Store:
        if not self.store:
            raise InputError("No worklist file is open.")
        return self.store

    def _unchanged_slide(self) -> Slide:
        slide = self.state.slide
        assert slide
        if has_changed(slide):
            self.state.reopen(self._load_result)
            raise InputError(
                f"The files of {slide.name} have changed, so it was opened again. Nothing was "
                "stored: look at it first."
            )
        return slide

    def _in_background(self, job: Callable[[Progress], Any], then: Callable[[Any], None]) -> None:
        """A job that no later one cancels."""
        runner = next((task for task in self._tasks if not task.busy), None)
        if runner is None:
            self._tasks.append(runner := TaskRunner(self))
            runner.failed.connect(self.failed)
        runner.start(job, then)

    def _screen(self) -> None:
        if self.store:
            waiting_first = sorted(
                self.listings, key=lambda entry: entry.path in self.table.statuses
            )
            self.background.start(self.store, waiting_first, self.state.model, self.device)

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
            state.reopen(self._load_result)
        elif state.result and status.model not in (None, state.result.model.checksum):
            state.set_result(None)
            self._load_result()

    def _take(self, statuses: dict[str, SlideStatus]) -> None:
        self.table.statuses |= statuses
        self.table.arrange(self.listings)
        self.record_seen()
        self.changed.emit()

    def _notice_others(self) -> None:
        try:
            if self._store().path.stat().st_mtime_ns != self._version:
                self.reload()
        except (InputError, OSError) as error:
            self.failed.emit(str(error))

    def _load_result(self) -> None:
        state, listing, store = self.state, self.current, self.store
        slide, display, model = state.slide, state.display, state.model
        others = list(state.results.values())
        if (
            not (slide and display and store and model and listing in self.listings)
            or state.hidden
            or state.result
        ):
            return

        def job(progress: Progress) -> tuple[SlideStatus, Result, list[LayerData]]:
            result_cache = open_result_cache(store, model, self.device, progress)
            result = result_cache.result(listing.path, slide, progress)
            status = result_cache.status(listing.path, slide, progress)
            return status, result, explain(result, display, others)

        def show(loaded: tuple[SlideStatus, Result, list[LayerData]]) -> Any:
            self._take({listing.path: loaded[0]})
            return state.show_result(*loaded[1:])

        self.state.loader.start(job, show)
