"""What is known of each training tile. Samplers and losses read it, and nothing else."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch.nn import functional as F

from napari_mshan.io.outlines import UNKNOWN
from napari_mshan.models.encoder import tile_starts

LARGEST_TILE, OVERLAP = 128, 16
"""For an encoder that reads whole fields, training cuts them to at most this many pixels a side."""


class TileTable:
    """A row for each tile, slide by slide."""

    def __init__(
        self,
        shapes: Sequence[Sequence[tuple[int, int]]],
        slide_labels: np.ndarray,
        classes: int,
        tile: int | None,
        binning: int,
    ) -> None:
        """`shapes` holds each slide's binned fields."""
        boxes = [_boxes(fields, tile, binning) for fields in shapes]
        self.boxes = np.concatenate(boxes)
        """(tile, 5): the field, top, left, height and width."""
        self.slide = np.repeat(np.arange(len(boxes)), list(map(len, boxes)))
        self.slide_labels = slide_labels
        self.known_label = np.full(len(self.slide), UNKNOWN)
        """The tile's own class, where an annotation gives it."""
        self.assessed = np.ones(len(self.slide), bool)
        """A tile that could not be assessed is never sampled, scored or labelled."""
        self.scores = torch.zeros(len(self.slide), classes - 1)
        """The network's recent logits against the normal class."""
        self.probe_scores: torch.Tensor | None = None
        """The linear probe's, standardised, where it separates the classes."""
        self.pseudo_labels = torch.zeros_like(self.scores)

    def exclude(self, slide: int, regions: Mapping[int, np.ndarray]) -> None:
        """Leave out the tiles that lie mostly in a slide's unassessed `regions`, unless all do."""
        rows = np.flatnonzero((self.slide == slide) & bool(regions))
        spoilt = [
            field in regions and regions[field][top:, left:][:height, :width].mean() > 0.5
            for field, top, left, height, width in self.boxes[rows].tolist()
        ]
        if not all(spoilt):
            self.assessed[rows[spoilt]] = False

    def sample_outlined(self, most: int, rng: np.random.Generator) -> np.ndarray:
        """Tiles with a known label, about half of them diseased and at most `most` a slide."""
        labels = np.where(self.slide_labels[self.slide] == 0, 0, self.known_label)
        diseased, normal = (np.flatnonzero(self.assessed & k) for k in (labels > 0, labels == 0))
        outlined = len(np.unique(self.slide[self.known_label != UNKNOWN]))
        count = min(most * outlined // 2, max(len(diseased), outlined))
        return rng.permutation(np.r_[*(rng.permutation(k)[:count] for k in (diseased, normal))])

    @property
    def usable(self) -> np.ndarray:
        return np.flatnonzero(self.assessed)

    @property
    def counts(self) -> np.ndarray:
        """Each slide's usable tiles."""
        return np.bincount(self.slide[self.assessed], minlength=len(self.slide_labels))

    @property
    def mean_pixels(self) -> float:
        return float(self.boxes[:, 3:].prod(axis=1).mean())

    def targets(self, tiles: np.ndarray) -> torch.Tensor:
        """(..., K - 1): known labels, and pseudo-labels for the rest."""
        known = torch.from_numpy(self.known_label[tiles])
        labelled = F.one_hot(known.clamp(min=0), self.scores.shape[1] + 1)[..., 1:]
        return torch.where(known[..., None] == UNKNOWN, self.pseudo_labels[tiles], labelled)

    def sample_bags(
        self, size: int, rng: np.random.Generator, *, hard_mining: bool = True
    ) -> list[np.ndarray]:
        """One bag of at most `size` tiles for each slide, in random order.

        With `hard_mining`, three quarters are chosen by label and score, which keeps the nest that
        gave the slide its label. The rest are chosen at random.
        """
        by_slide, bags = np.split(self.usable, self.counts.cumsum()[:-1]), []
        for slide in rng.permutation(len(by_slide)):
            tiles, label = by_slide[slide], self.slide_labels[slide]
            if size < len(tiles):
                scores = self.scores[tiles].numpy()
                scores = scores[:, label - 1] if label else scores.max(axis=1)
                ranked = tiles[np.lexsort((-scores, self.known_label[tiles] <= 0))]
                best = (size - size // 4) * hard_mining
                tiles = np.sort(np.r_[ranked[:best], rng.choice(ranked[best:], size - best, False)])
            bags += [tiles] * bool(len(tiles))
        return bags


def _boxes(shapes: Sequence[tuple[int, int]], tile: int | None, binning: int) -> np.ndarray:
    def spans(side: int) -> tuple[list[int], int]:
        if tile:
            return tile_starts(side, tile), min(side, tile)
        most, overlap = LARGEST_TILE // binning, OVERLAP // binning
        count = max(1, math.ceil((side - overlap) / (most - overlap)))
        length = math.ceil((side + (count - 1) * overlap) / count)
        return tile_starts(side, length, count), length

    rows = []
    for field, shape in enumerate(shapes):
        (tops, height), (lefts, width) = map(spans, shape)
        rows += [(field, top, left, height, width) for top in tops for left in lefts]
    return np.array(rows, np.int32)
