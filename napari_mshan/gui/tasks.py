"""Running a job off the GUI thread, with progress and cancel."""

import logging
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from typing import Any

from qtpy.QtCore import QObject, Qt, QTimer, Signal

from napari_mshan.errors import InputError
from napari_mshan.progress import Progress


class Cancelled(Exception):
    """Raised inside a job, by its progress callback."""


class TaskRunner(QObject):
    """Runs one job at a time. A new job cancels the last, whose answer is then dropped."""

    progressed = Signal(str, int, int)
    failed = Signal(str)
    raised = Signal(Exception)
    """The error itself, after `failed` has given its message."""
    busy_changed = Signal(bool)
    _arrived = Signal(object, object)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._stop: threading.Event | None = None
        self._arrived.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    @property
    def busy(self) -> bool:
        return self._stop is not None

    def start(self, job: Callable[[Progress], Any], then: Callable[[Any], Any]) -> None:
        """Run `job` in a thread, and give its answer to `then` on the GUI thread.

        If `then` is a generator, the window handles its events at each `yield`.
        """
        self.cancel()
        stop = self._stop = threading.Event()

        def send(action: Callable[[], None]) -> None:
            with suppress(RuntimeError):  # the window has closed
                self._arrived.emit(stop, action)

        def progress(stage: str, done: int, total: int) -> None:
            if stop.is_set() or not threading.main_thread().is_alive():
                raise Cancelled
            send(lambda: self.progressed.emit(stage, done, total))

        def work() -> None:
            try:
                answer = job(progress)
            except Cancelled:
                return
            except Exception as error:
                if not isinstance(error, InputError):
                    logging.getLogger(__name__).exception("A background job failed")
                send(partial(self._fail, stop, error))
            else:
                send(lambda: self._step(stop, then(answer)))

        self.busy_changed.emit(True)
        threading.Thread(target=work, name="mshan-job").start()

    def cancel(self) -> None:
        if self._stop:
            self._stop.set()
            self._stop = None
            self.busy_changed.emit(False)

    def _deliver(self, stop: threading.Event, action: Callable[[], None]) -> None:
        if stop is self._stop:
            action()

    def _fail(self, stop: threading.Event, error: Exception) -> None:
        expected = isinstance(error, InputError)
        self.failed.emit(str(error) if expected else f"{type(error).__name__}: {error}")
        self.raised.emit(error)
        self._step(stop, None)

    def _step(self, stop: threading.Event, steps: object) -> None:
        unfinished = False
        try:
            if stop is self._stop and isinstance(steps, Generator):
                unfinished = next(steps, stop) is not stop
        finally:
            if unfinished:
                QTimer.singleShot(20, lambda: self._step(stop, steps))
            elif stop is self._stop:
                self.cancel()
