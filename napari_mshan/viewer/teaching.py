"""One viewer's classifier and its map, which follow the strokes. It outlives the Teach dock."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from psygnal import Signal

from napari_mshan.io.slide import Slide
from napari_mshan.progress import Progress
from napari_mshan.spectra.display import Display
from napari_mshan.teaching.label_map import LabelMap
from napari_mshan.teaching.strokes import Strokes
from napari_mshan.viewer import layers
from napari_mshan.viewer.diagnosing import loading_torch
from napari_mshan.viewer.painting import Painting
from napari_mshan.viewer.state import Runner, ViewerState

if TYPE_CHECKING:
    from napari_mshan.viewer.classifying import Classifying, Statistics, Taught


class Teaching:
    """After a stroke come, in turn: the painted field, the whole slide and its statistics."""

    changed = Signal()

    def __init__(self, state: ViewerState, runner: Runner) -> None:
        self.state, self.runner, self.painting = state, runner, Painting(state)
        self.taught: Taught | None = None
        self.label_map: LabelMap | None = None
        self.statistics: Statistics | None = None
        self.source: Path | None = None
        """The classifier's file, while one is used in place of the strokes."""
        self.shows_unsure, self._active = True, False
        self._classifying: Classifying | None = None
        self._shown = Strokes()
        self.painting.changed.connect(self._on_strokes)
        state.slide_changed.connect(self._on_slide)
        runner.failed.connect(self._on_failure)

    @property
    def classes(self) -> dict[int, str]:
        loaded = self.source and self.taught
        return loaded.classifier.classes if loaded else self.painting.strokes.classes

    def activate(self, active: bool) -> None:
        """While the dock is out of sight, no slide is classified."""
        self._active = active
        if active and not (self.label_map or self.runner.busy):
            self._on_slide()

    def open_classifier(self, path: Path) -> None:
        def read(progress: Progress) -> Any:
            with loading_torch(progress):
                from napari_mshan.teaching.classifier import load_classifier
                from napari_mshan.viewer.classifying import Taught
            return Taught(load_classifier(path))

        def use(taught: Any) -> None:
            self.source, self.taught = path, taught
            self._update()

        self.runner.start(read, use)

    def show_unsure(self, wanted: bool) -> None:
        self.shows_unsure = wanted
        for layer in self.state.layer_manager.layers(layers.UNSURE):
            layer.visible = wanted

    def _on_slide(self) -> None:
        self.runner.cancel()
        self._clear()
        if self._active:
            self.painting.follow_slide()
            self._update()

    def _on_strokes(self) -> None:
        self.source = None
        self._update()

    def _on_failure(self) -> None:
        self._clear()

    def _update(self) -> None:
        slide, strokes, before = self.painting.slide, self.painting.strokes, self._shown
        self.runner.cancel()
        self.label_map = self.statistics = None
        loaded = self.taught = self.taught if self.source else None
        if not (slide and (loaded or len(strokes.painted_labels) > 1)):
            self._clear()
            return

        def fit(progress: Progress) -> tuple[Any, LabelMap | None]:
            with loading_torch(progress):
                from napari_mshan.viewer.classifying import Classifying, changed_fields
            work = self._classifying = self._classifying or Classifying()
            taught = loaded or work.fit(strokes, slide, progress)
            fields = changed_fields(slide, before, strokes) if slide in taught.slides else []
            some = fields and len(fields) < len(slide.fields)
            return taught, work.classify(taught, slide, progress, fields) if some else None

        def preview(answer: tuple[Any, LabelMap | None]) -> None:
            self.taught, part = answer
            self._shown = strokes
            if part:
                self._show(part, whole=False)
            self._classify(slide)

        self.changed.emit()
        self.runner.start(fit, preview)

    def _classify(self, slide: Slide) -> None:
        from napari_mshan.viewer.classifying import statistics

        work, taught = self._classifying, self.taught
        assert work and taught

        def show(label_map: LabelMap) -> None:
            self._show(label_map, whole=True)
            self.label_map = label_map
            self._then(lambda _: statistics(taught, label_map), describe)

        def describe(figures: Any) -> None:
            self.statistics = figures
            self.changed.emit()

        self._then(lambda progress: work.classify(taught, slide, progress), show)

    def _then(self, job: Callable[[Progress], Any], then: Callable[[Any], None]) -> None:
        self.runner.start(job, then)
        self.changed.emit()

    def _show(self, label_map: LabelMap, *, whole: bool) -> None:
        manager, display, stack = (
            self.state.layer_manager,
            self.state.display,
            self.state.viewer.layers,
        )
        assert display
        pictures = {layers.CLASSES: "labels", layers.UNSURE: "uncertainty"}
        for role, name in pictures.items():
            picture = label_map.picture(name)
            if existing := manager.layers(role):
                for field, *_ in () if whole else label_map.parts:
                    existing[0].data[field.box] = picture[field.box]
                if whole:
                    existing[0].data = picture
                else:
                    existing[0].refresh()
                continue
            active = stack.selection.active
            mode = active and active.mode
            layer = manager.add(_map_layer(display, role, picture))
            layer.editable, layer.visible = False, role == layers.CLASSES or self.shows_unsure
            if strokes := self.painting.layer:
                stack.move(stack.index(layer), stack.index(strokes))
            stack.selection.active = active
            if active:
                active.mode = mode

    def _clear(self) -> None:
        manager = self.state.layer_manager
        self.label_map = self.statistics = None
        # napari may be emptying the list of layers.
        manager.remove(manager.layers(layers.CLASSES, layers.UNSURE) if self.state.slide else [])
        self.changed.emit()


def _map_layer(display: Display, role: str, picture: np.ndarray) -> layers.LayerData:
    if role == layers.UNSURE:
        return layers.unsure_layer(display, picture)
    return layers.labels_layer(display, role, picture)
