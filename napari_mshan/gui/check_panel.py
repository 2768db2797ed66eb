"""A cohort's check in the Train dock: one of its plots or its table of slides."""

from pathlib import Path
from typing import TYPE_CHECKING

from napari import Viewer
from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QAbstractItemView, QComboBox, QTableWidget, QTableWidgetItem

from napari_mshan.gui.plot import Plot
from napari_mshan.gui.widgets import Panel, button, row

if TYPE_CHECKING:
    from napari_mshan.analyses.cohort_check import CohortCheck

QUALITY, HEIGHT = "quality", 200


class CheckPanel(Panel):
    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.choice, self.plot, self.table = QComboBox(), Plot(viewer, HEIGHT), QTableWidget()
        self.table.setFixedHeight(HEIGHT)
        self.table.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.table.verticalHeader().hide()
        self._check: CohortCheck | None = None
        self._page = Path()
        page = button(
            "Open all", lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._page)))
        )
        choices = row(self.choice, page)
        choices.layout().setStretch(1, 0)
        self.lay_out(choices, self.plot, self.table)
        self.choice.currentIndexChanged.connect(self._show)
        self.hide()

    def show_check(self, check: CohortCheck, page: Path) -> None:
        self._check, self._page = check, page
        header, *rows = check.text_table(QUALITY)
        self.table.setRowCount(len(rows))
        self.table.setColumnCount(len(header))
        self.table.setHorizontalHeaderLabels(header)
        for place, cells in enumerate(sorted(rows, key=lambda cells: not cells[-1])):
            for column, cell in enumerate(cells):
                self.table.setItem(place, column, QTableWidgetItem(cell))
        self.table.horizontalHeader().moveSection(
            self.table.horizontalHeader().visualIndex(len(header) - 1), 1
        )
        self.table.resizeColumnsToContents()
        self.choice.clear()
        for name in (*check.panels, QUALITY):
            self.choice.addItem(name.replace("-", " ").capitalize().replace("pca", "PCA"), name)
        self.show()

    def _show(self) -> None:
        panel = self._check.panels.get(self.choice.currentData()) if self._check else None
        self.table.setVisible(panel is None)
        self.plot.plot(panel.draw if panel else None)
