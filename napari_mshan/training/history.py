"""A run's table of epochs, which another program may have open."""

import time
from dataclasses import dataclass, field

from napari_mshan.errors import InputError
from napari_mshan.io.outputs import set_aside, write_outputs
from napari_mshan.io.tables import table_bytes
from napari_mshan.runs import Run
from napari_mshan.training.schedule import Epoch

RETRY_SECONDS = 30


@dataclass
class History:
    run: Run
    fits: dict[str, list[Epoch]] = field(default_factory=dict)
    _next_try: float = 0

    def update(self) -> None:
        """Training goes on whether or not it can be written."""
        if time.monotonic() >= self._next_try and not self._written(self.run.history.name):
            self._next_try = time.monotonic() + RETRY_SECONDS

    def finish(self) -> list[str]:
        """Write it for the last time, and return any warning."""
        if self._written(name := self.run.history.name):
            return []
        self._write(spare := self.run.history.with_suffix(".final.csv").name)
        return [f"{name} could not be replaced, so the whole history is in {spare}."]

    def _written(self, name: str) -> bool:
        try:
            self._write(name)
        except InputError:
            return False
        return True

    def _write(self, name: str) -> None:
        rows = [(fit, *epoch) for fit, epochs in self.fits.items() for epoch in epochs]
        set_aside(self.run.folder, name)
        write_outputs(self.run.folder, {name: table_bytes(("fit", *Epoch._fields), rows)})
