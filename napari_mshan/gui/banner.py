"""The strip over the slide: whose it is, the measuring tools, the colour key and the overview."""

from functools import partial

from napari import Viewer
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QHideEvent
from qtpy.QtWidgets import QDockWidget, QGridLayout, QWidget
from superqt import QElidingLabel

from napari_mshan.gui import screen
from napari_mshan.gui.binding import signing_of
from napari_mshan.gui.colour_key import ColourKey
from napari_mshan.gui.keys import list_keys
from napari_mshan.gui.overview_map import OverviewMap
from napari_mshan.gui.widgets import Dock, button, later, row
from napari_mshan.viewer.drawing import LASSO, RULER

HEIGHTS = (94, 136)


class Banner(Dock):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        state, self.signing = self.state, signing_of(self.state)
        drawing = self.signing.form.drawing
        self.patient, self.slide = (QElidingLabel() for _ in range(2))
        for label, style in (
            (self.patient, "font-size: 16px; font-weight: bold;"),
            (self.slide, ""),
        ):
            label.setTextFormat(Qt.TextFormat.PlainText)
            label.setStyleSheet(style)
        self.tools = {
            RULER: button("Ruler", partial(drawing.use, RULER), "Drag to measure a length (M)"),
            LASSO: button("Region", partial(drawing.use, LASSO), "Drag around an area (D)"),
        }
        for tool in self.tools.values():
            tool.setCheckable(True)
        self.overlays = button("Overlays", state.layer_manager.toggle_overlays, "On or off (O)")
        self.layers = button("Layers", self._swap_left, "napari's layers in place of the worklist")
        self.key, self.overview = ColourKey(self), OverviewMap(self)
        content = QWidget()
        grid = QGridLayout(content)
        grid.setContentsMargins(6, 3, 6, 3)
        grid.setVerticalSpacing(2)
        buttons = row(
            *self.tools.values(),
            button("Undo", drawing.undo, "Remove the last ruler or region (U)"),
            self.overlays,
            self.layers,
            button("Keys", lambda: list_keys(self), "List the keys (?)"),
        )
        buttons.setMaximumWidth(620)
        grid.addWidget(self.patient, 0, 0, 1, 2)
        grid.addWidget(self.slide, 1, 0)
        grid.addWidget(self.key, 1, 1)
        grid.addWidget(buttons, 2, 0, 1, 2)
        grid.addWidget(self.overview, 0, 2, 3, 1)
        grid.setColumnStretch(0, 1)
        self.setWidget(content)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._resize(0)

        self.follow(self.signing.form.changed, self._refresh)
        self.follow(drawing.tool_changed, self._refresh)
        self.follow(drawing.edited, self._put_tool_down)
        self.docked.connect(self._on_docked)
        self._refresh()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize and watched is self.window():
            self._resize(watched.height())
            later(self, self._fit)
        return super().eventFilter(watched, event)

    def hideEvent(self, event: QHideEvent) -> None:
        """Its entry in the Plugins menu hides it. With a dock missing, the screen is wanted."""
        later(self, self._restore_if_hidden)

    def _restore_if_hidden(self) -> None:
        holder = self.parent()
        if holder and holder.isHidden() and not screen.is_whole(self.state.viewer):
            screen.restore(self.state.viewer)

    def _on_docked(self, holder: QDockWidget) -> None:
        window, area = holder.parent(), Qt.DockWidgetArea
        holder.setTitleBarWidget(QWidget())
        window.setCorner(Qt.Corner.TopLeftCorner, area.LeftDockWidgetArea)
        window.setCorner(Qt.Corner.TopRightCorner, area.RightDockWidgetArea)
        window.installEventFilter(self)
        self._resize(window.height())
        later(self, self._fit)

    def _fit(self) -> None:
        if self.parent():
            screen.fit(self.parent().parent())

    def _resize(self, window_height: int) -> None:
        height = min(max(window_height // 8, HEIGHTS[0]), HEIGHTS[1])
        self.setFixedHeight(height)
        self.overview.setFixedSize(4 * height // 3, height - 10)

    def _swap_left(self) -> None:
        if screen.is_whole(viewer := self.state.viewer):
            screen.find(viewer, screen.WORKLIST).parent().hide()
        else:
            screen.restore(viewer)

    def _put_tool_down(self) -> None:
        """Once napari has finished with the mouse."""
        later(self, partial(self.signing.form.drawing.use, None))

    def _refresh(self) -> None:
        signing, slide = self.signing, self.state.slide
        draft, listing, history = signing.form.draft, signing.listing, signing.history
        case = [
            f"Patient {draft.patient}" if draft.patient else "No patient given",
            draft.accession,
        ]
        self.patient.setText("  ·  ".join(filter(None, case)) if listing else "No slide is open")
        status = "unsigned"
        if history:
            status = f"signed: {history[-1].decision}" if history[-1].decision else "deferred"
        simulated = " (simulated)" * bool(slide and slide.simulated)
        self.slide.setText(f"{signing.table.name(listing)}{simulated}, {status}" if listing else "")
        for mode, tool in self.tools.items():
            tool.setChecked(signing.form.drawing.tool == mode)
            tool.setEnabled(slide is not None)


class ReviewScreen(Banner):
    """From the Plugins menu, the banner brings the rest of the screen with it."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        self.docked.connect(lambda: screen.restore(self.state.viewer))
