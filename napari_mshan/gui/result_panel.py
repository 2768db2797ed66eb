"""A result: the call, the ranked fields and the spectral attention."""

from functools import partial

from qtpy.QtWidgets import QListWidget, QVBoxLayout, QWidget
from scipy.special import expit

from napari_mshan.evaluation.figures import band_attention
from napari_mshan.gui.plot import Plot
from napari_mshan.gui.session import Session
from napari_mshan.gui.widgets import WARNING, Text, column
from napari_mshan.words import percent


class ResultPanel(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.slide_name = Text()
        self.call = Text(style="font-size: 15px; font-weight: bold;")
        self.details = Text()
        self.notes = Text(style=WARNING)
        self.ranking_title = Text()
        self.ranking = QListWidget()
        self.ranking.setFixedHeight(96)
        self.ranking.currentRowChanged.connect(self._fly)
        self.ranking.itemClicked.connect(lambda item: self._fly(self.ranking.row(item)))
        self.spectrum = Plot(session.viewer, 140)
        self.findings = column(self.ranking_title, self.ranking, self.spectrum)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for part in (self.slide_name, self.call, self.details, self.notes, self.findings):
            layout.addWidget(part)

    def refresh(self, explained: bool) -> None:
        """`explained` says whether the result's overlays are on show."""
        result = self.session.result
        self.slide_name.say(
            f"{result.slide.name}, by the model {result.model.name}" if result else ""
        )
        self.call.say(result.headline if result else "")
        self.details.say(*([result.chances, *result.reasons] if result else []))
        self.notes.say(*(result.notes if result else []))
        self.ranking.clear()
        self.spectrum.plot(None)
        self.findings.setVisible(explained)
        if not (
            explained
            and result
            and result.field_scores is not None
            and result.band_attention is not None
        ):
            return
        self.ranking_title.say(
            "Fields, most suspicious first" + " (NOT VALID)" * (not result.valid)
        )
        for index in result.ranking:
            chance = f":  {percent(expit(result.field_scores[index]))}" * result.valid
            self.ranking.addItem(result.slide.fields[index].name + chance)
        title = "Spectral attention" + " (NOT VALID)" * (not result.valid)
        self.spectrum.plot(
            partial(
                band_attention,
                bands=result.model.card.optics.bands,
                weights=result.band_attention,
                title=title,
            )
        )

    def _fly(self, row: int) -> None:
        if row >= 0 and (result := self.session.result):
            field = result.slide.fields[result.ranking[row]]
            self.session.fly_to(field.origin, field.shape[1:])
