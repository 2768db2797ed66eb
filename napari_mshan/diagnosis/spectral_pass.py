"""Streaming a slide through the preprocessor and the spectral network."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from napari_mshan.diagnosis.branch_output import BranchOutput
from napari_mshan.diagnosis.maps import map_step
from napari_mshan.io.bag import BagTiles
from napari_mshan.io.slide import Slide
from napari_mshan.models.bags import Instances
from napari_mshan.models.chunks import Chunk, chunks_of
from napari_mshan.models.devices import Budget
from napari_mshan.models.model import Model
from napari_mshan.models.preprocessor import FieldBatch, Preprocessor
from napari_mshan.models.workers import in_parallel
from napari_mshan.progress import Progress, following
from napari_mshan.spectra.domain import Domain, FieldStatistics, SlideStatistics
from napari_mshan.spectra.feature_domain import feature_statistics


class Encoded(NamedTuple):
    """All that is kept of a chunk."""

    instances: torch.Tensor
    maps: np.ndarray
    statistics: list[FieldStatistics]


def measure(slide: Slide, reader: Preprocessor, domain: Domain, budget: Budget) -> SlideStatistics:
    """The domain statistics alone, which need only a few rows of each field."""
    if isinstance(slide.fields, BagTiles):
        return feature_statistics(slide.fields.blocks(), domain)

    def sample(chunk: Chunk) -> list[FieldStatistics]:
        return reader.statistics(FieldBatch(*slide.fields[chunk.fields]), domain)

    chunks = list(chunks_of(slide.fields, reader, budget.pixels, whole=True))
    measured = in_parallel(sample, chunks, budget.workers, budget.device)
    return SlideStatistics.of([field for fields in measured for field in fields])


def read_spectra(
    slide: Slide, model: Model, budget: Budget, progress: Progress
) -> tuple[BranchOutput, SlideStatistics]:
    assert model.network
    chunks, encoded = _encode(slide, model, budget, progress)
    instances = Instances.padded([encoding.instances for encoding in encoded])
    alone = model.network.aggregator.field_logits(*instances).numpy()
    owners = [index for chunk in chunks for index in range(chunk.fields.start, chunk.fields.stop)]
    # A very large field comes in blocks of rows, and takes the log-odds of its best.
    field_logits = np.full((len(slide.fields), alone.shape[1]), -np.inf)
    np.maximum.at(field_logits, owners, alone - alone[:, :1])
    blocks: list[list[np.ndarray]] = [[] for _ in field_logits]
    for index, maps in zip(owners, (maps for part in encoded for maps in part.maps), strict=True):
        blocks[index].append(maps)
    output = BranchOutput(
        model.network.slide_logits(instances).numpy(),
        field_logits,
        [np.concatenate(field_blocks, axis=1) for field_blocks in blocks],
    )
    return output, SlideStatistics.of([field for part in encoded for field in part.statistics])


def _encode(
    slide: Slide, model: Model, budget: Budget, progress: Progress
) -> tuple[list[Chunk], list[Encoded]]:
    """The encoder's linear bottleneck folds into the projection."""
    assert model.network
    network, basis, device = model.network, model.basis, budget.device
    if network.encoder.bottleneck:
        basis = replace(
            basis, projection=basis.projection @ network.encoder.bottleneck.matrix.numpy().T
        )
    if device.type != "cpu":
        network = copy.deepcopy(network).to(device)
    preprocessor = model.preprocessor(basis, budget.values).to(device)
    stride, coarser = network.encoder.stride, map_step(slide, model.step) // model.step

    @torch.inference_mode()
    def encode(chunk: Chunk) -> Encoded:
        field_batch = FieldBatch(*slide.fields[chunk.fields])
        encoding = network.encoder.encode(preprocessor(field_batch, chunk.rows).permute(0, 3, 1, 2))
        attention, evidence = network.aggregator.maps(encoding)
        maps = torch.cat([attention[:, None], evidence], dim=1)
        maps = maps[:, :, (chunk.kept.start - chunk.rows.start) // stride :]
        maps = F.avg_pool2d(maps[:, :, : len(chunk.kept[::stride])], coarser, ceil_mode=True)
        statistics = [] if chunk.kept.start else preprocessor.statistics(field_batch, model.domain)
        return Encoded(network.aggregator.instances(encoding).cpu(), maps.cpu().numpy(), statistics)

    chunks = list(chunks_of(slide.fields, preprocessor, budget.pixels))
    encoded = in_parallel(encode, chunks, budget.workers, device)
    return chunks, list(following(encoded, len(chunks), "Diagnosing", progress))
