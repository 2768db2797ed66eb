"""Whether held-out slides show that a model tells each pair of its classes apart."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from napari_mshan.evaluation.intervals import Estimate, auc_estimate
from napari_mshan.evaluation.significance import mann_whitney_p

USEFUL_AUC = 0.7
TEST_LEVEL, VALIDATION_LEVEL = 0.025, 0.05


class Pair(NamedTuple):
    first: str
    second: str
    slides: int
    auc: Estimate
    p: float

    def caution(self, kind: str, level: float, *, named: bool) -> str:
        """'' if the pair is told apart."""
        value, slides = self.auc["value"], f"{self.slides} {kind} slides"
        pair = f" at telling {self.second} from {self.first}" * named
        if value >= USEFUL_AUC:
            return (
                f"There are too few held-out patients to show that the model is any good{pair} "
                f"(AUC {value:.2f} on {slides}, which luck could give)."
            ) * (self.p > level)
        return (
            f"The model is {'no' if self.p > level else 'little'} better than chance{pair}, as far "
            f"as {slides} can show (AUC {value:.2f}). Do not rely on "
            f"{'that distinction' if named else 'its calls'}."
        )


def pairs_of(
    classes: list[str], labels: np.ndarray, probabilities: np.ndarray, patients: np.ndarray
) -> list[Pair]:
    """Each pair that has slides of both classes, scored by the ratio of their probabilities."""
    pairs, logarithms = [], np.log(probabilities + 1e-300)
    for first, second in combinations(range(len(classes)), 2):
        in_pair = np.isin(labels, (first, second)) & ~np.isnan(probabilities[:, 0])
        test = (
            labels[in_pair] == second,
            logarithms[in_pair, second] - logarithms[in_pair, first],
            patients[in_pair],
        )
        if estimate := auc_estimate(*test):
            pairs.append(
                Pair(
                    classes[first],
                    classes[second],
                    int(in_pair.sum()),
                    estimate,
                    mann_whitney_p(*test),
                )
            )
    return pairs


def model_cautions(
    classes: list[str], validation: list[Pair], test: list[Pair], kind: str
) -> list[str]:
    """For the model file. Where the test slides are too few, the validation slides decide."""
    named, cautions = len(classes) > 2, []
    for names in combinations(classes, 2):
        tested, validated = (
            next((pair for pair in split_pairs if pair[:2] == names), None)
            for split_pairs in (test, validation)
        )
        if tested and (tested.p <= TEST_LEVEL or tested.auc["value"] < USEFUL_AUC or not validated):
            cautions.append(tested.caution(kind, TEST_LEVEL, named=named))
        elif validated:
            cautions.append(validated.caution("validation", VALIDATION_LEVEL, named=named))
        elif validation:
            cautions.append(f"No held-out slides test how the model tells {' from '.join(names)}.")
    return list(filter(None, cautions))
