"""Turning cached slides into batches of bounded size."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
import torch

from napari_mshan.models.devices import CPU_PIXELS, Budget
from napari_mshan.models.network import Batch, Network, Tiles, slabs
from napari_mshan.models.tiled import tile_starts
from napari_mshan.training.augmentation import Augmenter, roll
from napari_mshan.training.cache import Cache

PIECE_SIDE, OVERLAP = 128, 16
"""For a network with no tile of its own, fields are cut into pieces of at most this side."""
BAG_PIXELS = 20 * PIECE_SIDE**2
"""A larger slide trains on its highest-scoring pieces, and a few others at random."""
FEWEST_IN_BAG = 20
PLAIN_PIXELS = 25_000
FEWEST_TILES = 64
"""A phase of tiles holds no bag in memory, and so can take more of each slide."""


def embed(network: Network, fields: Iterable[np.ndarray], budget: Budget) -> Tiles:
    """Encode cached fields in batches of one shape and a bounded size."""
    parts = (
        field[rows.start : rows.stop] for field in fields for rows, _ in slabs(*field.shape[:2])
    )
    found = []
    for (height, width, _), group in groupby(parts, np.shape):
        alike, size = list(group), max(1, budget.pixels // (height * width))
        for start in range(0, len(alike), size):
            stack = torch.from_numpy(np.stack(alike[start : start + size])).to(budget.device)
            found.append(network.encode_components(stack.float()).tiles)
    return Tiles.joined(found)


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
        self.cache = cache
        self.indices = indices
        self.labels = labels[indices]
        self.augmenter = augmenter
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
        self.tile_room = max(self.room, FEWEST_TILES)
        self.scores = torch.zeros(len(self._pieces), len(counts) - 1)
        """Each piece's recent logits against the normal class."""
        self.targets = torch.zeros_like(self.scores)
        self.prior: torch.Tensor | None = None
        """Scores from before any network, where there are good ones."""

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def pixels_per_epoch(self) -> float:
        """A piece that is only scored costs a sixth of one that is also trained on."""
        counts = np.diff(self.starts)
        seen = (5 * np.minimum(counts, self.tile_room) + counts) / 6
        return float(seen.sum() * self.piece_pixels)

    def start_from(self, scores: torch.Tensor | None) -> None:
        if scores is not None:
            self.prior = (scores - scores.mean(0)) / (scores.std(0) + 1e-12)

    def batches_to_score(self, room: int) -> list[np.ndarray]:
        """The pieces of the slides that have more than `room`."""
        numbers = np.flatnonzero(np.diff(self.starts)[self.slide_of] > room)
        size = max(1, int(CPU_PIXELS / self.piece_pixels))
        return [numbers[start : start + size] for start in range(0, len(numbers), size)]

    @torch.no_grad()
    def score(
        self, network: Network, numbers: np.ndarray, rng: np.random.Generator
    ) -> torch.Tensor:
        """Each piece is scored in a fresh view, which a network cannot have learnt by heart."""
        batch = self.batch(list(numbers[:, None]), roll(len(numbers), 1, rng), progress=0)
        logits = network.classify(*network.bags(batch)).logits
        return (logits[:, 1:] - logits[:, :1]).cpu()

    def plain(self, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """Pieces' numbers, and their unvaried values in stacks, (N, component, y, x)."""
        for (height, width), group in groupby(numbers, lambda n: self._pieces[n, 3:].tolist()):
            alike, size = np.array(list(group)), max(1, PLAIN_PIXELS // (height * width))
            for chosen in np.split(alike, range(size, len(alike), size)):
                stack = torch.from_numpy(np.stack(list(map(self._piece, chosen))))
                yield chosen, stack.float().permute(0, 3, 1, 2)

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

    def batch(self, bags: Sequence[np.ndarray], dice: np.ndarray, progress: float) -> Batch:
        device = self.cache.budget.device
        slides = self.slide_of[[bag[0] for bag in bags]]
        numbers = np.full((len(bags), max(map(len, bags))), -1)
        by_shape = defaultdict(list)
        for owner, bag in enumerate(bags):
            numbers[owner, : len(bag)] = bag
            for place, piece in enumerate(map(self._piece, bag)):
                by_shape[piece.shape].append((owner, place, piece))
        gain, offset = self.augmenter.spectral(dice[:, 0])
        stacks: list[torch.Tensor] = []
        slots = np.full_like(numbers, -1)
        for group in by_shape.values():
            owners, places, pieces = map(list, zip(*group, strict=True))
            slots[owners, places] = sum(map(len, stacks)) + np.arange(len(group))
            stack = torch.from_numpy(np.stack(pieces)).to(device)
            stacks.append(
                self.augmenter.apply(stack, gain[owners], offset[owners], dice[owners, places])
            )
        arrays = (slots, self.labels[slides], self.weights[slides], self.targets.numpy()[numbers])
        tensors = [torch.from_numpy(array).to(device) for array in arrays]
        return Batch(stacks, progress, *tensors)

    def _piece(self, number: int) -> np.ndarray:
        field, top, left, height, width = self._pieces[number].tolist()
        fields = self.cache.fields(self.indices[self.slide_of[number]])
        return fields[field][top : top + height, left : left + width]

    def _table(self, shapes: list[tuple[int, int]]) -> np.ndarray:
        """A row for each piece: its field, top, left, height and width."""
        rows = []
        for field, shape in enumerate(shapes):
            (tops, height), (lefts, width) = map(self._spans, shape)
            rows += [(field, top, left, height, width) for top in tops for left in lefts]
        return np.array(rows, np.int32)

    def _spans(self, side: int) -> tuple[list[int], int]:
        most, overlap = PIECE_SIDE // self._binning, OVERLAP // self._binning
        if self._tile:
            return tile_starts(side, self._tile), min(side, self._tile)
        count = max(1, math.ceil((side - overlap) / (most - overlap)))
        length = math.ceil((side + (count - 1) * overlap) / count)
        return tile_starts(side, length, count), length
