"""A matplotlib plot that follows napari's theme."""

from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from napari import Viewer
from napari.utils.theme import get_theme
from qtpy.QtGui import QWheelEvent


class Plot(FigureCanvasQTAgg):
    def __init__(self, viewer: Viewer, height: int) -> None:
        super().__init__(Figure((3, height / 100), layout="constrained"))
        self._viewer = viewer
        self.setFixedHeight(height)
        self.hide()

    def plot(self, drawing: Callable[[Axes], object] | None) -> None:
        """Draw afresh, or clear and hide."""
        self.figure.clear()
        if drawing:
            drawing(self.figure.subplots())
            self.restyle()
        self.setVisible(drawing is not None)

    def restyle(self) -> None:
        theme = get_theme(self._viewer.theme)
        ink, paper = theme.text.as_hex(), theme.background.as_hex()
        self.figure.set_facecolor(paper)
        for axes in self.figure.axes:
            axes.set_facecolor("none")
            axes.tick_params(colors=ink, labelsize=8)
            axes.spines[:].set_color(ink)
            axes.spines["top"].set_visible(False)
        for text in self.figure.findobj(Text):
            text.set(color=ink, fontsize=8, parse_math=False)
        self.draw_idle()

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # so that the dock scrolls
