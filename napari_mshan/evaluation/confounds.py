"""Signs that a cohort's labels can be told without looking at tissue."""

from collections.abc import Sequence

import numpy as np
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GroupKFold

from napari_mshan.evaluation.metrics import auc
from napari_mshan.io.slide import Slide
from napari_mshan.spectra.basis import lamp_shapes
from napari_mshan.spectra.domain import Domain
from napari_mshan.spectra.resampling import Bands

BRIGHTEST = 0.03
TELLING_AUC, SIGNIFICANCE = 0.7, 0.005


def illumination(slide: Slide, sample: np.ndarray, bands: Bands, domain: Domain) -> list[float]:
    """The level and tilt of a slide's glass, of its white reference and of its dark one.

    The brightest pixels stand in for glass. A second, whitened fit discounts what tissue they hold.
    """
    brightness = (sample - domain.centre).mean(axis=1)
    glass = sample[brightness <= np.quantile(brightness, BRIGHTEST)].mean(axis=0) - domain.centre
    shapes = lamp_shapes(bands.axis)
    fits = [(shapes, glass), (shapes @ domain.whitening, glass @ domain.whitening)]
    for reference in (slide.fields[0].white, slide.fields[0].dark):
        levels = (
            np.nan_to_num(reference.sample()).mean(axis=1)[reference.bands]
            if reference
            else np.zeros(2)
        )
        fits.append((lamp_shapes(np.arange(len(levels))), np.log(np.abs(levels) + 1e-3)))
    return [
        float(term) for basis, spectrum in fits for term in np.linalg.lstsq(basis.T, spectrum)[0]
    ]


def lamp_warning(features: np.ndarray, labels: np.ndarray, patients: Sequence[str]) -> list[str]:
    """Try to tell each class from `illumination` alone, on held-out patients."""
    features = features[:, features.std(axis=0) > 1e-9]
    if len(set(patients)) < 4 or not features.size:
        return []
    for own in (labels == k for k in np.unique(labels)):
        scores = np.zeros(len(labels))
        for train, held in GroupKFold(min(5, len(set(patients)))).split(features, groups=patients):
            if min(own[train].sum(), (~own[train]).sum()) >= 2:
                classifier = LinearDiscriminantAnalysis("lsqr", shrinkage="auto", priors=[0.5, 0.5])
                scores[held] = classifier.fit(features[train], own[train]).decision_function(
                    features[held]
                )
        separation = float(auc(own, scores))
        # Cross-validated scores are not independent, so significance is judged on the features.
        surest = stats.mannwhitneyu(features[own], features[~own]).pvalue.min()
        if separation >= TELLING_AUC and surest * features.shape[1] < 2 * SIGNIFICANCE:
            return [
                f"The label can be told from the glass and references alone (AUC {separation:.2f})"
                ": the lamp's level or tilt differs between the classes. The model may have learnt "
                "the illumination and not the tissue. Image both classes in the same sittings."
            ]
    return []


def batch_warning(batches: Sequence[str], labels: Sequence[str]) -> list[str]:
    table = stats.contingency.crosstab(batches, labels).count
    if (
        min(table.shape) < 2
        or stats.chi2_contingency(table, correction=False).pvalue > 2 * SIGNIFICANCE
    ):
        return []
    return [
        "The label follows the batch column (Cramér's V "
        f"{stats.contingency.association(table):.2f}). "
        "The model may have learnt the batch and not the tissue. Mix the classes within each batch."
    ]


def beats_chance(positive: np.ndarray, scores: np.ndarray, level: float) -> bool:
    """A one-sided Mann-Whitney test, which unlike a bootstrap stays honest on a few slides."""
    hits, misses = (scores[side & ~np.isnan(scores)] for side in (positive, ~positive))
    return bool(
        len(hits)
        and len(misses)
        and stats.mannwhitneyu(hits, misses, alternative="greater").pvalue < level
    )
