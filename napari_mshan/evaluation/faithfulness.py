"""Whether the pixels and bands that an explanation names are those that the model relies on."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from napari_mshan.diagnosis.result import Result
from napari_mshan.models.network import Tiles
from napari_mshan.models.projector import Bundle, Projector

SHARES = (0.0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.6, 1.0)
DROP_SHARE, REGION = 0.3, 64
"""The region is at most this many binned pixels a side, around a slide's peak of evidence."""


def faithfulness(results: Iterable[Result]) -> dict[str, Any] | None:
    """The mean deletion AUC, insertion AUC and confidence drop, for each explanation and order."""
    rng = np.random.default_rng(0)
    found = [_one_slide(result, rng) for result in results]
    if not found:
        return None
    means = {key: np.mean([own[key] for own in found], axis=0).tolist() for key in found[0]}
    return {"slides": len(found)} | {
        key: dict(zip(("deletion_auc", "insertion_auc", "confidence_drop"), values, strict=True))
        for key, values in means.items()
    }


@torch.inference_mode()
def _one_slide(result: Result, rng: np.random.Generator) -> dict[str, tuple[float, float, float]]:
    model, target = result.model, result.model.classes.index(result.target)
    absorbance, evidence = _region(result)
    projection = torch.tensor(model.basis.projection, dtype=torch.float32)
    centred = torch.nan_to_num(absorbance - torch.tensor(model.basis.mean, dtype=torch.float32))
    components = centred @ projection

    def confidence(changed: torch.Tensor) -> float:
        logits = model.network.slide_logits(
            Tiles.joined([model.network.encode_components(changed[None]).tiles])
        )
        return float(model.card.decision.probabilities(logits.numpy())[target])

    quiet = components[torch.from_numpy(evidence <= np.quantile(evidence, 0.25))].mean(0)

    def keeping_pixels(kept: np.ndarray) -> float:
        return confidence(
            torch.where(torch.from_numpy(kept).view(*evidence.shape, 1), components, quiet)
        )

    covariance = torch.linalg.inv(torch.tensor(model.domain.whitening @ model.domain.whitening.T))

    def keeping_bands(kept: np.ndarray) -> float:
        """A constant in a band's place would be an anomaly of its own, so predict it instead."""
        predictor = torch.linalg.solve(covariance[kept][:, kept], covariance[kept]).float()
        return confidence(centred[..., kept] @ (predictor @ projection))

    found = {}
    for kind, importance, keeping in (
        ("maps", evidence.ravel(), keeping_pixels),
        ("bands", result.band_attention, keeping_bands),
    ):
        assert importance is not None
        found[kind] = _curves(np.argsort(-importance, kind="stable"), keeping)
        found[f"{kind}_random"] = _curves(rng.permutation(len(importance)), keeping)
    return found


def _curves(
    order: np.ndarray, keeping: Callable[[np.ndarray], float]
) -> tuple[float, float, float]:
    tops = [np.argsort(order) < round(share * len(order)) for share in SHARES]
    deleted, inserted = [keeping(~top) for top in tops], [keeping(top) for top in tops]
    drop = deleted[0] - deleted[SHARES.index(DROP_SHARE)]
    return float(np.trapezoid(deleted, SHARES)), float(np.trapezoid(inserted, SHARES)), drop


def _region(result: Result) -> tuple[torch.Tensor, np.ndarray]:
    """Absorbance, (y, x, band), and evidence, (y, x), around the peak."""
    assert result.evidence_maps is not None
    field = result.slide.fields[result.ranking[0]]
    grid = result.evidence_maps.grids[result.ranking[0]]
    projector = Projector(result.model.card.optics, result.model.card.settings)
    cell = int(grid.step) // projector.binning
    peak = np.unravel_index(grid.values.argmax(), grid.values.shape)
    rows, columns = (
        np.arange(side)[max(0, min(int(centre) * cell - REGION // 2, side - REGION)) :][:REGION]
        for centre, side in zip(peak, projector.grid_shape(field), strict=True)
    )
    return projector.absorbance(Bundle(field), rows.tolist())[0, :, columns], grid.values[
        np.ix_(rows // cell, columns // cell)
    ]
