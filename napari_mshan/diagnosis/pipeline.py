"""The one path from a slide and a model to a result."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from napari_mshan.diagnosis.maps import FieldMaps, Grid, map_step
from napari_mshan.diagnosis.result import Result
from napari_mshan.diagnosis.screening import mismatched, unreadable
from napari_mshan.io.slide import Slide, StrPath, open_slide
from napari_mshan.models.devices import Budget, pick_device, within_memory
from napari_mshan.models.model import Model, load_model
from napari_mshan.models.network import Tiles
from napari_mshan.models.parts import Part, parts_of
from napari_mshan.models.projector import Bundle, Projector
from napari_mshan.models.workers import in_parallel
from napari_mshan.progress import Progress, silent
from napari_mshan.spectra.domain import FieldFigures, Figures
from napari_mshan.words import UNVALIDATED


class Encoded(NamedTuple):
    """All that is kept of a part."""

    tiles: torch.Tensor
    maps: np.ndarray
    """(F, K, y, x): attention, then the evidence for each class but the normal one."""
    figures: list[FieldFigures]


def diagnose(
    slide: Slide | StrPath,
    model: Model | StrPath = "mshan",
    *,
    device: str | None = None,
    progress: Progress = silent,
) -> Result:
    """Diagnose a slide. The device defaults to CUDA, then MPS, then the CPU."""
    slide = slide if isinstance(slide, Slide) else open_slide(slide)
    model = model if isinstance(model, Model) else load_model(model)
    result = score(slide, model, device=device, progress=progress)
    if result.valid and not model.card.validated:
        return replace(result, call=None, probabilities=None, reasons=[UNVALIDATED])
    return result


def score(
    slide: Slide, model: Model, *, device: str | None = None, progress: Progress = silent
) -> Result:
    """`diagnose`, whether or not the model was validated: for those who calibrate its logits."""
    card, place = model.card, pick_device(device)
    if causes := unreadable(slide, card.optics):
        return Result(slide, model, model.classes[1], reasons=causes)
    slide = slide.at(card.optics.pixel_size)
    result, figures = within_memory(lambda budget: _run(slide, model, budget, progress), place)
    reasons = mismatched(slide, card.optics) or card.limits.breaches(figures, slide)
    assert result.logits is not None
    if not reasons and not np.isfinite(result.logits).all():
        reasons = ["The slide's values are so extreme that the model gave no answer."]
    if reasons:
        return replace(result, reasons=reasons)
    probabilities = card.decision.probabilities(result.logits)
    call = card.decision.call(probabilities)
    return replace(
        result,
        call=None if call is None else model.classes[call],
        probabilities=dict(zip(model.classes, probabilities.tolist(), strict=True)),
        reasons=card.decision.reasons(probabilities),
    )


def field_maps(slide: Slide, model: Model, values: list[np.ndarray]) -> FieldMaps:
    """Maps from each field's grid of values."""
    projector = Projector(model.card.optics, model.card.settings)
    step = map_step(slide, model.network.stride * projector.binning)
    grids = [
        Grid(own, step, projector.window(field), field.shape[1:])
        for field, own in zip(slide.fields, values, strict=True)
    ]
    return FieldMaps(slide, grids)


@torch.inference_mode()
def _run(slide: Slide, model: Model, budget: Budget, progress: Progress) -> tuple[Result, Figures]:
    parts, encoded = _encode(slide, model, budget, progress)
    network, decision = model.network, model.card.decision
    tiles = Tiles.joined([own.tiles for own in encoded])
    logits = network.slide_logits(tiles).numpy()
    target = 1 + int(decision.calibrated(logits)[1:].argmax())
    alone = decision.calibrated(network.field_logits(tiles).numpy())

    scores = np.full(len(slide.fields), -np.inf)
    slabs: list[list[np.ndarray]] = [[] for _ in scores]
    owners = [index for part in parts for index in range(part.fields.start, part.fields.stop)]
    np.maximum.at(scores, owners, alone[:, target] - alone[:, 0])
    for index, maps in zip(owners, (maps for own in encoded for maps in own.maps), strict=True):
        slabs[index].append(maps)
    attention, evidence = (
        field_maps(slide, model, [np.concatenate([slab[row] for slab in own]) for own in slabs])
        for row in (0, target)
    )
    result = Result(
        slide,
        model,
        model.classes[target],
        logits=logits,
        field_scores=scores,
        attention_maps=attention,
        evidence_maps=evidence,
    )
    return result, Figures.of([figures for own in encoded for figures in own.figures])


def _encode(
    slide: Slide, model: Model, budget: Budget, progress: Progress
) -> tuple[list[Part], list[Encoded]]:
    """Stream the fields through the encoder, whose linear stem folds into the projection."""
    network, basis, device = model.network, model.basis, budget.device
    if network.stem:
        basis = replace(basis, projection=basis.projection @ network.stem.matrix.numpy().T)
    if device.type != "cpu":
        network = copy.deepcopy(network).to(device)
    projector = Projector(model.card.optics, model.card.settings, basis, budget.values).to(device)
    stride = network.stride
    coarser = map_step(slide, stride * projector.binning) // (stride * projector.binning)

    @torch.inference_mode()
    def encode(part: Part) -> Encoded:
        bundle = Bundle(*slide.fields[part.fields])
        encoding = network.encode(projector(bundle, part.rows).permute(0, 3, 1, 2))
        attention, evidence = network.maps(encoding)
        maps = torch.cat([attention[:, None], evidence], dim=1)
        maps = maps[:, :, (part.kept.start - part.rows.start) // stride :]
        maps = F.avg_pool2d(maps[:, :, : len(part.kept[::stride])], coarser, ceil_mode=True)
        figures = [] if part.kept.start else projector.figures(bundle, model.domain)
        return Encoded(encoding.tiles.cpu(), maps.cpu().numpy(), figures)

    parts, encoded = list(parts_of(slide.fields, projector, budget.pixels)), []
    progress("Diagnosing", 0, len(parts))
    for own in in_parallel(encode, parts, budget.workers, device):
        encoded.append(own)
        progress("Diagnosing", len(encoded), len(parts))
    return parts, encoded
