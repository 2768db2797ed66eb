"""Fitting an aggregator on a pretrained encoder's features."""

import math
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_mshan.io.outlines import UNKNOWN
from napari_mshan.models.shape import ShapeBranch
from napari_mshan.settings.pipeline import TrainingSettings
from napari_mshan.training.batches import FEWEST_TILES, TileSource
from napari_mshan.training.context import RunContext
from napari_mshan.training.fit_data import BagData, PixelData
from napari_mshan.training.loop import Trainer, best_scores
from napari_mshan.training.probe.frozen import fit_probe
from napari_mshan.training.schedule import Schedule
from napari_mshan.training.tile_table import TileTable

PROBE_FOLDS, PROBE_VALUES = 5, 80_000_000
"""The probe of a larger cohort is fitted on an even sample of its tiles."""
BAG_TILES = 1000


class FeatureSet(TileSource):
    """Projected features in memory, (view, tile, D). A tile's augmentation is one of its views."""

    def __init__(
        self,
        slides: list[Tensor],
        labels: np.ndarray,
        classes: int,
        settings: TrainingSettings,
        device: torch.device,
    ) -> None:
        shapes = [[(1, 1)] * features.shape[1] for features in slides]
        super().__init__(TileTable(shapes, labels, classes, 1, 1), BAG_TILES, settings, device)
        self.values, self.tiles_per_slide = torch.cat(slides, dim=1), FEWEST_TILES
        self.views = len(self.values) if settings.augment else 1
        if settings.linear_probe:
            scores = self.values[..., : classes - 1].mean(0)
            self.tiles.probe_scores = (scores - scores.mean(0)) / (scores.std(0) + 1e-12)

    def stacks(self, rows: np.ndarray, uniforms: np.ndarray) -> tuple[list[Tensor], np.ndarray]:
        present = rows >= 0
        views = (uniforms[:, : rows.shape[1], 0] * self.views).astype(int)
        tiles = self.values[views[present], rows[present]].to(self.device)
        return [tiles[:, None, None]], np.where(
            present, present.cumsum().reshape(rows.shape) - 1, -1
        )


class _Projected(NamedTuple):
    """The training slides under the probes that left them out, and the probe of them all."""

    slides: list[Tensor]
    tile_labels: list[np.ndarray | None]
    projection: Tensor
    offset: Tensor


def fit_shape(
    context: RunContext,
    name: str,
    folder: Path,
    source: BagData | PixelData,
    train: np.ndarray,
    val: np.ndarray,
    monitored: np.ndarray,
) -> ShapeBranch:
    """The history has the instance AUC of the `monitored` slides, which changes nothing."""
    cohort, settings, features = context.cohort, context.settings, context.features
    assert features
    labels, classes, device = cohort.labels[train], len(cohort.classes), context.fabric.device
    probe = context.shared.get(("probe", name), partial(_project, context, source, train))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.training.seed)
        branch = ShapeBranch(settings, features.width, classes)
    kept = (torch.arange(len(probe.offset)) >= classes - 1) | settings.training.linear_probe
    branch.projection.copy_(probe.projection * kept)
    branch.offset.copy_(probe.offset * kept)
    data = FeatureSet([s * kept for s in probe.slides], labels, classes, settings.training, device)
    if settings.training.linear_probe:
        branch.network.aggregator.start_from_logits()
    for slide, own in enumerate(probe.tile_labels):
        data.tiles.known_label[data.tiles.slide == slide] = UNKNOWN if own is None else own
    validation = [branch.project(source.features(index)[0]).to(device) for index in val]

    @torch.inference_mode()
    def validate(_: object) -> Tensor:
        logits = [branch.eval().pool(tiles).cpu() for tiles in validation]
        return torch.stack(logits) if logits else torch.zeros(0, classes)

    @cache
    def tiles_of(index: int) -> tuple[Tensor, list[int]]:
        return branch.project(features.augmented(index)[0]).to(device), features.tile_counts(index)

    def field_scores(index: int) -> np.ndarray:
        tiles, counts = tiles_of(index)
        return best_scores(branch.eval().tile_logits(tiles), counts)

    schedule = Schedule(settings.training, len(train), frozen=True)
    trainer = Trainer(
        branch.network, data, schedule, context.fabric, folder / f"{name}.safetensors"
    )
    monitor = context.instance_monitor(monitored, field_scores)
    context.run_trainer(name, trainer, validate, cohort.labels[val], monitor)
    return branch.cpu().eval()


def _project(context: RunContext, source: BagData | PixelData, train: np.ndarray) -> _Projected:
    """The aggregator learns from probe logits that never saw the slide's own label.

    Otherwise it would find the probe always right, and trust it too far.
    """
    cohort, features = context.cohort, context.features
    assert features
    labels, folds = cohort.labels[train], cohort.folds(train, PROBE_FOLDS)
    step = math.ceil(features.tile_count * features.views * features.width / PROBE_VALUES)
    inherited = context.parent and context.parent.shape
    prior = None
    if context.parent and inherited:
        prior = inherited.projection[:, : len(context.parent.classes) - 1]
    sampled = [source.features(index)[:, ::step].contiguous() for index in train]
    outlined = list(map(source.tile_labels, train.tolist()))
    known = [
        np.full(tiles.shape[1], UNKNOWN) if own is None else own[::step]
        for tiles, own in zip(sampled, outlined, strict=True)
    ]
    probe = fit_probe(sampled, labels, folds, len(cohort.classes), np.concatenate(known), prior)
    del sampled
    projected = [
        source.features(index) @ probe.projections[fold] + probe.offsets[fold]
        for index, fold in zip(train, folds, strict=True)
    ]
    return _Projected(projected, outlined, probe.projections[-1], probe.offsets[-1])
