"""Choosing the window's one model: a bundled one, one trained in this window, or a file."""

from pathlib import Path

from qtpy.QtCore import QSignalBlocker
from qtpy.QtGui import QWheelEvent
from qtpy.QtWidgets import QComboBox, QFileDialog

from napari_mshan.gui.widgets import Dock
from napari_mshan.runs import BUNDLED, Run


class ModelBox(QComboBox):
    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self.state = dock.state
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        for name in BUNDLED:
            self.addItem(f"{name} (demonstration)", name)
        self.addItem("no model", None)
        self.setToolTip("The model")
        self._follow()
        self.currentIndexChanged.connect(lambda: self.state.use_model(self.currentData()))
        dock.follow(self.state.model_changed, self._follow)

    def select(self, source: str) -> None:
        self.state.use_model(source)

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # a stray scroll would diagnose the whole worklist anew

    def browse(self) -> None:
        if file := QFileDialog.getOpenFileName(self, "Open a model", "", "Models (*.safetensors)")[
            0
        ]:
            self.use_file(Path(file))

    def use_file(self, path: Path) -> None:
        """Every run's model has the same file name, so a run goes by its folder's."""
        source = path.parent if path == Run(path.parent).model else path
        self.state.use_model(str(source), again=True)

    def _follow(self) -> None:
        sources = [self.itemData(index) for index in range(self.count())]
        with QSignalBlocker(self):
            for source in (offer for offer in self.state.offered if offer not in sources):
                name = Path(source).name
                self.addItem(name if self.findText(name) < 0 else source, source)
                sources.append(source)
            if self.state.model in sources:
                self.setCurrentIndex(sources.index(self.state.model))
