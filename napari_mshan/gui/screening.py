"""Working through the worklist in the background."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from qtpy.QtCore import QObject, QTimer, Signal

from napari_mshan.errors import InputError
from napari_mshan.gui.diagnosing import loading_torch
from napari_mshan.gui.tasks import Runner
from napari_mshan.io.slide import open_slide
from napari_mshan.progress import Progress, counted
from napari_mshan.review.store import Listing, Store
from napari_mshan.review.worklist import Finding

if TYPE_CHECKING:
    from napari_mshan.review.screener import Screener


def make_screener(store: Store, model: str, device: str, progress: Progress) -> Screener:
    with loading_torch(progress):
        from napari_mshan.review.screener import Screener
    return Screener(store, model, device)


class Screening(QObject):
    """Findings arrive a few times a second, however fast they are made."""

    found = Signal(dict)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.runner = Runner(self)
        self._waiting: deque[tuple[str, Finding]] = deque()
        self._timer = QTimer(self, interval=300, timeout=self._hand_over)
        self.runner.busy_changed.connect(
            lambda busy: self._timer.start() if busy else self._timer.stop()
        )

    def start(
        self, store: Store, listings: Sequence[Listing], model: str | None, device: str
    ) -> None:
        waiting = self._waiting = deque()

        def job(progress: Progress) -> None:
            screener = make_screener(store, model, device, progress) if model and listings else None
            for done, listing in enumerate(counted(listings, "Checking slides", progress)):

                def alive(*_: object, done: int = done) -> None:
                    progress("Checking slides", done, len(listings))

                try:
                    slide = open_slide(listing.path, **listing.options)
                    finding = (
                        screener.finding(listing.path, slide, alive)
                        if screener
                        else Finding(slide.fingerprint)
                    )
                except (InputError, OSError, MemoryError, RuntimeError) as error:
                    finding = Finding(error=str(error))
                waiting.append((listing.path, finding))

        self.runner.start(job, lambda _: self._hand_over())

    def _hand_over(self) -> None:
        if self._waiting:
            self.found.emit(dict(self._waiting.popleft() for _ in range(len(self._waiting))))
