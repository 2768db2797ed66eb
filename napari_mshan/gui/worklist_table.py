"""The worklist's rows, for a Qt table view."""

import html
from collections.abc import Callable
from pathlib import Path
from typing import Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtGui import QColor

from napari_mshan.review.store import Listing, SignOff
from napari_mshan.review.worklist import Decisions, Finding
from napari_mshan.words import percent

HEADERS = ("Slide", "Model", "Sign-off")
URGENT = {0: "#e5534b", 1: "#d9822b", 2: "#d9822b"}


class WorklistTable(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.rows: list[Listing] = []
        self.findings: dict[str, Finding] = {}
        self.decisions = Decisions([])
        self.hides: Callable[[str | None], bool] | None = None
        """In blind review, whether a slide's answers are hidden, by its fingerprint."""

    def finding(self, listing: Listing) -> Finding:
        """As far as it may be shown."""
        found = self.findings.get(listing.path, Finding())
        return (
            Finding(found.fingerprint, found.error)
            if self.hides and self.hides(found.fingerprint)
            else found
        )

    def signoff(self, listing: Listing) -> SignOff | None:
        """The latest, if it may be shown."""
        fingerprint = self.finding(listing).fingerprint
        return (
            None if self.hides and self.hides(fingerprint) else self.decisions.latest(fingerprint)
        )

    def signed(self) -> list[Listing]:
        return [own for own in self.rows if (last := self.signoff(own)) and last.decision]

    def cautions(self) -> list[str]:
        return next((own.cautions for own in self.findings.values() if own.diagnosed), [])

    def arrange(self, listings: list[Listing]) -> None:
        """Sorting would give the model's answer away, so blind review keeps the order added."""
        rows = (
            listings if self.hides else sorted(listings, key=lambda own: self.finding(own).urgency)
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
            finding = self.finding(listing)
            # A tooltip is always rich text.
            about = finding.error or f"{listing.path} {finding.reasons} {finding.notes}"
            return f"<p>{html.escape(about)}</p>"
        if role == Qt.ItemDataRole.ForegroundRole and index.column() == 1:
            colour = URGENT.get(self.finding(listing).urgency[0])
            return colour and QColor(colour)
        return None

    def _cells(self, listing: Listing) -> tuple[str, str, str]:
        finding, name = self.finding(listing), Path(listing.path).name
        if self.hides and self.hides(finding.fingerprint) and not finding.error:
            return name, "hidden", ""
        last = self.signoff(listing)
        chance = "" if finding.chance is None or finding.normal else f", {percent(finding.chance)}"
        return name, finding.verdict + chance, (last.decision or "deferred") if last else ""
