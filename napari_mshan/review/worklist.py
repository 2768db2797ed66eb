"""The day's slides: their order, their sign-offs and what can be exported from them."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.cohort import read_cohort
from napari_mshan.io.columns import OPENING
from napari_mshan.io.contents import entries, is_folder_of_parts
from napari_mshan.io.discovery import find_slides
from napari_mshan.io.formats import is_file, is_ours
from napari_mshan.io.labels import same_finding
from napari_mshan.io.slide import Slide, open_slide
from napari_mshan.io.tables import write_table
from napari_mshan.review.store import SignOff, Store, WorklistEntry, reviewer_key

TABLES = (".csv", ".tsv", ".txt", ".xlsx")


@dataclass(frozen=True)
class SlideStatus:
    """What is known of a listed slide, as its files now are."""

    fingerprint: str | None = None
    error: str | None = None
    diagnosed: bool = False
    call: str | None = None
    normal: bool = False
    """Whether the call is the normal class."""
    probability: float | None = None
    """Of anything but the normal class."""
    reasons: str = ""
    notes: str = ""
    model: str | None = None
    """Its checksum."""
    classes: list[str] = field(default_factory=list)
    positive: bool = False
    """Whether disease was found, even of an uncertain type."""
    cautions: list[str] = field(default_factory=list)
    """The model's own."""
    inputs: str = ""
    """The `slide_key` of what was diagnosed."""

    @property
    def urgency(self) -> tuple[int, float]:
        """Sorts suspicious slides first, then no call, broken, waiting and clear."""
        group = (
            2
            if self.error
            else 3
            if not self.diagnosed
            else 4
            if self.normal
            else int(not self.positive)
        )
        return group, -(self.probability or 0)

    @property
    def verdict(self) -> str:
        uncalled = "disease, type uncertain" if self.positive else "no call"
        return "cannot be read" if self.error else (self.call or uncalled) * self.diagnosed


def add_slides(store: Store, source: Path) -> list[str]:
    """List a folder of slides, one slide, or a table's. Return what was left out or is amiss."""
    if source.suffix.lower() in TABLES and source.is_file():
        table = read_cohort(source, required=("slide",))
        listed, problems = [], list(table.problems)
        for row in (row for row in table.rows if row.slide):
            try:
                path = table.slide_path(row).resolve()
            except InputError as error:
                problems.append(f"row {row.line}: {error}")
            else:
                listed.append(WorklistEntry(str(path), row.patient, table.options(row)))
        store.add(listed, complete=True)
        return [*problems, *table.notes]
    with naming_errors(source):
        if (
            is_file(source)
            or is_folder_of_parts(source)
            or any(is_file(child) and is_ours(child) for child in entries(source))
        ):
            store.add([WorklistEntry(str(source.resolve()))])
            return []
    discovery = find_slides(source, unclear="slides")
    if not discovery.labels:
        raise InputError(" ".join([f"{source}: no slides were found here.", *discovery.notes]))
    store.add([WorklistEntry(str(slide.resolve())) for slide in discovery.labels])
    return discovery.notes


def entry_for(slide: Slide, listings: Iterable[WorklistEntry]) -> WorklistEntry:
    """An open slide as it was opened, with the patient that the list gives it."""

    def plain(value: Any) -> Any:
        return str(Path(value).absolute()) if isinstance(value, os.PathLike) else value.tolist()

    path = str(slide.path.resolve())
    patient = next((entry.patient for entry in listings if entry.path == path), "")
    return WorklistEntry(path, patient, json.loads(json.dumps(dict(slide.options), default=plain)))


class SignOffs:
    """Sign-offs by slide. They follow its data: to a copy, and never to a slide imaged anew."""

    def __init__(self, entries: Iterable[SignOff]) -> None:
        self._by_slide: dict[str | None, list[SignOff]] = defaultdict(list)
        for entry in entries:
            self._by_slide[entry.fingerprint].append(entry)

    def history(self, fingerprint: str | None) -> list[SignOff]:
        return self._by_slide.get(fingerprint, [])

    def latest(self, fingerprint: str | None) -> SignOff | None:
        return next(reversed(self.history(fingerprint)), None)

    def decided_by(self, reviewer: str, fingerprint: str | None) -> bool:
        """Deferring is no answer, so it does not lift the blind."""
        decided = (
            reviewer_key(signoff.reviewer)
            for signoff in self.history(fingerprint)
            if signoff.decision
        )
        return reviewer_key(reviewer) in decided

    def agreement(self, statuses: Iterable[SlideStatus]) -> str:
        """Between the model and each reviewer's first answer, where that was given blind."""
        known = {status.fingerprint: status for status in statuses}
        firsts = {
            (entry.fingerprint, reviewer_key(entry.reviewer)): entry
            for history in self._by_slide.values()
            for entry in reversed(history)
            if entry.decision
        }
        pairs = [(e, known.get(e.fingerprint, SlideStatus())) for e in firsts.values() if e.blind]
        called = [
            same_finding(str(entry.decision), call, status.classes * (call in status.classes))
            for entry, status in pairs
            if (call := entry.model_call if entry.model_checksum else status.call)
        ]
        agreed = sum(called)
        uncalled = f" It made no call on {len(pairs) - len(called)} more." * (
            len(pairs) > len(called)
        )
        return (
            f"Blind answers agreed with the model on {agreed} of {len(called)} slides.{uncalled}"
            if pairs
            else ""
        )


def export_worklist(
    path: Path, rows: Sequence[tuple[WorklistEntry, SlideStatus, SignOff | None]]
) -> None:
    """Each row comes with its latest sign-off."""
    header = (
        "slide",
        "patient",
        "call",
        "probability",
        "reasons",
        "notes",
        "error",
        "decision",
        "reviewer",
        "time",
        "comment",
    )
    table = []
    for listing, status, last in rows:
        signed = (
            (last.decision or "deferred", last.reviewer, last.time, last.comment)
            if last
            else ("",) * 4
        )
        said = (
            "" if status.error else status.verdict,
            status.probability,
            status.reasons,
            status.notes,
            status.error,
        )
        table.append((listing.path, listing.patient or (last and last.patient), *said, *signed))
    write_table(path, header, table)


def export_cohort(
    path: Path, entries: Sequence[SignOff], listings: Sequence[WorklistEntry]
) -> tuple[int, int]:
    """Write each slide's latest decision as a cohort table.

    Returns the number written, and the number left out as deferred, moved or changed since.
    """
    listed = {listing.path: listing for listing in listings}
    latest, rows = {entry.fingerprint: entry for entry in entries}, []
    for entry in latest.values():
        listing = listed.get(entry.path, WorklistEntry(entry.path))
        options, patient = listing.options, listing.patient or entry.patient
        try:
            unchanged = (
                entry.decision
                and open_slide(entry.path, **options).fingerprint == entry.fingerprint
            )
        except InputError:
            unchanged = False
        if unchanged:
            near = Path(entry.path).is_relative_to(path.parent.resolve())
            slide = os.path.relpath(entry.path, path.parent.resolve()) if near else entry.path
            rows.append(
                (slide, patient, entry.decision, *(options.get(key, "") for key in OPENING))
            )
    if not rows:
        raise InputError("No slide has a sign-off with a class yet.")
    used = 3 + len(OPENING) * any(any(row[3:]) for row in rows)
    write_table(path, ("slide", "patient", "label", *OPENING)[:used], [row[:used] for row in rows])
    return len(rows), len(latest) - len(rows)
