"""Signing the slide on screen, and everything that is exported from sign-offs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from napari_mshan.errors import InputError
from napari_mshan.gui.background_diagnosis import open_result_cache
from napari_mshan.gui.worklist_controller import WorklistController
from napari_mshan.io.inputs import has_changed, slide_key
from napari_mshan.io.labels import class_of, is_placeholder
from napari_mshan.io.slide import Slide, open_slide
from napari_mshan.io.writing import write_whole
from napari_mshan.progress import Progress
from napari_mshan.review import tables
from napari_mshan.review.draft import Draft
from napari_mshan.review.store import SignOff, WorklistEntry, reviewer_key
from napari_mshan.review.worklist import SlideStatus, known_classes
from napari_mshan.viewer.signoff_form import SignOffForm

if TYPE_CHECKING:
    from napari_mshan.review.report import SlideReview


class SignOffController:
    def __init__(self, worklist: WorklistController) -> None:
        self.worklist, self.state, self.table = worklist, worklist.state, worklist.table
        self.form = SignOffForm(self.state)
        self._of_models: dict[str | None, list[str]] = {}
        worklist.changed.connect(self._follow)
        self._follow()

    @property
    def listing(self) -> WorklistEntry | None:
        """The slide that would be signed."""
        return self.worklist.current or self.worklist.unreadable

    @property
    def history(self) -> list[SignOff]:
        return self.table.history(self.form.owner[1])

    @property
    def classes(self) -> list[str]:
        """The model's, once it has answered for any slide, and those that reviewers have added."""
        state, statuses = self.state, self.table.statuses.values()
        own = state.result.model.classes if state.result else None
        if own := own or next((status.classes for status in statuses if status.classes), None):
            self._of_models[state.model] = own
        return known_classes(self._of_models.get(state.model, ()), self.worklist.added_classes)

    def add_class(self, name: str) -> None:
        """And choose it."""
        name = " ".join(name.split())
        if is_placeholder(name):
            raise InputError(f"{name!r} names no finding. Defer the slide instead.")
        self.worklist.required_store().add_class(name)
        self.worklist.reload()
        self.form.edit(decision=class_of(name, self.classes))

    def sign(self, confirm: Callable[[SignOff], bool]) -> bool:
        """Whether the entry now stands. `confirm` is asked before a signed finding is replaced."""
        listing, owner, reviewer = self.listing, self.form.owner, self.table.reviewer
        if not listing:
            return False
        draft, last = self._checked_draft(), next(reversed(self.history), None)
        if last and (draft, owner[0]) == (Draft.of(last), reviewer_key(last.reviewer)):
            return True
        if last and last.decision and not (confirm(last) and self.form.owner == owner):
            return False
        store, entry = (
            self.worklist.required_store(),
            SignOff(listing.path, "", reviewer, **vars(draft)),
        )
        if self.state.slide:
            entry = self._with_provenance(entry, self._unchanged_slide())
        store.sign(entry)
        self.form.mark_signed()
        store.add([WorklistEntry(listing.path, draft.patient, listing.options, draft.accession)])
        self.worklist.reload()
        self.worklist.set_blind(self.worklist.blind, reviewer)
        return True

    def write_report(self, path: Path) -> None:
        """Of the whole case. The slide on screen appears as it is there."""
        from napari_mshan.review.report import SlideReview, pdf_report

        if not (listing := self.listing):
            raise InputError("Open a slide first.")
        draft, slide = self.form.draft, self.state.slide and self._unchanged_slide()
        error = "" if slide else self.table.status(listing).error or ""
        shown = SlideReview(
            self.table.name(listing), slide, self.state.result, self.history, draft, error
        )
        case = replace(listing, patient=draft.patient, accession=draft.accession).case
        members = [e for e in self.worklist.listings if e.case == case or e.path == listing.path]

        def job(progress: Progress) -> None:
            reviews = [
                shown if entry.path == listing.path else self._review_of(entry, progress)
                for entry in members
            ]
            write_whole(path, pdf_report(reviews if shown in reviews else [shown, *reviews]))

        self.worklist.in_background(job, lambda _: self.worklist.said.emit(f"Wrote {path}"))

    def export_slide(self, out: Path) -> None:
        from napari_mshan.review.exports import export_slide

        if not self.state.slide or self.state.hidden:
            raise InputError("Open a slide first, and in blind review sign it off.")
        slide, said = self._unchanged_slide(), self.worklist.said
        job = partial(export_slide, out, slide, self.state.result, self.history, self.form.draft)
        self.worklist.in_background(lambda _: job(), lambda folder: said.emit(f"Wrote {folder}"))

    def export_worklist(self, path: Path) -> None:
        table = self.table
        tables.export_worklist(
            path, [(entry, table.status(entry), table.signoff(entry)) for entry in table.ordered]
        )
        self.worklist.said.emit(f"Wrote {path}")

    def export_cohort(self, path: Path) -> None:
        def done(counts: tuple[int, int]) -> None:
            left_out = f" {counts[1]} are left out: deferred, mistyped, moved or changed."
            worklist.said.emit(f"Wrote {counts[0]} slides to {path}.{left_out * bool(counts[1])}")

        worklist, hides = self.worklist, self.table.hides or (lambda _: False)
        entries = [e for e in worklist.required_store().signoffs() if not hides(e.fingerprint)]
        job = partial(tables.export_cohort, path, entries, worklist.listings, self.classes)
        worklist.in_background(lambda _: job(), done)

    def _follow(self) -> None:
        listing, slide = self.listing or WorklistEntry(""), self.state.slide
        key = slide.fingerprint if slide else listing.path
        last = next(reversed(self.table.history(key)), None)
        self.form.switch(self.table.reviewer, key, listing, last, blind=self.worklist.blind)

    def _checked_draft(self) -> Draft:
        draft, lesions, classes = self.form.draft, self.state.hotspots.lesions, self.classes
        texts = {key: getattr(draft, key).strip() for key in ("patient", "accession", "comment")}
        draft = replace(draft, **texts)
        if draft.decision is not None and not self.state.slide:
            raise InputError("A slide that cannot be read can only be deferred.")
        if draft.decision is not None and not class_of(draft.decision, classes):
            raise InputError("Choose your finding, or Defer.")
        earlier = Draft.of(next(reversed(self.history), None))
        if lesions and (draft.verdicts, draft.threshold) != (earlier.verdicts, earlier.threshold):
            draft = replace(draft, verdicts=lesions.shown_verdicts)
        if class_of(draft.decision or "", classes) == classes[0]:
            if lesions and any(lesions.accepted):
                raise InputError(f"A hotspot is accepted, so the finding cannot be {classes[0]}.")
            draft = replace(draft, verdicts=[v for v in draft.verdicts if not v["accepted"]])
        return draft

    def _with_provenance(self, entry: SignOff, slide: Slide) -> SignOff:
        state, status = self.state, self.table.statuses.get(entry.path, SlideStatus())
        checksum = call = None
        if result := state.result:
            checksum, call = result.model.checksum, result.call
        elif status.inputs == slide_key(slide):
            checksum, call = status.model, status.call
        fingerprint, store = slide.fingerprint, self.worklist.required_store()
        seen = fingerprint in state.seen or store.has_seen(entry.reviewer, fingerprint)
        return replace(
            entry,
            fingerprint=fingerprint,
            model_checksum=checksum,
            model_call=call,
            blind=state.hidden and not seen,
        )

    def _review_of(self, listing: WorklistEntry, progress: Progress) -> SlideReview:
        """Another slide of the case, as it was signed."""
        from napari_mshan.review.report import SlideReview

        state, hides, slide, result, error = self.state, self.table.hides, None, None, ""
        try:
            slide = open_slide(listing.path, **listing.options)
            if state.model and not (hides and hides(slide.fingerprint)):
                store = self.worklist.required_store()
                cache = open_result_cache(store, state.model, state.device, progress)
                result = cache.result(listing.path, slide, progress)
        except InputError as fault:
            error = str(fault)
        history = self.table.history(slide.fingerprint if slide else listing.path)
        draft = Draft.of(next(reversed(history), None))
        draft = replace(draft, patient=listing.patient, accession=listing.accession)
        return SlideReview(self.table.name(listing), slide, result, history, draft, error)

    def _unchanged_slide(self) -> Slide:
        slide = self.state.slide
        assert slide
        if has_changed(slide):
            self.state.reopen(self.worklist.load_result)
            raise InputError(
                f"The files of {slide.name} have changed, so it was opened again. Nothing was "
                "stored: look at it first."
            )
        return slide
