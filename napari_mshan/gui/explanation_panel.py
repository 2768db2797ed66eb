"""A result as a researcher reads it: the overlay on show, the fields and the spectral attention."""

from functools import partial
from typing import Any

from qtpy.QtWidgets import QButtonGroup, QListWidget, QRadioButton
from scipy.special import expit

from napari_mshan.diagnosis.disagreement import disagreement, rival
from napari_mshan.evaluation.plots import band_attention
from napari_mshan.gui.plot import Plot
from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.gui.widgets import WARNING, Panel, Text, button, column, row
from napari_mshan.messages import percent
from napari_mshan.progress import Progress
from napari_mshan.viewer import layers
from napari_mshan.viewer.layers import LayerData
from napari_mshan.viewer.state import ViewerState

MOST_RANKED = 200
CHOICES = {
    layers.EVIDENCE: "What speaks for the finding",
    layers.ATTENTION: "Where the model looked",
    layers.DISAGREEMENT: "Magenta: only this model finds evidence. Cyan: only the other does",
    "None": "The tissue alone",
}


class ExplanationPanel(Panel):
    def __init__(self, state: ViewerState) -> None:
        super().__init__()
        self.state = state
        self.details = Text()
        self.second_opinion, self.ranking_title = Text(), Text()
        self.overlays, group = {name: QRadioButton(name) for name in CHOICES}, QButtonGroup(self)
        for name, choice in self.overlays.items():
            group.addButton(choice)
            choice.setToolTip(CHOICES[name])
            choice.clicked.connect(
                lambda _=False, role=name: state.layer_manager.show_only(role, layers.OVERLAYS)
            )
        self.ranking = QListWidget()
        self.ranking.setFixedHeight(110)
        self.ranking.currentRowChanged.connect(self._fly)
        self.ranking.itemClicked.connect(lambda item: self._fly(self.ranking.row(item)))
        self.spectrum = Plot(state.viewer, 130)
        choices = row(*(self.overlays[name] for name in CHOICES if name != layers.DISAGREEMENT))
        self.runner, self.message = TaskRunner(self), Text(style=WARNING)
        self.runner.failed.connect(self.message.say)
        self.gallery = Plot(state.viewer, 330)
        self.prototypes = button(
            "Show prototypes", self._show_prototypes, "The one that each tile is nearest"
        )
        self.findings = column(
            choices,
            self.second_opinion,
            self.overlays[layers.DISAGREEMENT],
            self.ranking_title,
            self.ranking,
            self.spectrum,
            self.prototypes,
            self.message,
            self.gallery,
        )
        self.lay_out(self.details, self.findings)

    def refresh(self) -> None:
        result, explained = self.state.result, self.state.explained
        self.details.say(result.shares_text if result else "")
        self.ranking.clear()
        self.runner.cancel()
        self.message.say()
        for plot in (self.spectrum, self.gallery):
            plot.plot(None)
        self.prototypes.setVisible(
            bool(result and getattr(result.model.card.settings.aggregator, "prototypes", 0))
        )
        self.findings.setVisible(explained)
        if not (explained and result and result.field_scores is not None):
            return
        other = rival(result, self.state.results.values())
        mark = " (NOT VALID)" * (not result.valid)
        self.second_opinion.say(disagreement(result, other) if other else "")
        self.overlays[layers.DISAGREEMENT].setVisible(other is not None)
        self.overlays[layers.EVIDENCE].setChecked(True)
        kind, count = "Tiles" if result.slide.scan else "Fields", len(result.slide.fields)
        shown = f" ({MOST_RANKED} of {count:,})" * (count > MOST_RANKED)
        self.ranking_title.say(f"{kind}, most suspicious first{shown}{mark}")
        for index in result.ranking[:MOST_RANKED]:
            probability = f":  {percent(expit(result.field_scores[index]))}" * result.valid
            if result.unassessed_maps and result.unassessed_maps.grids[index].values.min() == 1:
                probability = ":  not assessed"
            self.ranking.addItem(result.slide.fields[index].name + probability)
        if result.slide.scan or result.band_attention is None:
            return
        bands = result.model.card.acquisition.bands
        self.spectrum.plot(
            partial(
                band_attention,
                bands=bands,
                weights=result.band_attention,
                title=result.attention_title + mark,
            )
        )

    def _show_prototypes(self) -> None:
        manager, result, display = self.state.layer_manager, self.state.result, self.state.display
        if not (result and display):
            return

        def job(_: Progress) -> tuple[LayerData, Any]:
            from napari_mshan.analyses.prototypes import gather

            gallery = gather(result.model, [("", "", result)], 1, ()).gallery()
            tiles = result.tiles
            assert tiles and tiles.cosines is not None
            numbers = (tiles.cosines.argmax(axis=1) + 1) * tiles.assessed
            return layers.prototype_layer(display, tiles.on_slide(result.slide), numbers), gallery

        def show(made: tuple[LayerData, Any]) -> None:
            manager.remove(manager.layers(layers.PROTOTYPES))
            manager.add(made[0]).editable = False
            self.overlays["None"].click()
            self.gallery.setFixedHeight(round(75 * made[1].height))
            self.gallery.plot(made[1].draw)

        self.runner.start(job, show)

    def _fly(self, place: int) -> None:
        if place >= 0 and (result := self.state.result):
            field = result.slide.fields[result.ranking[place]]
            self.state.layer_manager.fly_to(field.origin, field.extent)
