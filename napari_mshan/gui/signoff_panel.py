"""The reviewer's own answer for the current slide."""

import html
import re
from functools import partial
from pathlib import Path

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtWidgets import (
    QFileDialog,
    QGridLayout,
    QInputDialog,
    QLabel,
    QMessageBox,
    QPushButton,
    QSizePolicy,
    QTextEdit,
    QWidget,
)

from napari_mshan.gui.signoff_controller import SignOffController
from napari_mshan.gui.widgets import WARNING, Panel, Text, button, line_edit, row
from napari_mshan.io.labels import class_of, split_classes
from napari_mshan.review.store import SignOff

ACROSS, KEYED = 4, 9


class SingleClickButton(QPushButton):
    """A double click counts once: the second click would fall on the next slide."""

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        event.accept()


class SignOffPanel(Panel):
    def __init__(self, controller: SignOffController) -> None:
        super().__init__()
        self.controller, self.form = controller, controller.form
        self.message, self.history = Text(style=WARNING), Text()
        self.patient, self.accession, self.reviewer = (line_edit() for _ in range(3))
        self.reviewer.setText(controller.table.reviewer)
        self.comment = QTextEdit(
            placeholderText="Comment", tabChangesFocus=True, acceptRichText=False
        )
        self.comment.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.comment.setFixedHeight(2 * self.fontMetrics().height() + 20)
        self.findings: dict[str | None, QPushButton] = {}
        """By class; None defers."""
        self._choices = QGridLayout(choices := QWidget())
        self._choices.setSpacing(4)
        self._choices.setContentsMargins(0, 0, 0, 0)
        self.sign_next, self.sign = SingleClickButton("Sign and next"), SingleClickButton("Sign")
        self.sign_next.setStyleSheet("font-weight: bold;")
        self.sign_next.clicked.connect(lambda: self.sign_off(advance=True))
        self.sign.clicked.connect(lambda: self.sign_off(advance=False))
        self.report = button("Report", partial(self.message.attempt, self._report), "Of the case")
        actions = row(self.sign_next, self.sign, self.report)
        actions.layout().setStretch(0, 2)
        # What comes and goes is on top, so that the controls stay where they are.
        self.lay_out(self.message, self.history, self._names(), choices, self.comment, actions)

        self.patient.textChanged.connect(lambda text: self.form.edit(patient=text))
        self.accession.textChanged.connect(lambda text: self.form.edit(accession=text))
        self.comment.textChanged.connect(lambda: self.form.edit(comment=self.comment.toPlainText()))
        self.reviewer.textChanged.connect(self._on_reviewer)
        self.reviewer.editingFinished.connect(self._accept_name)
        for edit in (self.patient, self.accession, self.reviewer):
            edit.returnPressed.connect(self.setFocus)
        self._owner = self.form.owner
        self.refresh()

    def choose(self, number: int) -> None:
        """By its key: 0 defers."""
        if number < len(self.findings):
            list(self.findings.values())[number - 1].click()

    def sign_off(self, *, advance: bool) -> None:
        def sign() -> None:
            if self.controller.sign(self._confirm) and advance:
                self.controller.worklist.open_next_waiting()

        self.setFocus()
        self._accept_name()
        self.message.attempt(sign)

    def refresh(self) -> None:
        controller, draft = self.controller, self.form.draft
        if self._owner != self.form.owner:
            self._owner = self.form.owner
            self.message.say()
        for edit, text in ((self.patient, draft.patient), (self.accession, draft.accession)):
            if edit.text() != text:
                with QSignalBlocker(edit):
                    edit.setText(text)
        if self.comment.toPlainText() != draft.comment:
            with QSignalBlocker(self.comment):
                self.comment.setPlainText(draft.comment)
        if list(self.findings) != [*(classes := controller.classes), None]:
            self._offer(classes)
        listed, chosen = controller.listing is not None, draft.decision
        for name, choice in self.findings.items():
            choice.setEnabled(listed and (name is None or controller.state.slide is not None))
            choice.setChecked(name == (chosen and (class_of(chosen, classes) or chosen)))
        for control in (self.patient, self.accession, self.comment, self.other):
            control.setEnabled(listed)
        for action in (self.sign_next, self.sign, self.report):
            action.setEnabled(listed)
        self._show_history(controller.history)

    def _show_history(self, entries: list[SignOff]) -> None:
        last, earlier = entries[-1] if entries else None, len(entries[:-1])
        self.history.say(
            f"On record: {last.decision or 'deferred'}, by {last.reviewer}, {last.when}"
            if last
            else "",
            f"It follows {earlier} earlier entr{'ies' if earlier > 1 else 'y'}." * bool(earlier),
        )
        self.history.setToolTip("".join(f"<p>{html.escape(str(e))}</p>" for e in reversed(entries)))

    def _names(self) -> QWidget:
        grid = QGridLayout(holder := QWidget())
        grid.setVerticalSpacing(0)
        grid.setContentsMargins(0, 0, 0, 0)
        edits = {"Patient": self.patient, "Accession": self.accession, "Reviewer": self.reviewer}
        for place, (name, edit) in enumerate(edits.items()):
            grid.addWidget(QLabel(name), 0, place)
            grid.addWidget(edit, 1, place)
        return holder

    def _offer(self, classes: list[str]) -> None:
        while item := self._choices.takeAt(0):
            item.widget().hide()
            item.widget().deleteLater()
        labels = {
            name: f"{number}  " * (number <= KEYED) + name.replace("&", "&&")
            for number, name in enumerate(classes, 1)
        }
        self.findings = {
            name: button(label, partial(self._choose, name))
            for name, label in [*labels.items(), (None, "0  Defer")]
        }
        for choice in self.findings.values():
            choice.setCheckable(True)
        self.other = button("Other…", partial(self.message.attempt, self._add), "Add a class")
        across = ACROSS if max(map(len, classes)) <= 9 else 2
        for place, choice in enumerate([*self.findings.values(), self.other]):
            choice.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            self._choices.addWidget(choice, *divmod(place, across))

    def _choose(self, name: str | None) -> None:
        self.message.say()
        self.form.edit(decision=name)

    def _add(self) -> None:
        name, given = QInputDialog.getText(self, "Add a class", "The name of the new finding:")
        if not (given and (name := name.strip())):
            return
        for known in self.controller.classes:
            if any(split_classes([name, known])) and not self._ask(
                f"{name!r} may mean the same as {known!r}. Add it as a class of its own?"
            ):
                return self._choose(known)
        self.controller.add_class(name)

    def _confirm(self, last: SignOff) -> bool:
        return self._ask(
            f"{last.reviewer} signed this slide as {last.decision} on {last.when}. Amend it? "
            "The earlier entry stays on record."
        )

    def _ask(self, question: str) -> bool:
        answers = QMessageBox.StandardButton
        text = f"<p>{html.escape(question)}</p>"
        return answers.Yes == QMessageBox.question(
            self, "Sign-off", text, answers.Yes | answers.No, answers.No
        )

    def _report(self) -> None:
        draft, listing = self.form.draft, self.controller.listing
        name = draft.accession or draft.patient or (Path(listing.path).stem if listing else "")
        name = re.sub(r"[^\w.-]+", "_", name) + ".pdf"
        if file := QFileDialog.getSaveFileName(self, "Save the report", name, "PDF (*.pdf)")[0]:
            self.controller.write_report(Path(file))

    def _accept_name(self) -> None:
        if self.reviewer.isModified():
            self.reviewer.setModified(False)
            self._on_reviewer()

    def _on_reviewer(self) -> None:
        worklist = self.controller.worklist
        name = "" if self.reviewer.isModified() else self.reviewer.text().strip()
        worklist.set_blind(worklist.blind, name)
