"""Streaming a slide through the preprocessor, and the spectral network if the model has one."""

import copy
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_mshan.diagnosis.branch_output import BranchOutput
from napari_mshan.diagnosis.maps import map_step
from napari_mshan.diagnosis.mask import LEAST_ASSESSED, Mask
from napari_mshan.io.slide import Slide
from napari_mshan.models.bags import Instances
from napari_mshan.models.chunks import Chunk, chunks_of
from napari_mshan.models.devices import Budget
from napari_mshan.models.model import Model
from napari_mshan.models.network import Network
from napari_mshan.models.preprocessor import Assessed, FieldBatch
from napari_mshan.models.screen import Fault
from napari_mshan.models.workers import in_parallel
from napari_mshan.progress import Progress, following
from napari_mshan.spectra.domain import FieldStatistics, SlideStatistics


class Encoded(NamedTuple):
    """All that is kept of a chunk."""

    counts: np.ndarray
    """(F, `Fault`)."""
    cells: np.ndarray
    """(F, 2, y, x), as in a `Mask`."""
    statistics: list[FieldStatistics]
    instances: Tensor | None = None
    maps: np.ndarray | None = None


def read_spectra(
    slide: Slide, model: Model, budget: Budget, progress: Progress
) -> tuple[BranchOutput | None, Mask, SlideStatistics]:
    chunks, encoded = _encode(slide, model, budget, progress)
    owners = [index for chunk in chunks for index in range(chunk.fields.start, chunk.fields.stop)]
    counts = np.concatenate([part.counts for part in encoded])
    totals = np.zeros((len(slide.fields), len(Fault)))
    np.add.at(totals, owners, counts)
    cells = _by_field(owners, [part.cells for part in encoded])
    mask = Mask(
        {index: cells[index] for index in np.flatnonzero(totals[:, 1:].any(axis=1)).tolist()},
        totals / totals.sum(axis=1, keepdims=True),
        totals.sum(axis=1) * model.card.settings.preprocessing.binning**2,
    )
    statistics = SlideStatistics.of([field for part in encoded for field in part.statistics])
    if not model.network:
        return None, mask, statistics
    instances = Instances.padded([p.instances for p in encoded if p.instances is not None])
    alone = model.network.aggregator.field_logits(*instances).numpy()
    # A very large field comes in blocks of rows, and takes the log-odds of its best.
    field_logits = np.full((len(slide.fields), alone.shape[1]), -np.inf)
    log_odds = alone - alone[:, :1]
    np.maximum.at(field_logits, owners, log_odds)
    if (kept := torch.from_numpy(counts[:, 0] >= LEAST_ASSESSED * counts.sum(axis=1))).any():
        instances = Instances(instances.values[kept], instances.mask[kept])
    maps = _by_field(owners, [part.maps for part in encoded if part.maps is not None])
    output = BranchOutput(model.network.slide_logits(instances).numpy(), field_logits, maps)
    return output, mask, statistics


def _by_field(owners: list[int], stacks: list[np.ndarray]) -> list[np.ndarray]:
    blocks = defaultdict(list)
    for index, block in zip(owners, (block for stack in stacks for block in stack), strict=True):
        blocks[index].append(block)
    return [np.concatenate(parts, axis=1) if parts[1:] else parts[0] for parts in blocks.values()]


def _encode(
    slide: Slide, model: Model, budget: Budget, progress: Progress
) -> tuple[list[Chunk], list[Encoded]]:
    """The encoder's linear bottleneck folds into the projection."""
    network, basis, device = model.network, model.basis, budget.device
    if network and network.encoder.bottleneck:
        basis = replace(
            basis, projection=basis.projection @ network.encoder.bottleneck.matrix.numpy().T
        )
    if network and device.type != "cpu":
        network = copy.deepcopy(network).to(device)
    preprocessor = model.preprocessor(basis if network else None, budget.values).to(device)
    cell = map_step(slide, model.step) // preprocessor.binning

    @torch.inference_mode()
    def encode(chunk: Chunk) -> Encoded:
        field_batch = FieldBatch(*slide.fields[chunk.fields])
        assessed = preprocessor.assess(field_batch, chunk.rows)
        statistics = [] if chunk.kept.start else preprocessor.statistics(field_batch)
        parts = _through(network, assessed.components, chunk, cell) if network else (None, None)
        return Encoded(*_summarised(assessed, chunk, cell), statistics, *parts)

    chunks = list(chunks_of(slide.fields, preprocessor, budget.pixels))
    encoded = in_parallel(encode, chunks, budget.workers, device)
    return chunks, list(following(encoded, len(chunks), "Diagnosing", progress))


def _through(
    network: Network, channels: Tensor, chunk: Chunk, cell: int
) -> tuple[Tensor, np.ndarray]:
    stride, encoding = network.encoder.stride, network.encoder.encode(channels.permute(0, 3, 1, 2))
    attention, evidence = network.aggregator.maps(encoding)
    maps = torch.cat([attention[:, None], evidence], dim=1)
    maps = maps[:, :, (chunk.kept.start - chunk.rows.start) // stride :]
    maps = F.avg_pool2d(maps[:, :, : len(chunk.kept[::stride])], cell // stride, ceil_mode=True)
    return network.aggregator.instances(encoding).cpu(), maps.cpu().numpy()


def _summarised(assessed: Assessed, chunk: Chunk, cell: int) -> tuple[np.ndarray, np.ndarray]:
    rows = np.s_[:, chunk.kept.start - chunk.rows.start : chunk.kept.stop - chunk.rows.start]
    faults, regions = assessed.faults[rows], assessed.regions[rows]
    counts = np.zeros((len(faults), len(Fault)))
    if not faults.any():
        counts[:, 0] = faults[0].numel()
        grid = (len(faults), 2, *(-(-side // cell) for side in faults.shape[1:]))
        return counts, np.broadcast_to(np.float32(0), grid)
    counts[:] = [field.flatten().bincount(minlength=len(Fault)).tolist() for field in faults]
    cells = F.avg_pool2d(torch.stack([faults > 0, regions], dim=1).float(), cell, ceil_mode=True)
    return counts, cells.cpu().numpy()
