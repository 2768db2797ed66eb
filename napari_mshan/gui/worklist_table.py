"""The worklist's rows, for a Qt table view."""

import html
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtGui import QColor

from napari_mshan.messages import percent
from napari_mshan.review.store import SignOff, WorklistEntry, reviewer_key
from napari_mshan.review.worklist import SignOffs, SlideStatus, distinguishing_folders

HEADERS = ("Patient", "Slide", "Model", "Sign-off")
URGENT = {0: "#e5534b", 1: "#d9822b", 2: "#d9822b"}
SHADE = QColor(128, 128, 128, 46)


class WorklistTable(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.ordered: list[WorklistEntry] = []
        self.rows: list[WorklistEntry] = []
        """Those of `ordered` that match the search."""
        self.statuses: dict[str, SlideStatus] = {}
        self.signoffs = SignOffs([])
        self.reviewer, self.search = "", ""
        self.hides: Callable[[str | None], bool] | None = None
        """In blind review, whether a slide's answers are hidden, by its fingerprint."""
        self._folders: dict[str, str] = {}
        self._shaded: set[tuple[str, ...]] = set()

    def status(self, listing: WorklistEntry) -> SlideStatus:
        """As far as it may be shown."""
        known = self.statuses.get(listing.path, SlideStatus())
        return (
            SlideStatus(known.fingerprint, known.error)
            if self.hides and self.hides(known.fingerprint)
            else known
        )

    def history(self, key: str | None) -> list[SignOff]:
        """Until a blind reviewer has answered, only their own deferrals."""
        entries = self.signoffs.history(key)
        if self.hides and self.hides(key):
            return [e for e in entries if reviewer_key(e.reviewer) == reviewer_key(self.reviewer)]
        return entries

    def signoff(self, listing: WorklistEntry) -> SignOff | None:
        """The latest that may be shown. Until a slide has been checked, it goes by its path."""
        status = self.statuses.get(
            listing.path, SlideStatus(self.signoffs.last_at.get(listing.path))
        )
        key = listing.path if status.error else status.fingerprint
        return next(reversed(self.history(key)), None)

    def signed(self) -> list[WorklistEntry]:
        return [entry for entry in self.ordered if (last := self.signoff(entry)) and last.decision]

    def name(self, listing: WorklistEntry) -> str:
        """With its folder, if another slide has the same name."""
        folder = self._folders.get(listing.path)
        return Path(listing.path).name + (f" in {folder}" if folder else "")

    def arrange(self, listings: list[WorklistEntry]) -> None:
        """A case goes by its most urgent slide. That order would give a blind review away."""
        cases = defaultdict(list)
        for entry in listings:
            cases[entry.case].append(entry)
        groups = list(cases.values())
        if not self.hides:
            for group in groups:
                group.sort(key=lambda entry: self.status(entry).urgency)
            groups.sort(key=lambda group: self.status(group[0]).urgency)
        if set(self.paths(listings)) != set(self.paths(self.ordered)):
            self._folders = distinguishing_folders(self.paths(listings))
        self.ordered = [entry for group in groups for entry in group]
        words = self.search.casefold().split()
        rows = [
            entry
            for entry in self.ordered
            if all(word in " ".join(self._cells(entry)).casefold() for word in words)
        ]
        self._shaded = set(list(dict.fromkeys(entry.case for entry in rows))[1::2])
        if rows != self.rows:
            self.beginResetModel()
            self.rows = rows
            self.endResetModel()
        elif rows:
            self.dataChanged.emit(self.index(0, 0), self.index(len(rows) - 1, len(HEADERS) - 1))

    @staticmethod
    def paths(listings: list[WorklistEntry]) -> list[str]:
        return [entry.path for entry in listings]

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
            about = status.error or f"{listing.path} {status.reasons} {status.notes}"
            # A tooltip is always rich text.
            return f"<p>{html.escape(f'{listing.patient} {listing.accession} {about}')}</p>"
        if role == Qt.ItemDataRole.ForegroundRole and HEADERS[index.column()] == "Model":
            colour = URGENT.get(self.status(listing).urgency[0])
            return colour and QColor(colour)
        if role == Qt.ItemDataRole.BackgroundRole and listing.case in self._shaded:
            return SHADE
        return None

    def _cells(self, listing: WorklistEntry) -> tuple[str, ...]:
        status, last = self.status(listing), self.signoff(listing)
        hidden = self.hides and self.hides(status.fingerprint) and not status.error
        stated = status.probability is not None and not status.normal
        lines = (
            (listing.patient, listing.accession),
            (Path(listing.path).name, self._folders.get(listing.path)),
            ("hidden" if hidden else status.verdict, stated and percent(status.probability or 0)),
            (last and (last.decision or "deferred"),),
        )
        return tuple("\n".join(str(line) for line in cell if line) for cell in lines)
