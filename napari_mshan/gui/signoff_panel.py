"""The reviewer's own answer for the current slide."""

import getpass
from collections.abc import Sequence
from typing import Any

from qtpy.QtWidgets import QComboBox, QLineEdit

from napari_mshan.gui import layers
from napari_mshan.gui.session import Session
from napari_mshan.gui.widgets import Panel, Text, button, row
from napari_mshan.review.store import SignOff

USUAL_CLASSES = ("normal", "tumour")


class SignOffPanel(Panel):
    """What is typed or drawn for a slide waits for it while others are looked at."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.title, self.history = Text(style="font-weight: bold;"), Text()
        self.reviewer, self.patient = QLineEdit(getpass.getuser()), QLineEdit()
        self.comment = QLineEdit(placeholderText="comment")
        self.decision = QComboBox(editable=True)
        self.decision.lineEdit().setPlaceholderText("your finding")
        self.draw = button("Draw regions", self._draw)
        self.sign, self.defer = button("Sign off"), button("Defer")
        self._drafts: dict[str, tuple[str, str, str, list[dict[str, Any]]]] = {}
        self.classes: list[str] = []
        self._slide: str | None = None
        self._regions: list[dict[str, Any]] = []
        self.lay_out(
            self.title,
            row("Patient", self.patient, self.decision),
            self.comment,
            row(self.draw, self.defer, self.sign),
            self.history,
        )

    def switch(self, patient: str, last: SignOff | None) -> None:
        """Take up the current slide, from its draft or else from its last sign-off."""
        if self._slide:
            self._drafts[self._slide] = (
                self.patient.text(),
                self.decision.currentText(),
                self.comment.text(),
                self._regions,
            )
        slide = self.session.slide
        self._slide = slide.fingerprint if slide else None
        fresh = ((last and last.patient) or patient, "", "", last.regions if last else [])
        patient, decision, comment, self._regions = self._drafts.pop(self._slide or "", fresh)
        self.patient.setText(patient)
        self.decision.setEditText(decision)
        self.comment.setText(comment)
        self.title.say(f"Your sign-off for {slide.name}" if slide else "Click a slide to review it")
        self.setEnabled(slide is not None)
        if self._regions and self.session.display and not self.session.stage.layers(layers.REGIONS):
            layer = self.session.stage.add(
                layers.drawing_layer(self.session.display, layers.REGIONS)
            )
            layer.add(
                [own["points"] for own in self._regions],
                shape_type=[own["kind"] for own in self._regions],
            )
            layer.events.data.connect(self._note_regions)

    def offer_classes(self, classes: Sequence[str]) -> None:
        typed, self.classes = self.decision.currentText(), list(classes)
        self.decision.clear()
        self.decision.addItems(list(dict.fromkeys(classes or USUAL_CLASSES)))
        self.decision.setCurrentIndex(-1)
        self.decision.setEditText(typed)

    def show_history(self, entries: Sequence[SignOff]) -> None:
        self.history.say(*map(str, reversed(entries)))

    def answers(self) -> dict[str, Any]:
        self._note_regions()
        texts = {
            name: getattr(self, name).text().strip() for name in ("reviewer", "patient", "comment")
        }
        return texts | {"regions": self._regions}

    def _draw(self) -> None:
        if self.session.display:
            self.session.stage.draw_on(self.session.display, layers.REGIONS).events.data.connect(
                self._note_regions
            )

    def _note_regions(self) -> None:
        for layer in self.session.stage.layers(layers.REGIONS):
            shapes = zip(layer.shape_type, layer.data, strict=True)
            self._regions = [{"kind": kind, "points": points.tolist()} for kind, points in shapes]
