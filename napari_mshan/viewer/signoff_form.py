"""The entries for the slide on screen, and those that wait for other slides and reviewers."""

from dataclasses import replace
from typing import Any

from psygnal import Signal

from napari_mshan.review.draft import Draft
from napari_mshan.review.store import SignOff, WorklistEntry, reviewer_key
from napari_mshan.viewer.drawing import Drawing
from napari_mshan.viewer.state import ViewerState


class SignOffForm:
    """What a reviewer types or draws for a slide waits for them, and is shown to nobody else."""

    changed = Signal()

    def __init__(self, state: ViewerState) -> None:
        self.hotspots, self.drawing = state.hotspots, Drawing(state)
        self.draft = self._initial = Draft()
        self.owner, self._signed = ("", ""), False
        """The reviewer and the slide."""
        self._waiting: dict[tuple[str, str], dict[str, Any]] = {}
        """By owner, the entries that differ from those that the form began with."""
        self.hotspots.edited.connect(self._read_canvas)
        self.drawing.edited.connect(self._read_canvas)

    def edit(self, **entries: Any) -> None:
        self.draft = replace(self.draft, **entries)
        self.changed.emit()

    def switch(
        self,
        reviewer: str,
        slide: str,
        listing: WorklistEntry,
        last: SignOff | None,
        *,
        blind: bool,
    ) -> None:
        """Take up a slide, from the reviewer's draft or else from the last sign-off."""
        before, self.owner, edits = self.owner, (reviewer_key(reviewer), slide), self._edits()
        # Outside blind review, correcting one's name keeps what was not yet signed.
        if before == self.owner or (
            before[1] == slide and not (before[0] and (blind or self._signed))
        ):
            edits = self._waiting.pop(self.owner, {}) | edits
        else:
            self._waiting[before], self._signed = edits, False
            edits = self._waiting.pop(self.owner, {})
        signed = Draft.of(last)
        initial = replace(
            signed,
            patient=listing.patient or signed.patient,
            accession=listing.accession or signed.accession,
            decision=signed.decision or "",
        )
        self._initial, self.draft = initial, replace(initial, **edits)
        self.hotspots.restore(self.draft.threshold, self.draft.verdicts)
        self.drawing.show(self.draft.regions)
        self.changed.emit()

    def mark_signed(self) -> None:
        self._initial, self._signed = self.draft, True

    def _edits(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self.draft).items() if v != getattr(self._initial, k)}

    def _read_canvas(self) -> None:
        hotspots = self.hotspots
        self.edit(
            regions=self.drawing.regions, verdicts=hotspots.verdicts, threshold=hotspots.threshold
        )
