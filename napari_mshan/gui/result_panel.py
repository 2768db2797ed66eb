"""A result as a pathologist reads it: the call, its cautions and the hotspots."""

from napari_mshan.gui.hotspot_panel import HotspotPanel
from napari_mshan.gui.widgets import WARNING, Panel, Text
from napari_mshan.viewer.state import ViewerState


class ResultPanel(Panel):
    def __init__(self, state: ViewerState) -> None:
        super().__init__()
        self.state = state
        self.call = Text(style="font-size: 15px; font-weight: bold;")
        self.details, self.notes = Text(), Text(style=WARNING)
        self.hotspots = HotspotPanel(state.hotspots)
        self.lay_out(self.call, self.details, self.notes, self.hotspots, growing=self.hotspots)

    def refresh(self) -> None:
        if not (result := self.state.result):
            for text in (self.call, self.details, self.notes):
                text.say()
            return
        self.call.say(result.headline)
        self.details.say(result.probability_text, *result.reasons, result.unassessed_text)
        self.notes.say(*result.notes)
