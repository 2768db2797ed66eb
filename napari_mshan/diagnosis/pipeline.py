"""The one path from a slide and a model to a result."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from napari_mshan.diagnosis.maps import FieldMaps, Grid
from napari_mshan.diagnosis.result import Result
from napari_mshan.diagnosis.screening import mismatched, unreadable
from napari_mshan.io.slide import Slide, StrPath, open_slide
from napari_mshan.models.devices import pick_device
from napari_mshan.models.model import Model, load_model
from napari_mshan.models.network import Tiles, slabs, stacked
from napari_mshan.models.projector import Projector
from napari_mshan.progress import Progress, counted, silent
from napari_mshan.spectra.domain import FieldFigures, Figures
from napari_mshan.words import TOO_CLOSE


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
    card, place = model.card, pick_device(device)
    reasons = mismatched(slide, card.optics)
    if causes := unreadable(slide, card.optics):
        return Result(slide, model, model.classes[1], reasons=causes + reasons)
    result, figures = _run(slide, model, place, progress)
    reasons = reasons or card.limits.breaches(figures, [field.name for field in slide.fields])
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
        reasons=[TOO_CLOSE] * (call is None),
    )


@torch.inference_mode()
def _run(
    slide: Slide, model: Model, device: torch.device, progress: Progress
) -> tuple[Result, Figures]:
    """Stream the fields through the encoder, keeping only embeddings, grids and figures."""
    network, basis, decision = model.network, model.basis, model.card.decision
    if network.stem:
        basis = replace(basis, projection=basis.projection @ network.stem.matrix.numpy().T)
    if device.type != "cpu":
        network = copy.deepcopy(network).to(device)
    projector = Projector(model.card.optics, model.card.settings, basis).to(device)
    measured: list[FieldFigures] = []

    cuts = [slabs(*projector.grid_shape(field)) for field in slide.fields]

    def projected() -> Iterator[torch.Tensor]:
        for field, own in zip(counted(slide.fields, "Diagnosing", progress), cuts, strict=True):
            samples = []
            for rows, _ in own:
                components, sample = projector(field, rows)
                samples.append(sample)
                yield components
            measured.append(model.domain.measure(field, np.concatenate(samples)))

    embeddings, attention, evidence = [], [], []
    for stack in stacked(projected()):
        encoding = network.encode(stack.permute(0, 3, 1, 2))
        maps = network.maps(encoding)
        embeddings.append(encoding.tiles)
        attention += list(maps.attention.cpu().numpy())
        evidence += list(maps.evidence.cpu().numpy())
    tiles = Tiles.joined(embeddings)
    logits = network.slide_logits(tiles).cpu().numpy()
    target = 1 + int(decision.calibrated(logits)[1:].argmax())
    starts = np.cumsum([0, *map(len, cuts)])[:-1]
    alone = decision.calibrated(network.field_logits(tiles).cpu().numpy())

    def field_maps(grids: list[np.ndarray]) -> FieldMaps:
        remaining, stride, joined = iter(grids), network.stride, []
        for field, own in zip(slide.fields, cuts, strict=True):
            parts = [
                next(remaining)[(kept.start - read.start) // stride :][: len(kept[::stride])]
                for read, kept in own
            ]
            joined.append(
                Grid(
                    np.concatenate(parts),
                    stride * projector.binning,
                    projector.window(field),
                    field.shape[1:],
                )
            )
        return FieldMaps(joined)

    result = Result(
        slide,
        model,
        model.classes[target],
        logits=logits,
        field_scores=np.maximum.reduceat(alone[:, target] - alone[:, 0], starts),
        attention_maps=field_maps(attention),
        evidence_maps=field_maps([grid[target - 1] for grid in evidence]),
    )
    return result, Figures.of(measured)
