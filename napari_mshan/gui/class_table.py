"""The Teach dock's classes: their colours, names and areas."""

from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QTableWidget, QTableWidgetItem

from napari_mshan.messages import area_text
from napari_mshan.teaching.strokes import colour_of
from napari_mshan.viewer.painting import BRUSH
from napari_mshan.viewer.teaching import Teaching

VISIBLE_ROWS = 8


class ClassTable(QTableWidget):
    """A click takes up the brush with that class, and a double click renames it."""

    def __init__(self, teaching: Teaching) -> None:
        super().__init__(0, 3)
        self.teaching = teaching
        self.setHorizontalHeaderLabels(["Class (double-click to name)", "Area", "Share"])
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(22)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.cellClicked.connect(self._choose)
        self.itemChanged.connect(self._rename)

    def refresh(self) -> None:
        teaching = self.teaching
        label_map, names = teaching.label_map, teaching.classes | {0: "Unclassified"}
        figures = {row[0]: row[2:] for row in label_map.table()} if label_map else {}
        with QSignalBlocker(self):
            self.setRowCount(len(names))
            for row, (label, name) in enumerate(names.items()):
                texts = [name, "", ""]
                if label_map and label in figures:
                    area, share = figures[label]
                    texts[1:] = area_text(area, label_map.slide.pixel_size), f"{share:.1%}"
                for column, text in enumerate(texts):
                    self._show(row, column, text, label if not teaching.source else 0)
                colour = QColor(*colour_of(label)) if label else None
                self.item(row, 0).setData(Qt.ItemDataRole.DecorationRole, colour)
            if self.state() != QAbstractItemView.State.EditingState:
                self.selectRow(teaching.painting.label - 1)
        rows = min(len(names), VISIBLE_ROWS) * self.verticalHeader().defaultSectionSize()
        self.setFixedHeight(rows + self.horizontalHeader().sizeHint().height() + 6)

    def _show(self, row: int, column: int, text: str, label: int) -> None:
        """Items are kept, so that a name can be typed while the map updates."""
        if not self.item(row, column):
            self.setItem(row, column, QTableWidgetItem())
        item, flags = self.item(row, column), Qt.ItemFlag.ItemIsEnabled
        if label:
            flags |= Qt.ItemFlag.ItemIsSelectable
        item.setFlags(flags | Qt.ItemFlag.ItemIsEditable if label and not column else flags)
        item.setData(Qt.ItemDataRole.UserRole, label)
        item.setText(text)

    def _choose(self, row: int) -> None:
        if label := self.item(row, 0).data(Qt.ItemDataRole.UserRole):
            self.teaching.painting.use(BRUSH, label)

    def _rename(self, item: QTableWidgetItem) -> None:
        self.teaching.painting.rename(item.data(Qt.ItemDataRole.UserRole), item.text())
