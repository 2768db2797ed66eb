"""The one path from a slide and a model to a result."""

from dataclasses import replace

import numpy as np
import torch

from napari_mshan.diagnosis.branch_output import BranchOutput
from napari_mshan.diagnosis.compatibility import acquisition_mismatches, cannot_run
from napari_mshan.diagnosis.maps import FieldMaps, Grid, map_step
from napari_mshan.diagnosis.result import Result
from napari_mshan.diagnosis.shape_pass import read_bag, read_shape
from napari_mshan.diagnosis.spectral_pass import measure, read_spectra
from napari_mshan.io.bag import BagTiles
from napari_mshan.io.slide import Slide, StrPath, open_slide
from napari_mshan.messages import EXTREME, UNVALIDATED
from napari_mshan.models.devices import Budget, pick_device, within_memory
from napari_mshan.models.fusion import Branch
from napari_mshan.models.mean_spectrum import mean_spectra
from napari_mshan.models.model import Model, load_model
from napari_mshan.progress import Progress, silent
from napari_mshan.spectra.domain import SlideStatistics
from napari_mshan.spectra.domain_checks import first_failure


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
        reasons = [EXTREME]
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
    preprocessor, step = model.preprocessor(), map_step(slide, model.step)
    grids = [
        Grid(field_values, step, preprocessor.window(field), field.shape[1:])
        for field, field_values in zip(slide.fields, values, strict=True)
    ]
    return FieldMaps(slide, grids)


@torch.inference_mode()
def _run(
    slide: Slide, model: Model, budget: Budget, progress: Progress
) -> tuple[Result, SlideStatistics]:
    outputs, statistics = _branches(slide, model, budget, progress)
    fusion, calibrator = model.card.fusion, model.card.calibrator
    by_branch = {name: output.logits for name, output in outputs.items()}
    logits = fusion.fused(by_branch)
    calibrated = calibrator.calibrated(logits)
    target = 1 + int(calibrated[1:].argmax())
    margin = (calibrated[target] - calibrated[0]) / calibrator.slope
    alone = calibrator.calibrated(
        fusion.fused({name: output.field_logits for name, output in outputs.items()})
    )
    drawn = {name: output.maps for name, output in outputs.items() if output.maps}
    weights = np.array([fusion.weights[name] for name in drawn], np.float32)
    maps = [
        parts[0] if len(parts) == 1 else np.average(parts, 0, weights)
        for parts in zip(*drawn.values(), strict=True)
    ]
    attention, evidence = (
        field_maps(slide, model, [field[row] for field in maps]) for row in (0, target)
    )
    result = Result(
        slide,
        model,
        model.classes[target],
        logits=logits,
        field_scores=alone[:, target] - alone[:, 0],
        attention_maps=attention,
        evidence_maps=evidence,
        shares=fusion.shares(by_branch, target, margin) if np.isfinite(margin) else None,
    )
    return result, statistics


def _branches(
    slide: Slide, model: Model, budget: Budget, progress: Progress
) -> tuple[dict[Branch, BranchOutput], SlideStatistics]:
    outputs: dict[Branch, BranchOutput] = {}
    if model.shape and isinstance(slide.fields, BagTiles):
        outputs["shape"] = read_bag(slide.fields, model.shape, progress)
    elif model.shape:  # first, since its encoder may be missing
        outputs["shape"] = read_shape(slide, model, budget, progress)
    if model.network:
        outputs["network"], statistics = read_spectra(slide, model, budget, progress)
    else:
        statistics = measure(slide, model.preprocessor(), model.domain, budget)
    if model.mean_spectrum:
        spectra = mean_spectra(slide.fields, model.preprocessor())
        logits = model.mean_spectrum.logits(np.vstack([spectra.mean(axis=0), spectra]))
        outputs["mean_spectrum"] = BranchOutput(logits[0], logits[1:])
    return outputs, statistics
