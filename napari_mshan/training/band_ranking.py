"""Forward selection of bands on training slides, and how stable the choice is across folds."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from napari_mshan.diagnosis.pipeline import score
from napari_mshan.errors import InputError
from napari_mshan.evaluation.model_cohort import Member, ModelCohort
from napari_mshan.io.cube import spread
from napari_mshan.models.colour_tiles import colour_weights
from napari_mshan.models.model import Model, load_model
from napari_mshan.progress import Progress, with_progress
from napari_mshan.training.splits import divide

RANKING_SLIDES, FOLDS = 40, 5
NEIGHBOURS = 2
"""Bands this far apart, or less, count as the same choice."""

Differences = list[tuple[Member, np.ndarray]]


class Ranking(NamedTuple):
    bands: list[int]
    """The most useful first."""
    gains: np.ndarray
    """What each adds to the squared Mahalanobis length, as a share of that with every band."""


def forward_selection(
    differences: np.ndarray, covariance: np.ndarray, count: int, first: Sequence[int] = ()
) -> Ranking:
    """Each step adds the band that most raises `d @ inv(covariance) @ d`, summed over classes.

    So bands that cancel nuisance are picked beside the peaks. Those in `first` lead anyway.
    """
    rest, chosen, gained = differences, list[int](), []
    whole = (differences.T * np.linalg.solve(covariance, differences.T)).sum()
    for step in range(count):
        gains = (rest**2).sum(axis=0) / np.diag(covariance).clip(1e-20)
        gains[chosen] = -1
        chosen.append(band := first[step] if step < len(first) else int(gains.argmax()))
        gained.append(gains[band])
        explained = covariance[band] / covariance[band, band]
        rest = rest - np.outer(rest[:, band], explained)
        covariance = covariance - np.outer(covariance[band], explained)
    return Ranking(chosen, np.array(gained) / max(whole, 1e-300))


def rank_bands(
    studied: ModelCohort, count: int, device: str | None, progress: Progress
) -> tuple[Ranking, dict[str, Ranking]]:
    """The final model's ranking, and each fold's, which never sees that fold's slides."""
    run, model = studied.run, studied.model
    assert run

    def explained(members: Sequence[Member], scorer: Model) -> Differences:
        chosen = with_progress(spread(members, RANKING_SLIDES), "Ranking bands", progress)
        curves = ((m, score(m.slide, scorer, device=device).band_difference) for m in chosen)
        return [(member, curve) for member, curve in curves if curve is not None]

    def ranked(differences: Differences, scorer: Model) -> Ranking:
        by_class = defaultdict(list)
        for member, curve in differences:
            by_class[member.row.label].append(curve)
        means = np.array([np.mean(curves, axis=0) for curves in by_class.values()])
        whitening = scorer.domain.whitening
        covariance = np.linalg.inv(whitening @ whitening.T)
        return forward_selection(means, covariance, count, _colour_bands(scorer))

    training = [
        member
        for member in studied.members
        if member.split.startswith(("train", "fold")) and member.row.label != model.classes[0]
    ]
    final, folds = explained(training, model), {}
    if model.card.settings.cohort.folds:
        for fold in (f"fold {n + 1}" for n in range(model.card.settings.cohort.folds)):
            if not run.fold_model(fold).exists():
                raise InputError(f"{run.folder}: it lacks the model of {fold}; train it again")
            scorer = load_model(run.fold_model(fold))
            folds[fold] = ranked(
                explained([m for m in training if m.split != fold], scorer), scorer
            )
    else:
        rows = [member.row for member, _ in final]
        parts = divide([r.patient for r in rows], [r.label for r in rows], [1] * FOLDS, 0)
        for part in np.unique(parts) if len(set(parts)) > 1 else ():
            rest = [pair for pair, own in zip(final, parts, strict=True) if own != part]
            folds[f"fold {part + 1}"] = ranked(rest, model)
    return ranked(final, model), folds


def _colour_bands(model: Model) -> list[int]:
    """The middle band of each colour, if the model rests on shape, which is read from them."""
    if model.card.fusion.weights.get("shape", 0) <= 0.5:
        return []
    weights = colour_weights(model.card.acquisition.bands)
    return list(dict.fromkeys(int(np.median(np.flatnonzero(colour))) for colour in weights))


def order_table(wavelengths: np.ndarray, final: Ranking, folds: dict[str, Ranking]) -> pd.DataFrame:
    """`stability` is the share of folds that choose the band or a neighbour."""
    near = [
        np.abs(np.subtract.outer(final.bands, fold.bands)).min(axis=1) <= NEIGHBOURS
        for fold in folds.values()
    ]
    return pd.DataFrame(
        {
            "order": range(1, len(final.bands) + 1),
            "wavelength_nm": wavelengths[final.bands],
            "gain": final.gains,
            "cumulative_gain": final.gains.cumsum(),
            "stability": np.mean(near, axis=0) if near else np.nan,
        }
        | {f"{name.replace(' ', '')}_nm": wavelengths[fold.bands] for name, fold in folds.items()}
    )
