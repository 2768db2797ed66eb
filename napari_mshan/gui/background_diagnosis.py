"""Working through the worklist in the background."""

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from qtpy.QtCore import QObject, QTimer, Signal

from napari_mshan.errors import InputError
from napari_mshan.gui.tasks import TaskRunner
from napari_mshan.io.slide import open_slide
from napari_mshan.progress import Progress, with_progress
from napari_mshan.review.store import Store, WorklistEntry
from napari_mshan.review.worklist import SlideStatus
from napari_mshan.viewer.diagnosing import loading_torch

if TYPE_CHECKING:
    from napari_mshan.review.result_cache import ResultCache


def open_result_cache(store: Store, model: str, device: str, progress: Progress) -> ResultCache:
    with loading_torch(progress):
        from napari_mshan.review.result_cache import ResultCache
    return ResultCache(store, model, device)


class BackgroundDiagnosis(QObject):
    """Findings arrive a few times a second, however fast they are made."""

    statuses_ready = Signal(dict)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.runner = TaskRunner(self)
        self._waiting: deque[tuple[str, SlideStatus]] = deque()
        self._timer = QTimer(self, interval=300, timeout=self._hand_over)
        self.runner.busy_changed.connect(
            lambda busy: self._timer.start() if busy else self._timer.stop()
        )

    def start(
        self, store: Store, listings: Sequence[WorklistEntry], model: str | None, device: str
    ) -> None:
        waiting = self._waiting = deque()

        def job(progress: Progress) -> None:
            result_cache = (
                open_result_cache(store, model, device, progress) if model and listings else None
            )
            for done, listing in enumerate(with_progress(listings, "Checking slides", progress)):

                def alive(*_: object, done: int = done) -> None:
                    progress("Checking slides", done, len(listings))

                try:
                    slide = open_slide(listing.path, **listing.options)
                    status = (
                        result_cache.status(listing.path, slide, alive)
                        if result_cache
                        else SlideStatus(slide.fingerprint)
                    )
                except (InputError, OSError, MemoryError, RuntimeError) as error:
                    status = SlideStatus(error=str(error))
                waiting.append((listing.path, status))

        self.runner.start(job, lambda _: self._hand_over())

    def _hand_over(self) -> None:
        if self._waiting:
            self.statuses_ready.emit(
                dict(self._waiting.popleft() for _ in range(len(self._waiting)))
            )
