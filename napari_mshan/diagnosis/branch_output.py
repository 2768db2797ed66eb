"""What each branch of a model makes of a slide."""

from typing import NamedTuple

import numpy as np


class BranchOutput(NamedTuple):
    logits: np.ndarray
    """(class,)."""
    field_logits: np.ndarray
    """(field, class): from each field alone."""
    maps: list[np.ndarray] | None = None
    """For each field, (class, y, x): attention, then the evidence for each class but the normal."""
