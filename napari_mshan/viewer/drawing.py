"""The reviewer's own regions and rulers on the canvas, each labelled with its size."""

from typing import Any

from psygnal import Signal

from napari_mshan.review.draft import Region, region_size
from napari_mshan.viewer import layers
from napari_mshan.viewer.state import ViewerState

RULER, LASSO = "add_line", "add_polygon_lasso"
"""Modes of napari's Shapes layer."""
LINE = 2.5
"""Pixels of the screen."""


class Drawing:
    edited = Signal()
    tool_changed = Signal()

    def __init__(self, state: ViewerState) -> None:
        self.state = state
        self.regions: list[Region] = []
        state.viewer.layers.events.removed.connect(self._on_removed)
        state.viewer.scene.camera.events.zoom.connect(self._keep_width)
        state.result_changed.connect(self._keep_on_top)

    @property
    def layer(self) -> Any:
        return next(iter(self.state.layer_manager.layers(layers.REGIONS)), None)

    @property
    def tool(self) -> str | None:
        layer = self.layer
        active = layer is not None and self.state.viewer.layers.selection.active is layer
        return layer.mode if active and layer.mode in (RULER, LASSO) else None

    def show(self, regions: list[Region]) -> None:
        if regions != self.regions or self.layer is None:
            self.regions = []
            self.state.layer_manager.remove(self.state.layer_manager.layers(layers.REGIONS))
            self.regions = regions
            if regions and self.state.display:
                self._add_layer()
        self._label()

    def use(self, tool: str | None) -> None:
        """With None, or the tool in hand, the mouse moves the slide again."""
        if tool and tool != self.tool and self.state.display:
            layer = self._add_layer() if self.layer is None else self.layer
            self.state.viewer.layers.selection.active = layer
            layer.visible, layer.mode = True, tool
        elif self.tool:
            self.layer.mode = "pan_zoom"
            self.layer.selected_data = set()
            for colour in self.state.layer_manager.layers(layers.COLOUR):
                self.state.viewer.layers.selection.active = colour
        self.tool_changed.emit()

    def undo(self) -> None:
        if self.regions and (layer := self.layer) is not None:
            layer.selected_data = {len(layer.data) - 1}
            layer.remove_selected()

    def _add_layer(self) -> Any:
        assert self.state.display
        layer = self.state.layer_manager.add(
            layers.drawing_layer(self.state.display, layers.REGIONS)
        )
        if self.regions:
            points, kinds = ([region[key] for region in self.regions] for key in ("points", "kind"))
            layer.add(points, shape_type=kinds)
        self._keep_width()
        layer.events.data.connect(self._on_data)
        layer.events.mode.connect(lambda: self.tool_changed.emit())
        return layer

    def _on_data(self, event: Any) -> None:
        if event.action in ("added", "removed", "changed") and (layer := self.layer) is not None:
            shapes = zip(layer.shape_type, layer.data, strict=True)
            self.regions = [{"kind": kind, "points": points.tolist()} for kind, points in shapes]
            self._label()
            self.edited.emit()

    def _on_removed(self, event: Any) -> None:
        """Deleting the layer deletes the regions; closing the slide does not."""
        tag = event.value.metadata
        if self.regions and tag.get("role") == layers.REGIONS and self.state.display:
            self.regions = []
            self.edited.emit()

    def _keep_on_top(self) -> None:
        stack = self.state.viewer.layers
        if (layer := self.layer) is not None and self.state.result:
            stack.move(stack.index(layer), len(stack))

    def _keep_width(self) -> None:
        """napari's lines have their width in the slide's pixels."""
        if (layer := self.layer) is not None:
            width = LINE / self.state.viewer.scene.camera.zoom / layer.scale[-1]
            if not 0.7 < width / layer.current_edge_width < 1.4:
                layer.edge_width = layer.current_edge_width = width
                layer.refresh()

    def _label(self) -> None:
        if (layer := self.layer) is not None and self.state.slide and self.regions:
            sizes = [region_size(region, self.state.slide.pixel_size) for region in self.regions]
            layer.features = {"size": sizes}
            layer.refresh_text()
