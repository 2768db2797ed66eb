"""What a linear probe found. Each component initialises its own weights from it."""

from typing import Literal, NamedTuple

from torch import Tensor


class MatchedFilter(NamedTuple):
    """A linear filter whose best window on a slide tells one class from the normal one."""

    kind: Literal["spectrum", "texture"]
    """Whether it weighs the components, or their local contrast."""
    window: int | None
    """Cells a side; None for the mean of the whole slide."""
    weights: Tensor
    centre: Tensor
    normal_peak: float
    class_peak: float
    """The mean, over slides, of the highest `(window - centre) @ weights`."""
    separation: float


class FilterBank(NamedTuple):
    field_side: int
    """The usual shorter side of a field, binned."""
    directions: Tensor
    """(direction, component): where fields vary most against their noise, the clearest first."""
    contrast_centre: Tensor
    contrast_whitening: Tensor
    filters: dict[int, MatchedFilter]
    """By class, where one separates it."""
