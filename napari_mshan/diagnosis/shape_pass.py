"""Streaming a slide through a pretrained encoder and its aggregator."""

import copy
import math
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from napari_mshan.diagnosis.branch_output import BranchOutput
from napari_mshan.diagnosis.maps import map_step
from napari_mshan.diagnosis.mask import Mask
from napari_mshan.io.bag import BLOCK_TILES, BagTiles
from napari_mshan.io.cube import Cube, spread
from napari_mshan.io.slide import Slide
from napari_mshan.models.aggregator import cell_evidence
from napari_mshan.models.bags import Instances
from napari_mshan.models.colour_tiles import Strip, spoilt_tiles
from napari_mshan.models.devices import Budget
from napari_mshan.models.model import Model
from napari_mshan.models.pretrained import pooled
from napari_mshan.models.screen import Fault
from napari_mshan.models.shape import ShapeBranch
from napari_mshan.models.workers import in_parallel
from napari_mshan.progress import Progress, following

CHECKED_TILES = 16

Tiles = tuple[Tensor, Tensor, Tensor]
"""Each tile's instances, its evidence, (tile, K - 1, h, w), and its distance from the domain."""


def read_shape(
    slide: Slide,
    model: Model,
    mask: Mask,
    budget: Budget,
    progress: Progress,
    features: Tensor | None = None,
) -> tuple[BranchOutput, Tensor]:
    """Also the distances of the tiles whose pixels could be assessed. The mask gains the rest.

    Given the slide's `features`, the encoder does not run, and maps have one value for each tile.
    """
    assert model.shape and model.feature_domain
    if features is None:
        instances, evidence, distances = _encode(slide, model, budget, progress)
    else:
        instances, evidence, distances = _score(model, features)
    tiles, step = model.colour_tiles(), map_step(slide, model.step)
    grids = list(map(tiles.grid, slide.fields))
    counts = list(map(math.prod, grids))
    spoilt = torch.zeros(len(distances), dtype=torch.bool)
    dropped, maps = distances > model.feature_domain.limits[0], []
    parts = zip(*(values.split(counts) for values in (evidence, spoilt, dropped)), strict=True)
    for index, (field, grid, part) in enumerate(zip(slide.fields, grids, parts, strict=True)):
        cells, field_spoilt, field_dropped = part
        size = [len(span[::step]) for span in tiles.window(field)]
        if index in mask.cells:
            field_spoilt |= spoilt_tiles(torch.from_numpy(mask.cells[index][1]), grid)
            field_dropped |= field_spoilt
        if field_dropped.any():
            cells = torch.where(field_dropped[:, None, None, None], cells.clamp(max=0), cells)
            marks = F.interpolate(
                field_dropped.view(1, 1, *grid).float(), size, mode="nearest-exact"
            )
            mask.add(index, marks[0, 0].numpy())
        mosaic = cells.unflatten(0, grid).permute(2, 0, 3, 1, 4).flatten(3).flatten(1, 2)
        values = F.interpolate(mosaic[None], size, mode="bilinear", antialias=True)[0]
        maps.append(torch.cat([values.amax(0, keepdim=True).sigmoid(), values]).numpy())
    return _pooled(model.shape, instances, dropped, counts, maps), distances[~spoilt]


def read_bag(
    tiles: BagTiles, model: Model, progress: Progress
) -> tuple[BranchOutput, Mask, Tensor]:
    """Each tile is a field, with a map of one value."""
    assert model.shape and model.feature_domain
    blocks = following(tiles.blocks(), -(-len(tiles) // BLOCK_TILES), "Reading features", progress)
    scored = (_score(model, torch.from_numpy(features)) for features in blocks)
    instances, evidence, distances = map(torch.cat, zip(*scored, strict=True))
    dropped = distances > model.feature_domain.limits[0]
    mask = Mask({}, np.eye(len(Fault))[[0] * len(tiles)], np.ones(len(tiles)))
    for index in dropped.nonzero()[:, 0].tolist():
        mask.add(index, np.ones((1, 1), np.float32))
    evidence[dropped] = evidence[dropped].clamp(max=0)
    maps = torch.cat([evidence.amax(1, keepdim=True).sigmoid(), evidence], dim=1).numpy()
    output = BranchOutput(
        _slide_logits(model.shape, instances, dropped),
        F.pad(evidence.flatten(1), (1, 0)).numpy(),
        list(maps),
    )
    return output, mask, distances


def sampled_distances(slide: Slide, model: Model, mask: Mask, progress: Progress) -> Tensor:
    """Those of a few tiles, for a model that needs its pretrained encoder for nothing else."""
    assert model.card.pretrained and model.feature_domain
    encoder, tiles = model.card.pretrained.load(progress), model.colour_tiles()
    clean = np.flatnonzero(mask.shares[:, 0] >= np.median(mask.shares[:, 0]))
    fields: list[Cube] = [slide.fields[index] for index in spread(clean.tolist(), CHECKED_TILES)]
    batches = spread(list(tiles.batches(fields, encoder, pixels=1)), CHECKED_TILES)
    features = [pooled(encoder(tiles.read(fields, batch))) for batch in batches]
    return model.feature_domain.distances(torch.cat(features))


def _score(model: Model, features: Tensor) -> Tiles:
    assert model.shape and model.feature_domain
    projected = model.shape.project(features)
    logits = torch.cat(list(map(model.shape.tile_logits, projected.split(BLOCK_TILES))))
    evidence = (logits[:, 1:] - logits[:, :1])[..., None, None]
    return model.shape.instances(projected), evidence, model.feature_domain.distances(features)


def _encode(slide: Slide, model: Model, budget: Budget, progress: Progress) -> Tiles:
    assert model.shape and model.card.pretrained and model.feature_domain
    encoder, branch, tiles = model.card.pretrained.load(progress), model.shape, model.colour_tiles()
    domain = model.feature_domain
    if budget.device.type != "cpu":
        encoder = copy.deepcopy(encoder).to(budget.device)
        branch = copy.deepcopy(branch).to(budget.device)
    # Tiles of other sizes give other numbers of cells.
    side = math.ceil(encoder.input_shape(tiles.tile, tiles.tile)[0] / (16 if encoder.side else 32))

    @torch.inference_mode()
    def encode(batch: list[Strip]) -> Tiles:
        maps = encoder(tiles.read(slide.fields, batch).to(budget.device))
        projected = branch.project(features := pooled(maps))
        evidence = _evidence(branch, projected, branch.project_maps(maps))
        evidence = F.interpolate(evidence, (side, side), mode="bilinear")
        return branch.instances(projected).cpu(), evidence.cpu(), domain.distances(features.cpu())

    batches = list(tiles.batches(slide.fields, encoder, budget.colour_pixels))
    answers = in_parallel(encode, batches, budget.workers, budget.device)
    encoded = following(answers, len(batches), "Reading shape", progress)
    instances, evidence, distances = map(torch.cat, zip(*encoded, strict=True))
    return instances, evidence, distances


def _slide_logits(branch: ShapeBranch, instances: Tensor, dropped: Tensor) -> np.ndarray:
    """With no tile left there will be no call, and any logits do."""
    kept = instances if dropped.all() else instances[~dropped]
    return branch.network.slide_logits(Instances.padded([kept])).numpy()


def _pooled(
    branch: ShapeBranch,
    instances: Tensor,
    dropped: Tensor,
    counts: list[int],
    maps: list[np.ndarray],
) -> BranchOutput:
    """From every tile's instances, and the number of tiles in each field."""
    runs = [(count, len(list(alike))) for count, alike in groupby(counts)]
    sizes, field_logits = [count * fields for count, fields in runs], []
    for stack, left_out, (_, fields) in zip(
        instances.split(sizes), dropped.split(sizes), runs, strict=True
    ):
        kept = ~left_out.view(fields, -1).repeat_interleave(stack.shape[1], dim=1)
        bags = stack.reshape(fields, -1, stack.shape[-1])
        field_logits.append(
            branch.network.aggregator.field_logits(bags, kept | ~kept.any(1, keepdim=True))
        )
    logits = _slide_logits(branch, instances, dropped)
    return BranchOutput(logits, torch.cat(field_logits).numpy(), maps)


def _evidence(branch: ShapeBranch, tiles: Tensor, cells: Tensor) -> Tensor:
    """(tile, K - 1, h, w), from projected tiles and their cells, (tile, h, w, D).

    The aggregator has only seen whole tiles, so each cell is first averaged with its neighbours.
    """
    smooth = F.avg_pool2d(cells.permute(0, 3, 1, 2), 3, 1, 1, count_include_pad=False)
    logits = branch.tile_logits(torch.cat([tiles, smooth.permute(0, 2, 3, 1).flatten(0, 2)]))
    whole, parts = (logits[:, 1:] - logits[:, :1]).tensor_split([len(tiles)])
    parts = parts.unflatten(0, cells.shape[:3]).permute(0, 3, 1, 2)
    return cell_evidence(parts, whole[..., None, None])
