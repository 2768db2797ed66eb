"""Each tile's embedding, with its place on the slide and its likeness to MS-HAN's prototypes."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional as F

from napari_mshan.diagnosis.bad_bands import marked
from napari_mshan.diagnosis.maps import FieldMaps
from napari_mshan.io.bag import BagTiles
from napari_mshan.io.slide import Slide
from napari_mshan.models.chunks import chunks_of
from napari_mshan.models.devices import Budget, within_memory
from napari_mshan.models.model import Model
from napari_mshan.models.network import Network
from napari_mshan.models.preprocessor import FieldBatch
from napari_mshan.models.pretrained import pooled
from napari_mshan.progress import silent

LEAST_WINDOW = 4
"""Cells a side. A smaller window shows too little tissue to be recognised."""


@dataclass(frozen=True, eq=False)
class Tiles:
    embeddings: np.ndarray
    """(tile, feature)."""
    fields: np.ndarray
    """(tile,): the index of each one's field."""
    boxes: np.ndarray
    """(tile, 4): the top, left, height and width, in its field's pixels."""
    evidence: np.ndarray
    """(tile,): at its centre."""
    assessed: np.ndarray
    cosines: np.ndarray | None
    """(tile, prototype)."""

    def on_slide(self, slide: Slide) -> np.ndarray:
        """The `boxes` in the mosaic's or the scan's pixels."""
        origins = np.array([field.origin for field in slide.fields])[self.fields]
        boxes = np.round(self.boxes * slide.fields[0].zoom).astype(int)
        return boxes + np.pad(origins, ((0, 0), (0, 2)))

    @property
    def slide_embedding(self) -> np.ndarray:
        """The mean of the assessed tiles, weighted by the softmax of their evidence."""
        return softmax(np.where(self.assessed, self.evidence, -1e9)) @ self.embeddings


class _Part(NamedTuple):
    embeddings: Tensor
    places: np.ndarray
    """(tile, 5): the field, then the box."""


def embed(
    evidence: FieldMaps, unassessed: FieldMaps | None, model: Model, device: torch.device
) -> Tiles:
    slide, weights = evidence.slide, model.card.fusion.weights
    by_shape = weights.get("shape", 0) > weights.get("network", 0)
    network = model.shape.network if model.shape and by_shape else model.network
    assert network

    @torch.inference_mode()
    def read(budget: Budget) -> tuple[Tensor, np.ndarray, Tensor | None]:
        parts = list((_by_shape if by_shape else _by_spectra)(slide, model, budget))
        embeddings = torch.cat([part.embeddings for part in parts])
        places = np.concatenate([part.places for part in parts])
        return embeddings, places, network.aggregator.prototype_cosines(embeddings)

    embeddings, places, cosines = within_memory(read, device)
    fields, boxes = places[:, 0], places[:, 1:]
    lost = _at_centres(unassessed, fields, boxes) if unassessed else np.zeros(len(boxes))
    return Tiles(
        embeddings.numpy(),
        fields,
        boxes,
        _at_centres(evidence, fields, boxes),
        lost < 0.5,
        None if cosines is None else cosines.numpy(),
    )


def _at_centres(maps: FieldMaps, fields: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    values, order = np.empty(len(fields), np.float32), np.argsort(fields, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(fields[order])) + 1):
        grid = maps.grids[fields[rows[0]]]
        centres = boxes[rows, :2] + boxes[rows, 2:] / 2 - [span.start for span in grid.window]
        cells = np.minimum(centres // grid.step, np.subtract(grid.values.shape, 1)).astype(int)
        values[rows] = grid.values[cells[:, 0], cells[:, 1]]
    return values


def _by_shape(slide: Slide, model: Model, budget: Budget) -> Iterator[_Part]:
    assert model.shape
    if isinstance(bag := slide.fields, BagTiles):
        features = torch.cat([model.shape.project(torch.from_numpy(b)) for b in bag.blocks()])
        yield _Part(features, np.array([(index, 0, 0, 1, 1) for index in range(len(bag))]))
        return
    assert model.card.pretrained
    encoder, tiles = model.card.pretrained.load(silent), model.colour_tiles()
    if budget.device.type != "cpu":
        encoder = copy.deepcopy(encoder).to(budget.device)
    fields = marked(slide, model, budget).fields
    for batch in tiles.batches(fields, encoder, budget.colour_pixels):
        features = pooled(encoder(tiles.read(fields, batch).to(budget.device))).cpu()
        places = [(field, top, left, *size) for field, top, lefts, size in batch for left in lefts]
        yield _Part(model.shape.project(features), np.array(places))


def _by_spectra(slide: Slide, model: Model, budget: Budget) -> Iterator[_Part]:
    assert model.network
    network, fields = copy.deepcopy(model.network), marked(slide, model, budget).fields
    network.to(budget.device)
    preprocessor = model.preprocessor(model.basis, budget.values).to(budget.device)
    for chunk in chunks_of(fields, preprocessor, budget.pixels):
        batch = FieldBatch(*fields[chunk.fields])
        embeddings, boxes = _encoded(network, preprocessor(batch, chunk.rows))
        boxes[:, 0] += chunk.rows.start
        middles = boxes[:, 0] + boxes[:, 2] // 2
        kept = (middles >= chunk.kept.start) & (middles < chunk.kept.stop)
        rows, columns = preprocessor.window(batch.first)
        boxes = boxes[kept] * preprocessor.binning
        boxes[:, 2:] = np.minimum(boxes[:, 2:], (len(rows), len(columns)) - boxes[:, :2])
        boxes[:, :2] += (rows.start, columns.start)
        for index, values in enumerate(embeddings, chunk.fields.start):
            yield _Part(values[kept], np.insert(boxes, 0, index, axis=1))


def _encoded(network: Network, components: Tensor) -> tuple[Tensor, np.ndarray]:
    """(F, tile, feature), and the tiles' boxes in binned pixels."""
    encoder, encoding = network.encoder, network.encode(components)
    embeddings, sides = encoding.embeddings, components.shape[1:3]
    if (window := network.aggregator.window) and not encoder.tile and encoder.local:
        window = max(window, LEAST_WINDOW)
        means = F.avg_pool2d(encoding.cells, window, ceil_mode=True)
        embeddings, step = means.flatten(2).mT, window * encoder.stride
        spans = [
            [(start, min(step, side - start)) for start in range(0, side, step)] for side in sides
        ]
    else:
        positions = (encoder.positions(side, torch.device("cpu")) for side in sides)
        spans = [[(int(tile[0]), len(tile)) for tile in axis] for axis in positions]
    boxes = [(top, left, height, width) for (top, height), (left, width) in product(*spans)]
    return embeddings.cpu(), np.array(boxes)
