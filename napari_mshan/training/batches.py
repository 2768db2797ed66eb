"""Turning cached slides into batches of bounded size."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from napari_mshan.io.outlines import known_labels
from napari_mshan.models.bags import Batch, Instances
from napari_mshan.models.chunks import row_blocks
from napari_mshan.models.devices import CPU_PIXELS, Budget
from napari_mshan.models.network import Network
from napari_mshan.settings.pipeline import TrainingSettings
from napari_mshan.training.augmentation import Augmenter, draw_uniforms
from napari_mshan.training.cache import Cache
from napari_mshan.training.tile_table import TileTable

BAG_PIXELS, FEWEST_IN_BAG = 20 * 128**2, 20
"""A larger slide trains on a sample of its tiles."""
FEWEST_TILES = 64
"""A phase of single tiles holds no bag in memory, and so can take more of each slide."""
STACK_PIXELS = 25_000


def embed(network: Network, fields: Iterable[np.ndarray], budget: Budget) -> Instances:
    """Encode cached fields in batches of one shape and a bounded size."""
    blocks = (
        field[rows.start : rows.stop]
        for field in fields
        for rows, _ in row_blocks(*field.shape[:2])
    )
    instances = []
    for (height, width, _), group in groupby(blocks, np.shape):
        alike, size = list(group), max(1, budget.pixels // (height * width))
        for start in range(0, len(alike), size):
            stack = torch.from_numpy(np.stack(alike[start : start + size])).to(budget.device)
            instances.append(network.instances(stack.float()))
    return Instances.padded(instances)


class TileSource(ABC):
    """What the training loop reads. A bag is an array of rows of the tile table."""

    has_masks = False

    def __init__(
        self, tiles: TileTable, bag_size: int, settings: TrainingSettings, device: torch.device
    ) -> None:
        """`bag_size` tiles a slide fit in memory."""
        self.tiles, self.labels, self.device = tiles, tiles.slide_labels, device
        counts = np.bincount(self.labels)
        balanced = len(self.labels) / (np.count_nonzero(counts) * counts[self.labels])
        self.weights = np.where(settings.balance_classes, balanced, 1).astype(np.float32)
        self.bag_size, self.hard_mining = settings.bag_tiles or bag_size, settings.hard_mining
        self.tiles_per_slide = max(self.bag_size, FEWEST_TILES)
        self.chunk = bag_size * settings.batch_size if self.bag_size > bag_size else None

    def sample_bags(self, size: int, rng: np.random.Generator) -> list[np.ndarray]:
        return self.tiles.sample_bags(size, rng, hard_mining=self.hard_mining)

    @abstractmethod
    def stacks(self, rows: np.ndarray, uniforms: np.ndarray) -> tuple[list[Tensor], np.ndarray]:
        """Augmented tiles, and the slot of each of `rows`, (bag, tile), where -1 is padding."""

    def batch(self, bags: Sequence[np.ndarray], uniforms: np.ndarray, progress: float) -> Batch:
        slides = self.tiles.slide[[bag[0] for bag in bags]]
        rows = np.full((len(bags), max(map(len, bags))), -1)
        for number, bag in enumerate(bags):
            rows[number, : len(bag)] = bag
        stacks, slots = self.stacks(rows, uniforms)
        arrays = (slots, self.labels[slides], self.weights[slides], self.tiles.targets(rows))
        places, labels, weights, targets = (torch.as_tensor(a).to(self.device) for a in arrays)
        chunk = self.chunk if self.chunk and sum(map(len, stacks)) > self.chunk else None
        return Batch(stacks, progress, places, labels, weights, targets, chunk=chunk)

    def outlined_batch(
        self, bags: Sequence[np.ndarray], uniforms: np.ndarray, progress: float
    ) -> Batch:
        """For bags of one tile, with their masks. Only a source that `has_masks` is asked."""
        raise NotImplementedError

    def batches_to_score(self, most: int) -> list[np.ndarray]:
        """The tiles of the slides that have more than `most`."""
        tiles = np.flatnonzero(self.tiles.assessed & (self.tiles.counts[self.tiles.slide] > most))
        size = max(1, int(CPU_PIXELS / self.tiles.mean_pixels))
        return [tiles[start : start + size] for start in range(0, len(tiles), size)]

    @torch.no_grad()
    def score(self, network: Network, tiles: np.ndarray, rng: np.random.Generator) -> Tensor:
        """Each tile is scored under a fresh augmentation, which a network cannot have memorised."""
        batch = self.batch(list(tiles[:, None]), draw_uniforms(len(tiles), 1, rng), progress=0)
        return network.aggregator.ranking_scores(*network.bags(batch)).cpu()


class TrainingSet(TileSource):
    """Reads the tiles of the training slides from the cache of preprocessed pixels."""

    def __init__(
        self,
        cache: Cache,
        indices: np.ndarray,
        labels: np.ndarray,
        augmenter: Augmenter,
        tile: int | None,
        masks: Sequence[list[np.ndarray] | None],
        settings: TrainingSettings,
    ) -> None:
        """`masks` holds the outlined classes in each slide's fields, where it has outlines."""
        self.cache, self.indices, self.augmenter, self.masks = cache, indices, augmenter, masks
        shapes, binning = list(map(cache.shapes, indices)), cache.preprocessor.binning
        tiles = TileTable(shapes, labels[indices], labels[indices].max() + 1, tile, binning)
        for slide, index in enumerate(indices):
            tiles.exclude(slide, cache.regions(index))
        bag_size = max(FEWEST_IN_BAG, int(BAG_PIXELS / binning**2 / tiles.mean_pixels))
        super().__init__(tiles, bag_size, settings, cache.budget.device)
        for slide in (slide for slide, fields in enumerate(masks) if fields):
            rows = np.flatnonzero(tiles.slide == slide)
            tiles.known_label[rows] = known_labels(list(map(self._mask, rows.tolist())))
        self.has_masks = bool((tiles.known_label[tiles.usable] > 0).any())

    @property
    def pixels_per_epoch(self) -> float:
        """A tile that is only scored costs a sixth of one that is also trained on."""
        counts = self.tiles.counts
        seen = (5 * np.minimum(counts, self.tiles_per_slide) + counts) / 6
        return float(seen.sum() * self.tiles.mean_pixels)

    def unaugmented(self, tiles: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Rows of the table, and their values in stacks, (tile, component, y, x)."""
        for (height, width), group in groupby(tiles, lambda n: self.tiles.boxes[n, 3:].tolist()):
            alike, size = np.array(list(group)), max(1, STACK_PIXELS // (height * width))
            for chosen in np.split(alike, range(size, len(alike), size)):
                stack = torch.from_numpy(np.stack(list(map(self._pixels, chosen))))
                yield chosen, stack.float().permute(0, 3, 1, 2)

    def stacks(self, rows: np.ndarray, uniforms: np.ndarray) -> tuple[list[Tensor], np.ndarray]:
        by_shape = defaultdict(list)
        for number, place in np.argwhere(rows >= 0).tolist():
            pixels = self._pixels(rows[number, place])
            by_shape[pixels.shape].append((number, place, pixels))
        gain, offset = self.augmenter.spectral(uniforms[:, 0])
        stacks: list[Tensor] = []
        slots = np.full_like(rows, -1)
        for group in by_shape.values():
            numbers, places, tiles = map(list, zip(*group, strict=True))
            slots[numbers, places] = sum(map(len, stacks)) + np.arange(len(group))
            stack = torch.from_numpy(np.stack(tiles)).to(self.device)
            stacks.append(
                self.augmenter.apply(
                    stack, gain[numbers], offset[numbers], uniforms[numbers, places]
                )
            )
        return stacks, slots

    def outlined_batch(
        self, bags: Sequence[np.ndarray], uniforms: np.ndarray, progress: float
    ) -> Batch:
        batch = self.batch(bags, uniforms, progress)
        masks = []
        for numbers in batch.slots[:, 0].argsort().split(list(map(len, batch.stacks))):
            stack = torch.from_numpy(np.stack([self._mask(bags[n][0]) for n in numbers.tolist()]))
            masks.append(self.augmenter.move(stack.to(self.device), uniforms[numbers.tolist(), 0]))
        return replace(batch, masks=masks)

    def _mask(self, tile: int) -> np.ndarray:
        """A slide with no outlines is asked only if it is normal."""
        field, top, left, height, width = self.tiles.boxes[tile].tolist()
        if not (fields := self.masks[int(self.tiles.slide[tile])]):
            return np.zeros((height, width), np.int8)
        return fields[field][top : top + height, left : left + width]

    def _pixels(self, tile: int) -> np.ndarray:
        field, top, left, height, width = self.tiles.boxes[tile].tolist()
        fields = self.cache.fields(self.indices[self.tiles.slide[tile]])
        return fields[field][top : top + height, left : left + width]
