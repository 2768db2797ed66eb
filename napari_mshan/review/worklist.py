"""The day's slides: their order, their sign-offs and what can be exported from them."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.cohort import read_cohort
from napari_mshan.io.contents import entries, is_folder_of_parts
from napari_mshan.io.discovery import find_slides
from napari_mshan.io.formats import is_file, is_ours
from napari_mshan.io.labels import class_key, same_finding
from napari_mshan.io.slide import Slide
from napari_mshan.review.store import SignOff, Store, WorklistEntry, reviewer_key

USUAL_CLASSES = ("normal", "tumour")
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
    model_name: str = ""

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
        return "unreadable" if self.error else (self.call or uncalled) * self.diagnosed


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLES and path.is_file()


def add_slides(store: Store, source: Path) -> list[str]:
    """List a folder of slides, one slide, or a table's. Return what was left out or is amiss."""
    if is_table(source):
        table = read_cohort(source, required=("slide",))
        listed, problems = [], list(table.problems)
        for row in (row for row in table.rows if row.slide):
            try:
                path = table.slide_path(row).resolve()
            except InputError as error:
                problems.append(f"row {row.line}: {error}")
            else:
                listed.append(
                    WorklistEntry(str(path), row.patient, table.options(row), row.accession)
                )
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
    """An open slide as it was opened, with the patient and the case that the list gives it."""

    def plain(value: Any) -> Any:
        return str(Path(value).absolute()) if isinstance(value, os.PathLike) else value.tolist()

    path = str(slide.path.resolve())
    listed = next((entry for entry in listings if entry.path == path), WorklistEntry(path))
    return replace(listed, options=json.loads(json.dumps(dict(slide.options), default=plain)))


def distinguishing_folders(paths: Iterable[str]) -> dict[str, str]:
    """For slides that share a name, the folders in which their paths differ."""
    namesakes = defaultdict(list)
    for path in paths:
        namesakes[Path(path).name.casefold()].append(path)
    folders = {}
    for group in (group for group in namesakes.values() if len(group) > 1):
        parts = [Path(path).parent.parts for path in group]
        start = _shared(parts)
        shared = _shared([own[start:][::-1] for own in parts])
        for path, own in zip(group, parts, strict=True):
            folders[path] = "/".join(own[start : len(own) - shared] or own[-1:])
    return folders


def _shared(paths: Sequence[tuple[str, ...]]) -> int:
    """How many parts they all begin with."""
    return len(list(takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))))


def known_classes(of_model: Sequence[str], added: Iterable[str]) -> list[str]:
    """The findings that can be signed, with the normal one first."""
    classes = list(of_model or USUAL_CLASSES)
    return classes + [name for name in added if class_key(name) not in map(class_key, classes)]


class SignOffs:
    """Sign-offs by slide. They follow its data: to a copy, and never to a slide imaged anew.

    A slide that could not be read has no fingerprint, and goes by its path.
    """

    def __init__(self, entries: Iterable[SignOff]) -> None:
        self._by_slide: dict[str | None, list[SignOff]] = defaultdict(list)
        self.last_at: dict[str, str] = {}
        """By path, the slide that was last signed there."""
        for entry in entries:
            self.last_at[entry.path] = entry.fingerprint or entry.path
            self._by_slide[entry.fingerprint or entry.path].append(entry)

    def history(self, fingerprint: str | None) -> list[SignOff]:
        return self._by_slide.get(fingerprint, [])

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
