"""Dividing slides by patient, with each class spread evenly."""

from collections.abc import Sequence

import numpy as np

SHARES = {"train": 0.7, "val": 0.1, "test": 0.2}


def divide(
    patients: Sequence[str], labels: Sequence[str], shares: Sequence[float], seed: int
) -> np.ndarray:
    """Each slide's part. A patient's slides stay together, whatever their classes.

    Patients of the rarest class are assigned first, each to the part furthest below its share
    of that patient's classes. So every part gets every class wherever there are patients enough.
    """
    _, patient_of = np.unique(patients, return_inverse=True)
    _, class_of = np.unique(labels, return_inverse=True)
    counts = np.zeros((patient_of.max() + 1, class_of.max() + 1))
    np.add.at(counts, (patient_of, class_of), 1)
    totals, share = counts.sum(axis=0), np.array(shares) / sum(shares)
    rarest = np.where(counts > 0, totals, np.inf).min(axis=1)
    shuffled = np.random.default_rng(seed).permutation(len(counts))
    held, parts = np.zeros((len(share), len(totals))), np.zeros(len(counts), int)
    for patient in shuffled[np.argsort(rarest[shuffled], kind="stable")]:
        patient_share = counts[patient] / totals
        fullness = (held / totals) @ patient_share / share
        parts[patient] = np.lexsort((held.sum(axis=1) / share, -share, fullness.round(9)))[0]
        held[parts[patient]] += counts[patient]
    return parts[patient_of]
