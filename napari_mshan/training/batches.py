"""Turning cached slides into batches of bounded size."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from napari_mshan.models.network import Batch, Network, log_odds, stacked
from napari_mshan.training.augmentation import Augmenter
from napari_mshan.training.cache import Cache

PIECE_SIDE, OVERLAP = 128, 16
"""Large fields are cut into pieces of at most this many pixels a side, before binning."""
BAG_PIXELS = 20 * PIECE_SIDE**2
"""A larger slide trains on its highest-scoring pieces, and a few others at random."""


def embed(network: Network, fields: Iterable[np.ndarray]) -> torch.Tensor:
    """The embeddings of cached fields or pieces, (F, T, D)."""
    device = next(network.parameters()).device
    stacks = stacked(torch.from_numpy(field).to(device) for field in fields)
    return torch.cat([network.encode_components(stack.float()).tiles for stack in stacks])


class TrainingSet:
    """The training slides, whose pieces are numbered in one sequence."""

    def __init__(
        self, cache: Cache, indices: np.ndarray, labels: np.ndarray, augmenter: Augmenter
    ) -> None:
        self.cache, self.indices, self.labels, self.augmenter = (
            cache,
            indices,
            labels[indices],
            augmenter,
        )
        counts = np.bincount(self.labels)
        self.weights = len(indices) / (np.count_nonzero(counts) * counts[self.labels])
        self._binning = cache.projector.binning
        areas = [
            [
                (rows.stop - rows.start) * (columns.stop - columns.start)
                for shape in cache.shapes(i)
                for rows, columns in self._cuts(shape)
            ]
            for i in indices
        ]
        self.starts = np.cumsum([0, *map(len, areas)])
        self.room = np.array(
            [min(len(a), int(BAG_PIXELS / self._binning**2 / np.mean(a))) for a in areas]
        )
        self.scores = torch.zeros(int(self.starts[-1]))
        """How suspicious each piece of an oversized slide was when last scored."""

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def oversized(self) -> np.ndarray:
        return np.flatnonzero(self.room < np.diff(self.starts))

    def pieces(self, slide: int) -> list[np.ndarray]:
        fields = self.cache.fields(self.indices[slide])
        return [field[cut] for field in fields for cut in self._cuts(field.shape[:2])]

    @torch.no_grad()
    def score(self, network: Network, slides: Iterable[int]) -> torch.Tensor:
        """New `scores` for these slides, and zeros for the rest."""
        scores = torch.zeros_like(self.scores)
        for slide in slides:
            logits = network.field_logits(embed(network, self.pieces(slide)))
            scores[self.starts[slide] : self.starts[slide + 1]] = log_odds(logits).cpu()
        return scores

    def bags(self, rng: np.random.Generator) -> list[tuple[int, np.ndarray]]:
        """An epoch's bags, in random order: a slide, and the numbers of its pieces.

        Choosing pieces by score, and not at random, keeps the nest that gave a slide its label.
        """
        bags = []
        for slide in rng.permutation(len(self)):
            numbers, room = np.arange(self.starts[slide], self.starts[slide + 1]), self.room[slide]
            if room < len(numbers):
                ranked = numbers[np.argsort(-self.scores[numbers].numpy(), kind="stable")]
                best = room - room // 4
                numbers = np.r_[
                    ranked[:best], rng.choice(ranked[best:], room - best, replace=False)
                ]
            bags.append((slide, numbers))
        return bags

    def batch(
        self,
        bags: Sequence[tuple[int, np.ndarray]],
        progress: float,
        device: torch.device,
        rng: np.random.Generator,
    ) -> Batch:
        slides = [slide for slide, _ in bags]
        numbers = np.full((len(bags), max(len(own) for _, own in bags)), -1)
        opened = {slide: self.pieces(slide) for slide in set(slides)}
        by_shape = defaultdict(list)
        for bag, (slide, own) in enumerate(bags):
            numbers[bag, : len(own)] = own
            for slot, number in enumerate(own):
                piece = opened[slide][number - self.starts[slide]]
                by_shape[piece.shape].append((bag, slot, piece))
        gain, offset = self.augmenter.spectral(len(bags), rng)
        stacks: list[torch.Tensor] = []
        slots = np.full_like(numbers, -1)
        for group in by_shape.values():
            owners, places, pieces = map(list, zip(*group, strict=True))
            slots[owners, places] = sum(map(len, stacks)) + np.arange(len(group))
            stack = torch.from_numpy(np.stack(pieces)).to(device)
            stacks.append(self.augmenter.apply(stack, gain[owners], offset[owners], rng))
        arrays = (slots, self.labels[slides], self.weights[slides].astype(np.float32), numbers)
        tensors = [torch.from_numpy(array).to(device) for array in arrays]
        return Batch(stacks, progress, *tensors)

    def _cuts(self, shape: tuple[int, ...]) -> Iterator[tuple[slice, slice]]:
        """Equal, overlapping pieces that cover a field."""
        most, overlap = PIECE_SIDE // self._binning, OVERLAP // self._binning
        spans = []
        for side in shape:
            count = max(1, math.ceil((side - overlap) / (most - overlap)))
            length = math.ceil((side + (count - 1) * overlap) / count)
            starts = (i * (side - length) // max(1, count - 1) for i in range(count))
            spans.append([slice(start, start + length) for start in starts])
        return ((rows, columns) for rows in spans[0] for columns in spans[1])
