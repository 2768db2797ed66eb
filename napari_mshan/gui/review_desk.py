"""The worklist's state and actions. The Worklist dock only lays them out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QObject, QTimer, Signal

from napari_mshan.errors import InputError
from napari_mshan.gui.diagnosing import explain
from napari_mshan.gui.layers import LayerData
from napari_mshan.gui.screening import Screening, make_screener
from napari_mshan.gui.session import Session
from napari_mshan.gui.tasks import Runner
from napari_mshan.gui.worklist_table import WorklistTable
from napari_mshan.progress import Progress
from napari_mshan.review.store import Listing, SignOff, Store
from napari_mshan.review.worklist import (
    Decisions,
    Finding,
    export_cohort,
    export_worklist,
    listings_in,
)

if TYPE_CHECKING:
    from napari_mshan.diagnosis.result import Result

POLL_MS, RECHECK_MS = 2000, 60_000


class ReviewDesk(QObject):
    changed = Signal()
    failed = Signal(str)
    said = Signal(str)

    def __init__(self, session: Session, parent: QObject) -> None:
        super().__init__(parent)
        self.session, self.table = session, WorklistTable()
        self.screening, self.loader = Screening(self), Runner(self)
        self.store: Store | None = None
        self.listings: list[Listing] = []
        self.model: str | None = None
        self.device, self.reviewer = "auto", ""
        self._errands: list[Runner] = []
        self._seen: set[str] = set()
        self._version = 0
        self._poll = QTimer(self, interval=POLL_MS, timeout=self._notice_others)
        self._recheck = QTimer(self, interval=RECHECK_MS, singleShot=True, timeout=self._look_again)
        self.screening.found.connect(self._take)
        self.screening.runner.busy_changed.connect(
            lambda busy: self._recheck.stop() if busy else self._recheck.start()
        )
        for runner in (self.screening.runner, self.loader):
            runner.failed.connect(self.failed)

    @property
    def busy(self) -> bool:
        return any(
            runner.busy
            for runner in (self.screening.runner, self.loader, self.session.opener, *self._errands)
        )

    @property
    def current(self) -> Listing | None:
        """The open slide, whether or not it is on the list."""
        if not (slide := self.session.slide):
            return None
        path = str(slide.path.resolve())
        options = {key: value for key, value in self.session.options.items() if value}
        return next(
            (own for own in self.listings if (own.path, own.options) == (path, options)),
            Listing(path, "", options),
        )

    def use_store(self, path: Path) -> None:
        self.store, self.listings, self.table.findings = Store(path), [], {}
        self._poll.start()
        self.reload()

    def use_model(self, model: str | None, device: str) -> None:
        self.model, self.device, self.table.findings = model, device, {}
        self.loader.cancel()
        if self.listings and self.session.result:
            self.session.set_result(None)
        self._screen()
        self._take({})
        self._load_result()

    def set_blind(self, blind: bool, reviewer: str) -> None:
        self.reviewer = reviewer
        self.table.hides = (
            (lambda own: not self.table.decisions.decided_by(self.reviewer, own)) if blind else None
        )
        hides = self.table.hides
        self.session.blind(hides and (lambda slide: hides(slide.fingerprint)))
        self._take({})
        self._load_result()

    def reload(self) -> None:
        store = self._store()
        self._version = store.path.stat().st_mtime_ns
        before, self.listings = self.listings, store.listings()
        self.table.decisions = Decisions(store.signoffs())
        if [(a.path, a.options) for a in self.listings] != [(a.path, a.options) for a in before]:
            self._screen()
        self._take({})

    def add(self, source: Path) -> None:
        store = self._store()
        self._errand(lambda _: store.add(listings_in(source)), lambda _: self.reload())

    def remove(self, listings: list[Listing]) -> None:
        self._store().remove(own.path for own in listings)
        self.reload()

    def open(self, listing: Listing) -> None:
        self.session.open(listing.path, self._load_result, **listing.options)

    def note_result(self) -> None:
        if result := self.session.result:
            self._seen.add(result.slide.fingerprint)

    def sign(self, decision: str | None, answers: dict[str, Any]) -> None:
        slide = self.session.slide
        listing = self.current
        result = self.session.result
        store = self._store()
        if not (slide and listing):
            return
        finding = self.table.findings.get(listing.path, Finding())
        known = finding if finding.fingerprint == slide.fingerprint else Finding()
        checksum, call = (
            (result.model.checksum, result.call) if result else (known.model, known.call)
        )
        blind = self.session.hidden and slide.fingerprint not in self._seen
        store.sign(
            SignOff(
                listing.path,
                slide.fingerprint,
                decision=decision,
                model_checksum=checksum,
                model_call=call,
                blind=blind,
                **answers,
            )
        )
        store.add([Listing(listing.path, answers["patient"], listing.options)])
        self.reload()
        self.set_blind(self.table.hides is not None, self.reviewer)

    def export_slide(self, out: Path) -> None:
        from napari_mshan.review.exports import export_slide

        if not (slide := self.session.slide) or self.session.hidden:
            raise InputError("Open a slide first, and in blind review sign it off.")
        job = partial(
            export_slide,
            out,
            slide,
            self.session.result,
            self.table.decisions.history(slide.fingerprint),
        )
        self._errand(lambda _: job(), lambda folder: self.said.emit(f"Wrote {folder}"))

    def export_worklist(self, path: Path) -> None:
        export_worklist(
            path, [(own, self.table.finding(own)) for own in self.table.rows], self.table.decisions
        )
        self.said.emit(f"Wrote {path}")

    def export_cohort(self, path: Path) -> None:
        def done(counts: tuple[int, int]) -> None:
            left_out = f" {counts[1]} are left out: deferred, moved or changed." * bool(counts[1])
            self.said.emit(f"Wrote {counts[0]} slides to {path}.{left_out}")

        job = partial(export_cohort, path, self._store().signoffs(), self.listings)
        self._errand(lambda _: job(), done)

    def close(self) -> None:
        for runner in (self.screening.runner, self.loader, *self._errands):
            runner.cancel()
        self._poll.stop()
        self._recheck.stop()
        self.session.blind(None)

    def _store(self) -> Store:
        if not self.store:
            raise InputError("No worklist file is open.")
        return self.store

    def _errand(self, job: Callable[[Progress], Any], then: Callable[[Any], None]) -> None:
        """A job that no later one cancels."""
        runner = next((own for own in self._errands if not own.busy), None)
        if runner is None:
            self._errands.append(runner := Runner(self))
            runner.failed.connect(self.failed)
        runner.start(job, then)

    def _screen(self) -> None:
        if self.store:
            waiting_first = sorted(self.listings, key=lambda own: own.path in self.table.findings)
            self.screening.start(self.store, waiting_first, self.model, self.device)

    def _look_again(self) -> None:
        """A slide's files may have changed since its row was filled in."""
        if self.listings:
            self._screen()

    def _take(self, findings: dict[str, Finding]) -> None:
        self.table.findings |= findings
        self.table.arrange(self.listings)
        self.changed.emit()

    def _notice_others(self) -> None:
        try:
            if self._store().path.stat().st_mtime_ns != self._version:
                self.reload()
        except (InputError, OSError) as error:
            self.failed.emit(str(error))

    def _load_result(self) -> None:
        session, listing, store, model = self.session, self.current, self.store, self.model
        slide, display = session.slide, session.display
        if (
            not (slide and display and store and model and listing in self.listings)
            or session.hidden
            or session.result
        ):
            return

        def job(progress: Progress) -> tuple[Finding, Result, list[LayerData]]:
            screener = make_screener(store, model, self.device, progress)
            result = screener.result(listing.path, slide, progress)
            return screener.finding(listing.path, slide, progress), result, explain(result, display)

        def show(found: tuple[Finding, Result, list[LayerData]]) -> Any:
            self._take({listing.path: found[0]})
            return session.showing(*found[1:])

        self.loader.start(job, show)
