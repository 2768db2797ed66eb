"""Streaming a slide through a pretrained encoder and its aggregator."""

import copy
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_mshan.diagnosis.branch_output import BranchOutput
from napari_mshan.diagnosis.maps import map_step
from napari_mshan.io.bag import BLOCK_TILES, BagTiles
from napari_mshan.io.slide import Slide
from napari_mshan.models.aggregator import cell_evidence
from napari_mshan.models.bags import Instances
from napari_mshan.models.colour_tiles import Strip
from napari_mshan.models.devices import Budget
from napari_mshan.models.model import Model
from napari_mshan.models.pretrained import pooled
from napari_mshan.models.shape import ShapeBranch
from napari_mshan.models.workers import in_parallel
from napari_mshan.progress import Progress, following


def read_shape(slide: Slide, model: Model, budget: Budget, progress: Progress) -> BranchOutput:
    assert model.shape and model.card.pretrained
    encoder, branch, tiles = model.card.pretrained.load(progress), model.shape, model.colour_tiles()
    if budget.device.type != "cpu":
        encoder = copy.deepcopy(encoder).to(budget.device)
        branch = copy.deepcopy(branch).to(budget.device)

    @torch.inference_mode()
    def encode(batch: list[Strip]) -> tuple[Tensor, Tensor]:
        maps = encoder(tiles.read(slide.fields, batch).to(budget.device))
        projected = branch.project(pooled(maps))
        evidence = _evidence(branch, projected, branch.project_maps(maps))
        return branch.instances(projected).cpu(), evidence.cpu()

    batches = list(tiles.batches(slide.fields, encoder, budget.colour_pixels))
    answers = in_parallel(encode, batches, budget.workers, budget.device)
    instances, evidence = zip(
        *following(answers, len(batches), "Reading shape", progress), strict=True
    )
    cells = (tile for stack in evidence for tile in stack)
    step, counts, maps = map_step(slide, model.step), [], []
    for field in slide.fields:
        rows, columns = tiles.grid(field)
        mosaic = torch.cat(
            [torch.cat([next(cells) for _ in range(columns)], dim=2) for _ in range(rows)], dim=1
        )
        size = [len(span[::step]) for span in tiles.window(field)]
        values = F.interpolate(mosaic[None], size, mode="bilinear", antialias=True)[0]
        maps.append(torch.cat([values.amax(0, keepdim=True).sigmoid(), values]).numpy())
        counts.append(rows * columns)
    return _pooled(model.shape, torch.cat(instances), counts, maps)


def read_bag(tiles: BagTiles, branch: ShapeBranch, progress: Progress) -> BranchOutput:
    """Each tile is a field, with a map of one value."""
    blocks = following(tiles.blocks(), -(-len(tiles) // BLOCK_TILES), "Reading features", progress)
    projected = [branch.project(torch.from_numpy(features)) for features in blocks]
    logits = torch.cat(list(map(branch.tile_logits, projected)))
    evidence = logits[:, 1:] - logits[:, :1]
    maps = torch.cat([evidence.amax(1, keepdim=True).sigmoid(), evidence], dim=1)[..., None, None]
    return BranchOutput(
        branch.pool(torch.cat(projected)).numpy(), logits.numpy(), list(maps.numpy())
    )


def _pooled(
    branch: ShapeBranch, instances: Tensor, counts: list[int], maps: list[np.ndarray]
) -> BranchOutput:
    """From every tile's instances, and the number of tiles in each field."""
    runs = [(count, len(list(alike))) for count, alike in groupby(counts)]
    stacks = instances.split([count * fields for count, fields in runs])
    field_logits = [
        branch.network.aggregator.field_logits(
            *Instances.padded([stack.reshape(fields, -1, stack.shape[-1])])
        )
        for stack, (_, fields) in zip(stacks, runs, strict=True)
    ]
    logits = branch.network.slide_logits(Instances.padded([instances]))
    return BranchOutput(logits.numpy(), torch.cat(field_logits).numpy(), maps)


def _evidence(branch: ShapeBranch, tiles: Tensor, cells: Tensor) -> Tensor:
    """(tile, K - 1, h, w), from projected tiles and their cells, (tile, h, w, D).

    The aggregator has only seen whole tiles, so each cell is first averaged with its neighbours.
    """
    smooth = F.avg_pool2d(cells.permute(0, 3, 1, 2), 3, 1, 1, count_include_pad=False)
    logits = branch.tile_logits(torch.cat([tiles, smooth.permute(0, 2, 3, 1).flatten(0, 2)]))
    whole, parts = (logits[:, 1:] - logits[:, :1]).tensor_split([len(tiles)])
    parts = parts.unflatten(0, cells.shape[:3]).permute(0, 3, 1, 2)
    return cell_evidence(parts, whole[..., None, None])
