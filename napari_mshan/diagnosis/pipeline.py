"""The one path from a slide and a model to a result."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from napari_mshan.diagnosis.compatibility import acquisition_mismatches, cannot_run
from napari_mshan.diagnosis.maps import FieldMaps, Grid, map_step
from napari_mshan.diagnosis.result import Result
from napari_mshan.io.slide import Slide, StrPath, open_slide
from napari_mshan.messages import UNVALIDATED
from napari_mshan.models.bags import Instances
from napari_mshan.models.chunks import Chunk, chunks_of
from napari_mshan.models.devices import Budget, pick_device, within_memory
from napari_mshan.models.model import Model, load_model
from napari_mshan.models.preprocessor import FieldBatch
from napari_mshan.models.workers import in_parallel
from napari_mshan.progress import Progress, silent
from napari_mshan.spectra.domain import FieldStatistics, SlideStatistics
from napari_mshan.spectra.domain_checks import first_failure


class Encoded(NamedTuple):
    """All that is kept of a chunk."""

    instances: torch.Tensor
    maps: np.ndarray
    """(F, K, y, x): attention, then the evidence for each class but the normal one."""
    statistics: list[FieldStatistics]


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
    if causes := cannot_run(slide, card.acquisition):
        return Result(slide, model, model.classes[1], reasons=causes)
    slide = slide.at(card.acquisition.pixel_size)
    result, statistics = within_memory(lambda budget: _run(slide, model, budget, progress), place)
    reasons = acquisition_mismatches(slide, card.acquisition) or first_failure(
        card.limits, slide, statistics
    )
    assert result.logits is not None
    if not reasons and not np.isfinite(result.logits).all():
        reasons = ["The slide's values are so extreme that the model gave no answer."]
    if reasons:
        return replace(result, reasons=reasons)
    probabilities = card.calibrator.probabilities(result.logits)
    call = card.calibrator.call(probabilities)
    return replace(
        result,
        call=None if call is None else model.classes[call],
        probabilities=dict(zip(model.classes, probabilities.tolist(), strict=True)),
        reasons=card.calibrator.reasons(probabilities),
    )


def field_maps(slide: Slide, model: Model, values: list[np.ndarray]) -> FieldMaps:
    """Maps from each field's grid of values."""
    preprocessor = model.preprocessor()
    step = map_step(slide, model.network.encoder.stride * preprocessor.binning)
    grids = [
        Grid(field_values, step, preprocessor.window(field), field.shape[1:])
        for field, field_values in zip(slide.fields, values, strict=True)
    ]
    return FieldMaps(slide, grids)


@torch.inference_mode()
def _run(
    slide: Slide, model: Model, budget: Budget, progress: Progress
) -> tuple[Result, SlideStatistics]:
    chunks, encoded = _encode(slide, model, budget, progress)
    network, calibrator = model.network, model.card.calibrator
    instances = Instances.padded([encoding.instances for encoding in encoded])
    logits = network.slide_logits(instances).numpy()
    target = 1 + int(calibrator.calibrated(logits)[1:].argmax())
    alone = calibrator.calibrated(network.aggregator.field_logits(*instances).numpy())

    scores = np.full(len(slide.fields), -np.inf)
    blocks: list[list[np.ndarray]] = [[] for _ in scores]
    owners = [index for chunk in chunks for index in range(chunk.fields.start, chunk.fields.stop)]
    np.maximum.at(scores, owners, alone[:, target] - alone[:, 0])
    for index, maps in zip(
        owners, (maps for encoding in encoded for maps in encoding.maps), strict=True
    ):
        blocks[index].append(maps)
    attention, evidence = (
        field_maps(
            slide,
            model,
            [np.concatenate([block[row] for block in field_blocks]) for field_blocks in blocks],
        )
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
    return result, SlideStatistics.of(
        [statistics for encoding in encoded for statistics in encoding.statistics]
    )


def _encode(
    slide: Slide, model: Model, budget: Budget, progress: Progress
) -> tuple[list[Chunk], list[Encoded]]:
    """Stream the fields through the encoder, whose linear bottleneck folds into the projection."""
    network, basis, device = model.network, model.basis, budget.device
    if network.encoder.bottleneck:
        basis = replace(
            basis, projection=basis.projection @ network.encoder.bottleneck.matrix.numpy().T
        )
    if device.type != "cpu":
        network = copy.deepcopy(network).to(device)
    preprocessor = model.preprocessor(basis, budget.values).to(device)
    stride = network.encoder.stride
    coarser = map_step(slide, stride * preprocessor.binning) // (stride * preprocessor.binning)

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

    chunks, encoded = list(chunks_of(slide.fields, preprocessor, budget.pixels)), []
    progress("Diagnosing", 0, len(chunks))
    for chunk_encoding in in_parallel(encode, chunks, budget.workers, device):
        encoded.append(chunk_encoding)
        progress("Diagnosing", len(encoded), len(chunks))
    return chunks, encoded
