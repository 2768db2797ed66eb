"""The layer on which the user paints strokes. Every change is saved at once."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from napari.layers import Labels
from psygnal import Signal

from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.annotation import Annotation
from napari_mshan.io.cube import Modality
from napari_mshan.io.slide import Slide
from napari_mshan.review.store import default_store
from napari_mshan.teaching.strokes import MOST_CLASSES, Strokes, latest_strokes
from napari_mshan.viewer import layers
from napari_mshan.viewer.state import ViewerState

BRUSH, POLYGON, ERASER = "paint", "polygon", "erase"
BRUSHES_ACROSS = 60
"""The first brush is this much narrower than a field or a scan."""


class Painting:
    changed = Signal()
    """The strokes, or the classes' names."""
    failed = Signal(str)

    def __init__(self, state: ViewerState) -> None:
        self.state, self.strokes, self.label = state, Strokes(), 1
        self.folder = default_store().parent / "strokes"
        self._file: Path | None = None
        self._afresh = self._awaited = False

    @property
    def slide(self) -> Slide | None:
        """The current one, if it can be painted."""
        slide = self.state.slide
        return slide if slide and slide.modality is not Modality.FEATURES else None

    @property
    def layer(self) -> Labels | None:
        return next(iter(self.state.layer_manager.layers(layers.STROKES)), None)

    @property
    def painted(self) -> bool:
        """Whether the current slide has strokes."""
        return bool(self.slide and self.strokes.planes.keys() & self.slide.fingerprints)

    def follow_slide(self) -> None:
        """Show the slide's strokes. With none in hand, take up those last saved for it."""
        if self.slide and not (self.strokes.planes or self._afresh):
            try:
                self.strokes = latest_strokes(self.folder, self.slide) or self.strokes
            except InputError as error:
                self.failed.emit(str(error))
        if self.painted:
            self._ready()

    def use(self, tool: str, label: int | None = None) -> None:
        """Take up a tool, and perhaps another class."""
        self.label = label or self.label
        if layer := self._ready():
            layer.selected_label, layer.visible = self.label, True
            self.state.viewer.layers.selection.active = layer
            layer.mode = tool

    def undo(self) -> None:
        if self.layer:
            self.layer.undo()

    def add_class(self) -> None:
        names = self.strokes.names
        if len(names) < MOST_CLASSES:
            self._keep(self.strokes.renamed(len(names) + 1, ""))
            self.use(BRUSH, len(names) + 1)

    def rename(self, label: int, name: str) -> None:
        self._keep(self.strokes.renamed(label, name))

    def replace(self, strokes: Strokes) -> None:
        """Those in hand stay in their file."""
        self.state.layer_manager.remove([self.layer] if self.layer else [])
        self.strokes, self.label, self._file, self._afresh = strokes, 1, None, True
        self.follow_slide()
        self._keep(strokes)

    def _ready(self) -> Labels | None:
        slide, display = self.slide, self.state.display
        if slide and display and not self.layer:
            mosaic = Annotation(self.strokes.planes).mosaic(slide)
            layer = self.state.layer_manager.add(
                layers.labels_layer(display, layers.STROKES, mosaic)
            )
            sides = mosaic.shape if slide.scan else slide.fields[0].extent
            layer.brush_size = max(1, max(sides) // BRUSHES_ACROSS)
            layer.events.paint.connect(self._on_paint)
            layer.events.labels_update.connect(self._on_update)
            layer.events.set_data.connect(self._read)  # undo and redo send no paint event
        return self.layer

    def _on_paint(self) -> None:
        """napari announces a drag once it has ended, but a single edit before it is made."""
        before = self.strokes
        self._read()
        self._awaited = self.strokes is before

    def _on_update(self) -> None:
        if self._awaited:
            self._awaited = False
            self._read()

    def _read(self) -> None:
        if self.slide and self.layer:
            try:
                strokes = self.strokes.repainted(self.slide, np.asarray(self.layer.data))
            except InputError as error:
                self.failed.emit(str(error))
                return
            if strokes is not self.strokes:
                self._keep(strokes)

    def _keep(self, strokes: Strokes) -> None:
        self.strokes = strokes
        self.changed.emit()
        if not (strokes.planes or self._file):
            return
        self._file = self._file or self.folder / f"{datetime.now(UTC):%Y-%m-%d %H.%M.%S.%f}.npz"
        try:
            with naming_errors(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
            strokes.save(self._file)
        except InputError as error:
            self.failed.emit(f"The strokes were not saved: {error}")
