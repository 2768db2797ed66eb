"""Choosing a model: a bundled one, one trained in this window, or a file."""

from pathlib import Path

from qtpy.QtWidgets import QComboBox, QFileDialog

from napari_mshan.gui.widgets import Dock
from napari_mshan.runs import BUNDLED, Run


class ModelBox(QComboBox):
    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self.session = dock.session
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        for name in BUNDLED:
            self.addItem(f"{name} (demonstration)", name)
        for source in self.session.offered:
            self.select(source)

    def offer(self, source: str) -> None:
        if self.findData(source) < 0:
            self.addItem(Path(source).name, source)

    def select(self, source: str) -> None:
        self.offer(source)
        self.setCurrentIndex(self.findData(source))

    def browse(self) -> None:
        if file := QFileDialog.getOpenFileName(self, "Open a model", "", "Models (*.safetensors)")[
            0
        ]:
            self.use_file(Path(file))

    def use_file(self, path: Path) -> None:
        """Every run's model has the same file name, so a run goes by its folder's."""
        source = str(path.parent if path == Run(path.parent).model else path)
        self.select(source)
        self.session.offer_model(source)
