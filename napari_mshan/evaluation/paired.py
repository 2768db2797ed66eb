"""One model against another on the same slides, each trained with one seed or several."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from napari_mshan.evaluation import intervals
from napari_mshan.evaluation.metrics import NO_CALL, class_auc, scored_classes
from napari_mshan.evaluation.predictions import Predictions
from napari_mshan.evaluation.significance import mcnemar
from napari_mshan.evaluation.tables import flat


def seed_means(rows: Iterable[dict[str, Any]]) -> dict[str, float]:
    """The ends of intervals are averaged too: more seeds add no patients."""
    return pd.DataFrame(rows).mean(skipna=False).to_dict()


def paired_tests(seeds: Sequence[Predictions], others: Sequence[Predictions]) -> dict[str, float]:
    """Discrimination is judged where both gave a probability, and abstention by itself."""
    pairs = list(product(seeds, others))
    right, abstained = np.zeros((2, 2, len(seeds[0].entries)), int)
    for pair in pairs:
        likeliest = np.array([predictions.likeliest for predictions in pair])
        right += (likeliest == pair[0].labels) & (likeliest != NO_CALL).all(axis=0)
        abstained += [predictions.calls == NO_CALL for predictions in pair]
    patients = seeds[0].patients
    return seed_means(flat({"auc_difference": auc_difference(*pair)}) for pair in pairs) | {
        "mcnemar_p": mcnemar(right[0], right[1], patients),
        "no_call_p": mcnemar(abstained[0], abstained[1], patients),
    }


def auc_difference(one: Predictions, reference: Predictions) -> intervals.Estimate | None:
    sums = one.probabilities + reference.probabilities
    both = ~np.isnan(sums).any(axis=1)
    labels, patients = reference.labels[both], reference.patients[both]
    paired = [predictions.probabilities[both] for predictions in (one, reference)]
    first, second = (class_auc(labels, run_probabilities, patients) for run_probabilities in paired)
    if not (first and second):
        return None
    classes = scored_classes(labels, len(reference.classes))
    a, b = (
        intervals.by_patient(
            np.sum(
                [
                    intervals.auc_influences(labels == k, run_probabilities[:, k])[1]
                    for k in classes
                ],
                axis=0,
            ),
            patients,
        )
        for run_probabilities in paired
    )
    # With a few patients the correlation is itself uncertain, so it is shrunk towards 0.
    correlation = a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-15) * (1 - 2 / len(a))
    return intervals.difference(first, second, correlation)
