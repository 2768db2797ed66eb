"""The work that the runs of a sweep have in common, done once."""

from collections.abc import Callable, Hashable
from typing import Any

from napari_mshan.settings.resolution import Settings


class SharedWork:
    """Results for one cohort that depend on neither the aggregator nor the training seed.

    They are dropped when a run reads the cohort in another way.
    """

    def __init__(self, *, keep: bool) -> None:
        self.keep = keep
        self._reading: object = None
        self._results: dict[Hashable, Any] = {}

    def begin(self, settings: Settings) -> None:
        recipe = settings.recipe
        encoders = (recipe.pretrained_encoder, bool(recipe.spectral_encoder), recipe.start_from)
        reading = (settings.cohort, settings.preprocessing, encoders, settings.training.drift)
        if reading != self._reading:
            self._reading = reading
            self.clear()

    def clear(self) -> None:
        self._results.clear()

    def get[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        if not self.keep:
            return compute()
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]
