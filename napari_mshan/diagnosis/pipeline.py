"""The one path from a slide and a model to a result."""

from dataclasses import replace

import numpy as np

from napari_mshan.diagnosis.compatibility import acquisition_mismatches, cannot_run
from napari_mshan.diagnosis.decision import decide
from napari_mshan.diagnosis.maps import map_step
from napari_mshan.diagnosis.reading import Reading, field_maps, read_slide
from napari_mshan.diagnosis.result import Result
from napari_mshan.io.slide import Slide, StrPath, open_slide
from napari_mshan.messages import UNVALIDATED
from napari_mshan.models.devices import pick_device, within_memory
from napari_mshan.models.model import Model, load_model
from napari_mshan.progress import Progress, silent


def diagnose(
    slide: Slide | StrPath,
    model: Model | StrPath = "mshan",
    *,
    device: str | None = None,
    progress: Progress = silent,
) -> Result:
    """Diagnose a slide. The device defaults to CUDA, then MPS, then the CPU."""
    slide, model = open_slide(slide), load_model(model)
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
        return Result(slide, model, model.classes[1], reasons=causes, unassessed=1.0)
    slide = slide.at(card.acquisition.pixel_size)
    reading, device_used = within_memory(
        lambda budget: (read_slide(slide, model, budget, progress), budget.device), place
    )
    result = replace(_explained(slide, model, reading), device=str(device_used))
    if reasons := acquisition_mismatches(slide, card.acquisition):
        return replace(result, reasons=reasons)
    assert result.logits is not None
    reasons, call, probabilities = decide(
        result.logits, reading.findings, card.fusion, card.calibrator, card.lesion_area
    )
    if probabilities is None:
        return replace(result, reasons=reasons)
    return replace(
        result,
        call=None if call is None else model.classes[call],
        probabilities=dict(zip(model.classes, probabilities.tolist(), strict=True)),
        reasons=reasons,
    )


def _explained(slide: Slide, model: Model, reading: Reading) -> Result:
    """A result with no call yet."""
    outputs, mask = reading.outputs, reading.mask
    fusion, calibrator = model.card.fusion, model.card.calibrator
    by_branch = {name: output.logits for name, output in outputs.items()}
    logits = fusion.fused(by_branch)
    calibrated = calibrator.calibrated(logits)
    target = 1 + int(calibrated[1:].argmax())
    margin = (calibrated[target] - calibrated[0]) / max(calibrator.slope, 1e-9)
    alone = calibrator.calibrated(
        fusion.fused({name: output.field_logits for name, output in outputs.items()})
    )
    scores = alone[:, target] - alone[:, 0]
    drawn = {name: output.maps for name, output in outputs.items() if output.maps}
    weights = np.array([fusion.weights[name] for name in drawn], np.float32)
    maps = [
        parts[0] if len(parts) == 1 else np.average(parts, 0, weights)
        for parts in zip(*drawn.values(), strict=True)
    ]
    step = map_step(slide, model.step)
    attention, evidence = (
        [mask.cleared(index, field[row], step) for index, field in enumerate(maps)]
        for row in (0, target)
    )
    for index in mask.cells:
        cleared = evidence[index].max() < maps[index][target].max()
        if (cleared or mask.shares[index, 0] < 0.5) and evidence[index].max() <= 0:
            scores[index] = min(scores[index], 0)
    return Result(
        slide,
        model,
        model.classes[target],
        logits=logits,
        field_scores=scores,
        attention_maps=field_maps(slide, model, attention),
        evidence_maps=field_maps(slide, model, evidence),
        shares=fusion.shares(by_branch, target, margin) if np.isfinite(margin) else None,
        unassessed=mask.share(),
        unassessed_maps=field_maps(slide, model, mask.layers(0, evidence)),
    )
