"""Which parts of each slide have been looked at closely."""

import numpy as np

from napari_mshan.io.slide import Slide

CELLS = 128
"""Along a slide's longer side."""
COARSEST = 2.0
"""The most pixels of a field, or of a scan's tile, in one of the screen, for a close look."""


class Coverage:
    def __init__(self) -> None:
        self._seen: dict[tuple[str, tuple[int, int]], np.ndarray] = {}

    def seen(self, slide: Slide) -> np.ndarray:
        """(y, x) booleans, over the whole slide."""
        cells = np.ceil(np.multiply(slide.shape, CELLS / max(slide.shape))).astype(int)
        return self._seen.setdefault((slide.fingerprint, slide.shape), np.zeros(cells, bool))

    def look(self, slide: Slide, corner: np.ndarray, size: np.ndarray, screen: float) -> None:
        """Note a view, in the slide's pixels, that is `screen` pixels high."""
        if size[0] / screen <= COARSEST * slide.fields[0].zoom:
            seen = self.seen(slide)
            ends = np.multiply([corner, corner + size], np.divide(seen.shape, slide.shape))
            (top, left), (bottom, right) = ends.round().clip(0).astype(int)
            seen[top:bottom, left:right] = True
