"""The day's slides: their order, their sign-offs and what can be exported from them."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from napari_mshan.errors import InputError
from napari_mshan.io.cohort import OPENING, read_cohort
from napari_mshan.io.discovery import find_slides
from napari_mshan.io.labels import meaning
from napari_mshan.io.slide import open_slide
from napari_mshan.io.tables import write_table
from napari_mshan.review.store import Listing, SignOff

TABLES = (".csv", ".tsv", ".txt", ".xlsx")


@dataclass(frozen=True)
class Finding:
    """What is known of a listed slide, as its files now are."""

    fingerprint: str | None = None
    error: str | None = None
    diagnosed: bool = False
    call: str | None = None
    normal: bool = False
    """Whether the call is the normal class."""
    chance: float | None = None
    """Of anything but the normal class."""
    reasons: str = ""
    notes: str = ""
    model: str | None = None
    """Its checksum."""
    classes: list[str] = field(default_factory=list)

    @property
    def urgency(self) -> tuple[int, float]:
        """Sorts suspicious slides first, then no call, broken, waiting and clear."""
        group = (
            2
            if self.error
            else 3
            if not self.diagnosed
            else 1
            if not self.call
            else 4 * self.normal
        )
        return group, -(self.chance or 0)

    @property
    def verdict(self) -> str:
        return (
            "cannot be read" if self.error else (self.call or "no call") if self.diagnosed else ""
        )


def listings_in(source: Path) -> list[Listing]:
    """From a folder of slides, one slide, or a table with a `slide` column."""
    if source.suffix.lower() in TABLES and source.is_file():
        table = read_cohort(source, required=("slide",))
        return [
            Listing(str(table.locate(row.slide).resolve()), row.patient, table.options(row))
            for row in table.rows
            if row.slide
        ]
    if not (slides := find_slides(source, or_itself=True)):
        raise InputError(f"{source}: no slides were found here")
    return [Listing(str(slide.resolve())) for slide in slides]


class Decisions:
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
        return any(e.decision and _same(e.reviewer, reviewer) for e in self.history(fingerprint))

    def agreement(self, findings: Iterable[Finding]) -> str:
        """Between the model and each reviewer's first answer, where that was given blind."""
        calls = {finding.fingerprint: finding.call for finding in findings}
        firsts = {
            (entry.fingerprint, entry.reviewer.strip().casefold()): entry
            for history in self._by_slide.values()
            for entry in reversed(history)
            if entry.decision
        }
        pairs = [
            (str(e.decision), e.model_call or calls.get(e.fingerprint))
            for e in firsts.values()
            if e.blind
        ]
        called = [(decision, call) for decision, call in pairs if call]
        agreed = sum(
            _same(decision, call) or (meaning(decision) or 0) == meaning(call)
            for decision, call in called
        )
        uncalled = f" It made no call on {len(pairs) - len(called)} more." * (
            len(pairs) > len(called)
        )
        return (
            f"Blind answers agreed with the model on {agreed} of {len(called)} slides.{uncalled}"
            if pairs
            else ""
        )


def export_worklist(
    path: Path, rows: Sequence[tuple[Listing, Finding]], decisions: Decisions
) -> None:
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
    for listing, finding in rows:
        last = decisions.latest(finding.fingerprint)
        signed = (
            (last.decision or "deferred", last.reviewer, last.time, last.comment)
            if last
            else ("",) * 4
        )
        said = (
            "" if finding.error else finding.verdict,
            finding.chance,
            finding.reasons,
            finding.notes,
            finding.error,
        )
        table.append((listing.path, (last and last.patient) or listing.patient, *said, *signed))
    write_table(path, header, table)


def export_cohort(
    path: Path, entries: Sequence[SignOff], listings: Sequence[Listing]
) -> tuple[int, int]:
    """Write each slide's latest decision as a cohort table.

    Returns the number written, and the number left out as deferred, moved or changed since.
    """
    options = {listing.path: listing.options for listing in listings}
    latest, rows = {entry.fingerprint: entry for entry in entries}, []
    for entry in latest.values():
        own = options.get(entry.path, {})
        try:
            unchanged = (
                entry.decision and open_slide(entry.path, **own).fingerprint == entry.fingerprint
            )
        except InputError:
            unchanged = False
        if unchanged:
            near = Path(entry.path).is_relative_to(path.parent.resolve())
            slide = os.path.relpath(entry.path, path.parent.resolve()) if near else entry.path
            rows.append(
                (slide, entry.patient, entry.decision, *(own.get(key, "") for key in OPENING))
            )
    if not rows:
        raise InputError("No slide has a sign-off with a class yet.")
    used = 3 + len(OPENING) * any(any(row[3:]) for row in rows)
    write_table(path, ("slide", "patient", "label", *OPENING)[:used], [row[:used] for row in rows])
    return len(rows), len(latest) - len(rows)


def _same(one: str, other: str) -> bool:
    return one.strip().casefold() == other.strip().casefold()
