"""Signs that a cohort's labels can be told without looking at tissue."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from napari_mshan.evaluation.metrics import auc
from napari_mshan.evaluation.significance import patient_means
from napari_mshan.io.cohort import Row

SHORTCUT = "The model may have learnt the"
"""In each of these warnings."""
TELLING_AUC, SIGNIFICANCE = 0.7, 0.01


def lamp_warning(lamps: Mapping[Row, list[float]]) -> list[str]:
    """Try to tell each class from its slides' `illumination` alone."""
    rows, features = list(lamps), np.array(list(lamps.values()))
    labels, patients = (np.array([getattr(r, key) for r in rows]) for key in ("label", "patient"))
    if len(set(patients)) < 4 or not (features := features[:, features.std(axis=0) > 1e-9]).size:
        return []
    names = np.unique(labels)
    for in_class in (labels == name for name in (names[1:] if len(names) == 2 else names)):
        inside, outside = (
            patient_means(features[side], patients[side]) for side in (in_class, ~in_class)
        )
        if min(len(inside), len(outside)) < 2:
            continue
        # Ranks cannot reach significance with a few patients, however wide the gap; t can.
        p_values = np.minimum(_t_test(inside, outside), stats.mannwhitneyu(inside, outside).pvalue)
        alone = auc(in_class, features[:, p_values.argmin()])
        separation = max(
            alone, 1 - alone, auc(in_class, _held_out_scores(features, in_class, patients))
        )
        if separation >= TELLING_AUC and p_values.min() * len(p_values) < SIGNIFICANCE:
            return [
                f"The label can be told from the glass and references alone (AUC {separation:.2f})"
                f": the lamp's level or tilt differs between the classes. {SHORTCUT} "
                "illumination and not the tissue. Image both classes in the same imaging runs."
            ]
    return []


def batch_warning(rows: Sequence[Row]) -> list[str]:
    """A patient counts once in each batch and class."""
    units = {(row.patient, row.batch, row.label) for row in rows}
    sizes = Counter(batch for _, batch, _ in units)
    if len(sizes) < 2 or len({label for *_, label in units}) < 2:
        return []
    table = stats.contingency.crosstab(*list(zip(*units, strict=True))[1:]).count
    # Where no batch mixes the classes, the two cannot be told apart at any sample size.
    unmixed = (np.count_nonzero(table, axis=1) == 1).all() and min(sizes.values()) > 1
    if not unmixed and stats.chi2_contingency(table, correction=False).pvalue > SIGNIFICANCE:
        return []
    return [
        "The label follows the batch column (Cramér's V "
        f"{stats.contingency.association(table):.2f}). "
        f"{SHORTCUT} batch and not the tissue. Mix the classes within each batch."
    ]


def _t_test(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Student's, by column. A reference that a whole class shares has no spread."""
    moments = [
        (group.mean(axis=0), group.std(axis=0, ddof=1) + 1e-9, len(group)) for group in (one, other)
    ]
    return stats.ttest_ind_from_stats(*moments[0], *moments[1]).pvalue


def _held_out_scores(
    features: np.ndarray, in_class: np.ndarray, patients: np.ndarray
) -> np.ndarray:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.model_selection import GroupKFold

    scores = np.zeros(len(in_class))
    for train, held in GroupKFold(min(5, len(set(patients)))).split(features, groups=patients):
        if min(in_class[train].sum(), (~in_class[train]).sum()) >= 2:
            classifier = LinearDiscriminantAnalysis("lsqr", shrinkage="auto", priors=[0.5, 0.5])
            classifier.fit(features[train], in_class[train])
            scores[held] = classifier.decision_function(features[held])
    return scores
