"""The learning rate, the best epoch and when to stop: all functions of the history so far."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_mshan.settings.pipeline import TrainingSettings

PLANNED_STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 800, 24, 150
TILE_BUDGET, TILE_EPOCHS = 1.8e11, (5, 40)
"""For an encoder of tiles: the work of a whole run, and its fewest and most epochs."""
FIELD_BUDGET, FIELD_EPOCHS = 3e8, 10
"""For an encoder of whole fields beside a pretrained one: a run's pixels, and its fewest epochs.

A spectral signature is found early. Later epochs go on shape, which the other reads better.
"""
FROZEN_STEPS, FROZEN_EPOCHS = 160, (4, 80)
"""An aggregator on frozen features starts from a linear probe, and would soon overfit."""
TOLERANCE, NEARLY_ALL = 0.03, 0.999
PLATEAU_EPOCHS, PLATEAU_FACTOR = 10, 0.5


class Epoch(NamedTuple):
    epoch: int
    train_loss: float
    val_loss: float
    """NaN without validation slides."""
    val_auc: float
    val_accuracy: float
    seconds: float
    val_instance_auc: float = math.nan
    """NaN unless the classes of those slides' fields are known."""


@dataclass(frozen=True)
class Schedule:
    settings: TrainingSettings
    slides: int
    work: float = 0
    """For an encoder of tiles: its cost, times the pixels in one epoch of all the run's fits."""
    probe_labels: bool = False
    """Whether a spectral filter gives the first pseudo-labels, which are then right early."""
    pixels: float = 0
    """For an encoder of whole fields: those in one epoch of all the fits, or 0 for no limit."""
    frozen: bool = False
    last_phase: float = 0
    """The share of training at which the last phase begins. No earlier epoch is kept."""

    @property
    def epochs(self) -> int:
        steps = math.ceil(self.slides / (self.settings.batch_size * self.settings.accumulation))
        planned = min(max(PLANNED_STEPS // steps, FEWEST_EPOCHS), MOST_EPOCHS)
        if self.work:
            affordable = TILE_BUDGET / self.work
            planned = int(np.clip(affordable, *TILE_EPOCHS))
        elif self.frozen:
            planned = int(np.clip(FROZEN_STEPS // steps, *FROZEN_EPOCHS))
        elif self.pixels:
            planned = min(planned, max(int(FIELD_BUDGET / self.pixels), FIELD_EPOCHS))
        return self.settings.epochs or self.settings.max_epochs or planned

    def spent(self, history: Sequence[Epoch]) -> float:
        """The share of the epochs, or of the time if that is more. Phases begin by it."""
        if 0 < len(history) == self.epochs - 1:  # however few the epochs, the last phase runs
            return NEARLY_ALL
        return max(len(history) / self.epochs, min(self._share_of_time(history), NEARLY_ALL))

    def rate(self, history: Sequence[Epoch], within: float) -> float:
        """The learning rate at the share `within` of the epoch that follows `history`."""
        now, warmup = len(history) + within, min(self.settings.warmup_epochs, self.epochs / 4)
        if now < warmup:
            return self.settings.learning_rate * now / warmup
        if self.settings.schedule == "constant":
            return self.settings.learning_rate
        if self.settings.schedule == "cosine":
            fall = (now - warmup) / (self.epochs - warmup)
            return self.settings.learning_rate * (0.51 + 0.49 * math.cos(math.pi * fall))
        rate, best, waited = self.settings.learning_rate, math.inf, 0
        for epoch in history[int(warmup) :]:
            best, waited = (epoch.val_loss, 0) if epoch.val_loss < best else (best, waited + 1)
            if waited > PLATEAU_EPOCHS:
                rate, waited = rate * PLATEAU_FACTOR, 0
        return rate

    def best(self, history: Sequence[Epoch]) -> int:
        """The index of the epoch to keep.

        Under the cosine schedule the first half does not count: a small validation set is often
        classified perfectly long before the margins that large slides need have formed. For the
        same reason the latest epoch wins among those that are nearly the best.
        """
        if self.settings.monitor == "none":
            return len(history) - 1
        cosine = self.settings.schedule == "cosine"
        # Tile scores that start from slide labels converge later still.
        settled = self.epochs * (0.25 if self.probe_labels else 0.85 if self.work else 0.5)
        first = max(int(settled) if cosine else 0, self._before_last_phase(history))
        first = min(first, len(history) - 1)
        if self.settings.monitor == "accuracy":
            return first + int(np.nan_to_num([e.val_accuracy for e in history[first:]]).argmax())
        losses = np.nan_to_num([epoch.val_loss for epoch in history[first:]], nan=np.inf)
        limit = losses.min() * 1.25 + TOLERANCE if cosine else losses.min()
        return first + int(np.flatnonzero(losses <= limit)[-1])

    def finished(self, history: Sequence[Epoch]) -> bool:
        if not history or len(history) >= self.epochs:
            return bool(history)
        if self.settings.epochs:
            return False
        if self._before_last_phase(history) == len(history):
            return False
        waited = len(history) - 1 - self.best(history)
        return self._share_of_time(history) >= 1 or waited >= self.settings.patience

    def _share_of_time(self, history: Sequence[Epoch]) -> float:
        minutes = None if self.settings.epochs else self.settings.minutes
        return sum(epoch.seconds for epoch in history) / (60 * (minutes or math.inf))

    def _before_last_phase(self, history: Sequence[Epoch]) -> int:
        """The number of epochs that ran without it."""
        return bisect_left(
            range(len(history)), self.last_phase, key=lambda n: self.spent(history[:n])
        )
