"""The worklist's rows, for a Qt table view."""

import html
from collections.abc import Callable
from pathlib import Path
from typing import Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtGui import QColor

from napari_mshan.messages import percent
from napari_mshan.review.store import SignOff, WorklistEntry
from napari_mshan.review.worklist import SignOffs, SlideStatus

HEADERS = ("Slide", "Model", "Sign-off")
URGENT = {0: "#e5534b", 1: "#d9822b", 2: "#d9822b"}


class WorklistTable(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.rows: list[WorklistEntry] = []
        self.statuses: dict[str, SlideStatus] = {}
        self.signoffs = SignOffs([])
        self.hides: Callable[[str | None], bool] | None = None
        """In blind review, whether a slide's answers are hidden, by its fingerprint."""

    def status(self, listing: WorklistEntry) -> SlideStatus:
        """As far as it may be shown."""
        known = self.statuses.get(listing.path, SlideStatus())
        return (
            SlideStatus(known.fingerprint, known.error)
            if self.hides and self.hides(known.fingerprint)
            else known
        )

    def signoff(self, listing: WorklistEntry) -> SignOff | None:
        """The latest, if it may be shown."""
        fingerprint = self.status(listing).fingerprint
        return None if self.hides and self.hides(fingerprint) else self.signoffs.latest(fingerprint)

    def signed(self) -> list[WorklistEntry]:
        return [entry for entry in self.rows if (last := self.signoff(entry)) and last.decision]

    def cautions(self) -> list[str]:
        return next((status.cautions for status in self.statuses.values() if status.diagnosed), [])

    def arrange(self, listings: list[WorklistEntry]) -> None:
        """Sorting would give the model's answer away, so blind review keeps the order added."""
        rows = (
            listings
            if self.hides
            else sorted(listings, key=lambda entry: self.status(entry).urgency)
        )
        if rows != self.rows:
            self.beginResetModel()
            self.rows = list(rows)
            self.endResetModel()
        elif rows:
            self.dataChanged.emit(self.index(0, 0), self.index(len(rows) - 1, len(HEADERS) - 1))

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(HEADERS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> str | None:
        return (
            HEADERS[section]
            if (orientation, role) == (Qt.Orientation.Horizontal, Qt.ItemDataRole.DisplayRole)
            else None
        )

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        listing = self.rows[index.row()]
        if role == Qt.ItemDataRole.DisplayRole:
            return self._cells(listing)[index.column()]
        if role == Qt.ItemDataRole.ToolTipRole:
            status = self.status(listing)
            # A tooltip is always rich text.
            about = status.error or f"{listing.path} {status.reasons} {status.notes}"
            return f"<p>{html.escape(about)}</p>"
        if role == Qt.ItemDataRole.ForegroundRole and index.column() == 1:
            colour = URGENT.get(self.status(listing).urgency[0])
            return colour and QColor(colour)
        return None

    def _cells(self, listing: WorklistEntry) -> tuple[str, str, str]:
        status, name = self.status(listing), Path(listing.path).name
        if self.hides and self.hides(status.fingerprint) and not status.error:
            return name, "hidden", ""
        last = self.signoff(listing)
        probability = (
            ""
            if status.probability is None or status.normal
            else f", {percent(status.probability)}"
        )
        return name, status.verdict + probability, (last.decision or "deferred") if last else ""
