"""What every branch of a model, and every check, makes of a slide."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from napari_mshan.diagnosis.bad_bands import lost_bands, marked
from napari_mshan.diagnosis.branch_output import BranchOutput
from napari_mshan.diagnosis.decision import Findings
from napari_mshan.diagnosis.maps import FieldMaps, Grid, map_step
from napari_mshan.diagnosis.mask import LEAST_ASSESSED, Mask, largest_area
from napari_mshan.diagnosis.shape_pass import read_bag, read_shape, sampled_distances
from napari_mshan.diagnosis.spectral_pass import read_spectra
from napari_mshan.io.bag import BagTiles
from napari_mshan.io.slide import Slide
from napari_mshan.messages import EXTREME, OTHER_TISSUE
from napari_mshan.models.devices import Budget
from napari_mshan.models.fusion import Branch
from napari_mshan.models.mean_spectrum import mean_spectra
from napari_mshan.models.model import Model
from napari_mshan.models.screen import Fault
from napari_mshan.progress import Progress
from napari_mshan.spectra.domain import SlideStatistics
from napari_mshan.spectra.domain_checks import first_failure, unlike

MOST_FOREIGN = 0.5


class Reading(NamedTuple):
    outputs: dict[Branch, BranchOutput]
    mask: Mask
    statistics: SlideStatistics
    findings: Findings


@torch.inference_mode()
def read_slide(
    slide: Slide, model: Model, budget: Budget, progress: Progress, features: Tensor | None = None
) -> Reading:
    """`features` are the pretrained encoder's, where they are at hand."""
    outputs: dict[Branch, BranchOutput] = {}
    if model.card.pretrained and features is None:
        model.card.pretrained.load(progress)  # first, since it may be missing
    distances, refusals = torch.empty(0), []
    if isinstance(slide.fields, BagTiles):
        outputs["shape"], mask, distances = read_bag(slide.fields, model, progress)
        statistics, foreign = SlideStatistics([], [], [], 0), False
    else:
        slide = marked(slide, model, budget)
        refusals = lost_bands(slide.kinds, model)
        network, mask, statistics = read_spectra(slide, model, budget, progress)
        outputs |= {"network": network} if network else {}
        foreign = mask.share(Fault.FOREIGN) > MOST_FOREIGN
        if model.shape:
            outputs["shape"], distances = read_shape(slide, model, mask, budget, progress, features)
        elif model.feature_domain:
            distances = sampled_distances(slide, model, mask, progress)
        if model.mean_spectrum:
            outputs["mean_spectrum"] = _read_mean_spectrum(slide, model)
    other_tissue = bool(model.feature_domain and model.feature_domain.is_foreign(distances))
    unreadable = mask.share() > 1 - LEAST_ASSESSED
    refusals += [unlike(slide)] * foreign
    refusals += [mask.advice(slide)] * (unreadable and mask.share(Fault.FOREIGN) <= MOST_FOREIGN)
    refusals += first_failure(model.card.limits, slide, statistics)
    refusals += [OTHER_TISSUE] * (other_tissue or unreadable)
    refusals += [EXTREME] * (not all(np.isfinite(o.logits).all() for o in outputs.values()))
    findings = _findings(slide, model, outputs, mask, refusals[0] if refusals else "")
    return Reading(outputs, mask, statistics, findings)


def _findings(
    slide: Slide, model: Model, outputs: dict[Branch, BranchOutput], mask: Mask, refusal: str
) -> Findings:
    hidden_area, peaks = 0.0, None
    if any(cells[1].any() for cells in mask.cells.values()):
        drawn = {name: output.maps for name, output in outputs.items() if output.maps}
        regions = mask.layers(1, [maps[0] for maps in next(iter(drawn.values()))])
        hidden_area = float(largest_area(field_maps(slide, model, regions)))
        step = map_step(slide, model.step)
        peaks = {name: mask.peaks(maps, step) for name, maps in drawn.items()}
    area = float(mask.areas.sum())
    return Findings(refusal, area, hidden_area, mask.share(), mask.advice(slide), peaks)


def field_maps(slide: Slide, model: Model, values: list[np.ndarray]) -> FieldMaps:
    """Maps from each field's grid of values."""
    preprocessor, step = model.preprocessor(), map_step(slide, model.step)
    grids = [
        Grid(field_values, step, preprocessor.window(field), field.shape[1:])
        for field, field_values in zip(slide.fields, values, strict=True)
    ]
    return FieldMaps(slide, grids)


def _read_mean_spectrum(slide: Slide, model: Model) -> BranchOutput:
    assert model.mean_spectrum
    spectra = mean_spectra(slide.fields, model.preprocessor())
    known = np.isfinite(spectra[:, :1])
    whole = spectra[known[:, 0]].mean(axis=0) if known.any() else model.domain.centre
    logits = model.mean_spectrum.logits(np.vstack([whole, np.where(known, spectra, whole)]))
    return BranchOutput(logits[0], logits[1:])
