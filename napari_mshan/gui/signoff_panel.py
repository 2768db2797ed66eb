"""The reviewer's own answer for the current slide."""

import getpass
from collections.abc import Sequence
from typing import Any

from qtpy.QtWidgets import QComboBox, QLineEdit

from napari_mshan.gui.widgets import Panel, Text, button, row
from napari_mshan.review.store import SignOff, reviewer_key
from napari_mshan.viewer import layers
from napari_mshan.viewer.state import ViewerState

USUAL_CLASSES = ("normal", "tumour")


class SignOffPanel(Panel):
    """What a reviewer types or draws for a slide waits for them, and is shown to nobody else."""

    def __init__(self, state: ViewerState) -> None:
        super().__init__()
        self.state = state
        self.title, self.history = Text(style="font-weight: bold;"), Text()
        self.reviewer, self.patient = QLineEdit(getpass.getuser()), QLineEdit()
        self.comment = QLineEdit(placeholderText="comment")
        self.decision = QComboBox(editable=True)
        self.decision.lineEdit().setPlaceholderText("your finding")
        self.draw = button("Draw regions", self._draw)
        self.sign, self.defer = button("Sign off"), button("Defer")
        self.classes: list[str] = []
        self._drafts: dict[tuple[str, str], dict[str, Any]] = {}
        """By reviewer and slide, the entries that differ from those that the form began with."""
        self._owner, self._signed = ("", ""), False
        self._regions: list[dict[str, Any]] = []
        self._initial = self._entries()
        self.lay_out(
            self.title,
            row("Patient", self.patient, self.decision),
            self.comment,
            row(self.draw, self.defer, self.sign),
            self.history,
        )

    @property
    def name(self) -> str:
        """The reviewer, or '' while the name is being typed: its start may be another's."""
        return "" if self.reviewer.isModified() else self.reviewer.text().strip()

    def switch(self, patient: str, last: SignOff | None, *, blind: bool) -> None:
        """Take up the current slide and reviewer, from their draft or else the last sign-off."""
        slide, before = self.state.slide, self._owner
        self._owner = (reviewer_key(self.name), slide.fingerprint if slide else "")
        edits = {
            key: value for key, value in self._entries().items() if value != self._initial[key]
        }
        # Outside blind review, correcting one's name keeps what was not yet signed.
        if before[1] == self._owner[1] and not (before[0] and (blind or self._signed)):
            edits = self._drafts.pop(self._owner, {}) | edits
        else:
            self._drafts[before], self._signed = edits, self._signed and before == self._owner
            edits = self._drafts.pop(self._owner, {})
        self._initial = {
            "patient": patient or (last.patient if last else ""),
            "decision": "",
            "comment": "",
            "regions": last.regions if last else [],
        }
        self._show(self._initial | edits)
        self.title.say(f"Your sign-off for {slide.name}" if slide else "No slide is open to sign")
        self.setEnabled(slide is not None)

    def show_patient(self, patient: str) -> None:
        """The worklist's patient, which takes the place of an earlier one."""
        current = self.state.slide and self.state.slide.fingerprint == self._owner[1]
        if current and patient and patient != self._initial["patient"]:
            self._initial["patient"] = patient
            self.patient.setText(patient)

    def mark_signed(self) -> None:
        self._signed = True

    def offer_classes(self, classes: Sequence[str]) -> None:
        typed, self.classes = self.decision.currentText(), list(classes)
        self.decision.clear()
        self.decision.addItems(list(dict.fromkeys(classes or USUAL_CLASSES)))
        self.decision.setCurrentIndex(-1)
        self.decision.setEditText(typed)

    def show_history(self, entries: Sequence[SignOff]) -> None:
        self.history.say(*map(str, reversed(entries)))

    def answers(self) -> dict[str, Any]:
        """The regions are those on the canvas."""
        self._regions = []
        self._note_regions()
        texts = {
            name: getattr(self, name).text().strip() for name in ("reviewer", "patient", "comment")
        }
        return texts | {"regions": self._regions}

    def _entries(self) -> dict[str, Any]:
        return {
            "patient": self.patient.text(),
            "decision": self.decision.currentText(),
            "comment": self.comment.text(),
            "regions": self._regions,
        }

    def _show(self, entries: dict[str, Any]) -> None:
        layer_manager, display = self.state.layer_manager, self.state.display
        self.patient.setText(entries["patient"])
        self.decision.setEditText(entries["decision"])
        self.comment.setText(entries["comment"])
        if entries["regions"] != self._regions:
            layer_manager.remove(layer_manager.layers(layers.REGIONS))
        self._regions = entries["regions"]
        if self._regions and display and not layer_manager.layers(layers.REGIONS):
            layer = layer_manager.add(layers.drawing_layer(display, layers.REGIONS))
            layer.add(
                [region["points"] for region in self._regions],
                shape_type=[region["kind"] for region in self._regions],
            )
            layer.events.data.connect(self._note_regions)

    def _draw(self) -> None:
        if self.state.display:
            self.state.layer_manager.draw_on(
                self.state.display, layers.REGIONS
            ).events.data.connect(self._note_regions)

    def _note_regions(self) -> None:
        for layer in self.state.layer_manager.layers(layers.REGIONS):
            shapes = zip(layer.shape_type, layer.data, strict=True)
            self._regions = [{"kind": kind, "points": points.tolist()} for kind, points in shapes]
