"""Turning cached slides into batches of bounded size."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from napari_mshan.models.network import Batch, Network, Tiles, slabs, stacked
from napari_mshan.models.tiled import tile_starts
from napari_mshan.training.augmentation import Augmenter
from napari_mshan.training.cache import Cache

PIECE_SIDE, OVERLAP = 128, 16
"""For a network with no tile of its own, fields are cut into pieces of at most this side."""
BAG_PIXELS = 20 * PIECE_SIDE**2
"""A larger slide trains on its highest-scoring pieces, and a few others at random."""
FEWEST_IN_BAG = 20


def embed(network: Network, fields: Iterable[np.ndarray]) -> Tiles:
    device = next(network.parameters()).device
    parts = (
        field[rows.start : rows.stop] for field in fields for rows, _ in slabs(*field.shape[:2])
    )
    stacks = stacked(torch.from_numpy(part).to(device) for part in parts)
    return Tiles.joined([network.encode_components(stack.float()).tiles for stack in stacks])


class TrainingSet:
    """The training slides, cut into pieces. A bag is an array of pieces' numbers."""

    def __init__(
        self,
        cache: Cache,
        indices: np.ndarray,
        labels: np.ndarray,
        augmenter: Augmenter,
        tile: int | None,
    ) -> None:
        self.cache, self.indices, self.labels, self.augmenter = (
            cache,
            indices,
            labels[indices],
            augmenter,
        )
        counts = np.bincount(self.labels)
        self.weights = (len(indices) / (np.count_nonzero(counts) * counts[self.labels])).astype(
            np.float32
        )
        self._binning, self._tile = cache.projector.binning, tile
        tables = [self._table(cache.shapes(index)) for index in indices]
        self._pieces = np.concatenate(tables)
        self.starts = np.cumsum([0, *map(len, tables)])
        self.slide_of = np.repeat(np.arange(len(indices)), np.diff(self.starts))
        self.piece_pixels = float(self._pieces[:, 3:].prod(axis=1).mean())
        self.room = max(FEWEST_IN_BAG, int(BAG_PIXELS / self._binning**2 / self.piece_pixels))
        self.scores = torch.zeros(len(self._pieces), len(counts) - 1)
        """Each piece's recent logits against the normal class."""
        self.targets = torch.zeros_like(self.scores)

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def pixels_per_epoch(self) -> float:
        return float(np.minimum(np.diff(self.starts), self.room).sum() * self.piece_pixels)

    def larger_than(self, room: int) -> np.ndarray:
        return np.flatnonzero(np.diff(self.starts) > room)

    @torch.no_grad()
    def score(
        self, network: Network, slides: Sequence[int], rng: np.random.Generator
    ) -> torch.Tensor:
        """New `scores` for these slides' pieces, and zeros for the rest.

        Each is scored in a fresh augmented view, which a network cannot have learnt by heart.
        """
        scores, device = torch.zeros_like(self.scores), next(network.parameters()).device
        numbers = np.flatnonzero(np.isin(self.slide_of, slides))
        size = max(1, int(100_000 / self.piece_pixels))
        for start in range(0, len(numbers), size):
            chosen = numbers[start : start + size]
            logits = network.classify(
                *network.bags(self.batch(list(chosen[:, None]), 0, device, rng))
            ).logits
            scores[chosen] = (logits[:, 1:] - logits[:, :1]).cpu()
        return scores

    def bags(self, room: int, rng: np.random.Generator) -> list[np.ndarray]:
        """One bag of at most `room` pieces for each slide, in random order.

        Choosing pieces by score, and not at random, keeps the nest that gave a slide its label.
        """
        bags = []
        for slide in rng.permutation(len(self)):
            numbers = np.arange(self.starts[slide], self.starts[slide + 1])
            if room < len(numbers):
                label, own = self.labels[slide], self.scores[numbers].numpy()
                ranked = numbers[
                    np.argsort(-(own[:, label - 1] if label else own.max(axis=1)), kind="stable")
                ]
                best = room - room // 4
                numbers = np.sort(
                    np.r_[ranked[:best], rng.choice(ranked[best:], room - best, replace=False)]
                )
            bags.append(numbers)
        return bags

    def batch(
        self,
        bags: Sequence[np.ndarray],
        progress: float,
        device: torch.device,
        rng: np.random.Generator,
    ) -> Batch:
        slides = self.slide_of[[bag[0] for bag in bags]]
        numbers = np.full((len(bags), max(map(len, bags))), -1)
        by_shape = defaultdict(list)
        for owner, (slide, bag) in enumerate(zip(slides, bags, strict=True)):
            numbers[owner, : len(bag)] = bag
            fields = self.cache.fields(self.indices[slide])
            for place, (field, top, left, height, width) in enumerate(self._pieces[bag].tolist()):
                by_shape[height, width].append(
                    (owner, place, fields[field][top : top + height, left : left + width])
                )
        gain, offset = self.augmenter.spectral(len(bags), rng)
        stacks: list[torch.Tensor] = []
        slots = np.full_like(numbers, -1)
        for group in by_shape.values():
            owners, places, pieces = map(list, zip(*group, strict=True))
            slots[owners, places] = sum(map(len, stacks)) + np.arange(len(group))
            stack = torch.from_numpy(np.stack(pieces)).to(device)
            stacks.append(self.augmenter.apply(stack, gain[owners], offset[owners], rng))
        arrays = (slots, self.labels[slides], self.weights[slides], self.targets.numpy()[numbers])
        tensors = [torch.from_numpy(array).to(device) for array in arrays]
        return Batch(stacks, progress, *tensors)

    def _table(self, shapes: list[tuple[int, int]]) -> np.ndarray:
        """A row for each piece: its field, top, left, height and width."""
        rows = []
        for field, shape in enumerate(shapes):
            (tops, height), (lefts, width) = map(self._spans, shape)
            rows += [(field, top, left, height, width) for top in tops for left in lefts]
        return np.array(rows, np.int32)

    def _spans(self, side: int) -> tuple[list[int], int]:
        if self._tile:
            return tile_starts(side, self._tile), min(side, self._tile)
        most, overlap = PIECE_SIDE // self._binning, OVERLAP // self._binning
        count = max(1, math.ceil((side - overlap) / (most - overlap)))
        length = math.ceil((side + (count - 1) * overlap) / count)
        return [index * (side - length) // max(1, count - 1) for index in range(count)], length
