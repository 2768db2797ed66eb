"""Whether the pixels and bands that an explanation names are those that the model relies on."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from napari_mshan.diagnosis.result import Result
from napari_mshan.models.bags import Instances
from napari_mshan.models.preprocessor import FieldBatch

SHARES = (0.0, 0.01, 0.03, 0.1, 0.3, 0.5, 0.75, 1.0)
DROP_SHARE, WINDOW, RANDOM_MAPS = 0.3, 64, 4
"""A window is at most this many binned pixels a side."""
SCORES = ("deletion_auc", "insertion_auc", "confidence_drop")

Scores = dict[str, list[float]]
"""For each explanation and each random order, its `SCORES`."""


def mean_faithfulness(slides: Sequence[Scores]) -> dict[str, Any] | None:
    if not slides:
        return None
    means = {key: np.mean([slide[key] for slide in slides], axis=0).tolist() for key in slides[0]}
    return {"slides": len(slides)} | {
        key: dict(zip(SCORES, values, strict=True)) for key, values in means.items()
    }


@torch.inference_mode()
def faithfulness(result: Result) -> Scores | None:
    """None where the slide has no tissue that the model finds less suspicious, to delete with.

    Deleting scattered pixels would thin a large lesion everywhere, and so beat any true map. The
    random maps are therefore the evidence map itself, shifted at random, which keeps its shape.
    """
    model, target = result.model, result.model.classes.index(result.target)
    network = model.network
    assert network
    absorbance, evidence = _windows(result)
    projection = torch.tensor(model.basis.projection, dtype=torch.float32)
    centred = torch.nan_to_num(absorbance - torch.tensor(model.basis.mean, dtype=torch.float32))
    components, rng = centred @ projection, np.random.default_rng(0)

    def confidence(changed: torch.Tensor) -> float:
        instances = Instances.padded([network.instances(changed)])
        logits = network.slide_logits(instances).numpy()
        return float(model.card.calibrator.probabilities(logits)[target])

    quiet = components[torch.from_numpy(evidence <= np.quantile(evidence, 0.1))].mean(0)

    def keeping_pixels(kept: np.ndarray) -> float:
        mask = torch.from_numpy(kept).view(*evidence.shape, 1)
        return confidence(torch.where(mask, components, quiet))

    if keeping_pixels(np.zeros(evidence.size, bool)) >= confidence(components):
        return None
    covariance = torch.linalg.inv(torch.tensor(model.domain.whitening @ model.domain.whitening.T))

    def keeping_bands(kept: np.ndarray) -> float:
        """A constant in a band's place would be an anomaly of its own, so predict it instead."""
        predictor = torch.linalg.solve(covariance[kept][:, kept], covariance[kept]).float()
        return confidence(centred[..., kept] @ (predictor @ projection))

    dropped, weights = max(DROP_SHARE, float((evidence > 0).mean())), result.band_attention
    assert weights is not None
    shifted = (
        np.roll(evidence, (number, *rng.integers(evidence.shape[1:])), (0, 1, 2))
        for number in range(RANDOM_MAPS)
    )
    random = [_curves(moved.ravel(), keeping_pixels, dropped) for moved in shifted]
    return {
        "maps": _curves(evidence.ravel(), keeping_pixels, dropped),
        "maps_random": np.mean(random, axis=0).tolist(),
        "bands": _curves(weights, keeping_bands, DROP_SHARE),
        "bands_random": _curves(rng.permutation(weights), keeping_bands, DROP_SHARE),
    }


def _curves(
    importance: np.ndarray, keeping: Callable[[np.ndarray], float], dropped: float
) -> list[float]:
    ranks = np.argsort(np.argsort(-importance, kind="stable"))
    *tops, top = (ranks < round(share * len(ranks)) for share in (*SHARES, dropped))
    deleted = [keeping(~top) for top in tops]
    inserted = [deleted[-1], *map(keeping, tops[1:-1]), deleted[0]]
    areas = (float(np.trapezoid(curve, SHARES)) for curve in (deleted, inserted))
    return [*areas, deleted[0] - keeping(~top)]


def _windows(result: Result) -> tuple[torch.Tensor, np.ndarray]:
    """Absorbance, (window, y, x, band), and evidence, (window, y, x).

    One window lies on the peak of evidence, and one where there is least, since a lesion may fill
    the first. They are one where the slide is a single small field.
    """
    assert result.evidence_maps is not None
    fields, grids = result.slide.fields, result.evidence_maps.grids
    preprocessor = result.model.preprocessor()
    cell, top = int(grids[0].step) // preprocessor.binning, result.ranking[0]
    size = np.minimum(preprocessor.grid_shape(fields[top]), WINDOW)
    large = (i for i in range(len(fields)) if (size <= preprocessor.grid_shape(fields[i])).all())
    lowest = min(large, key=lambda index: (index == top, np.quantile(grids[index].values, 0.1)))
    corners: dict[tuple[int, ...], None] = {}
    for index, values in ((top, grids[top].values), (lowest, -grids[lowest].values)):
        centre = cell * np.array(np.unravel_index(values.argmax(), values.shape))
        corner = np.clip(centre - size // 2, 0, preprocessor.grid_shape(fields[index]) - size)
        corners[index, *corner.tolist()] = None
    absorbance, evidence = [], []
    for index, y, x in corners:
        rows, columns = y + np.arange(size[0]), x + np.arange(size[1])
        absorbance.append(
            preprocessor.absorbance(FieldBatch(fields[index]), rows.tolist())[0, :, x : x + size[1]]
        )
        evidence.append(grids[index].values[np.ix_(rows // cell, columns // cell)])
    return torch.stack(absorbance), np.stack(evidence)
