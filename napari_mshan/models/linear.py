"""A logistic regression on one vector for each slide, such as its mean spectrum."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from napari_mshan.io.cube import Cube
from napari_mshan.models.chunks import field_batches
from napari_mshan.models.preprocessor import Preprocessor


@dataclass(frozen=True, eq=False)
class LinearModel:
    weights: np.ndarray
    """(feature, class)."""
    biases: np.ndarray

    def logits(self, values: np.ndarray) -> np.ndarray:
        return values @ self.weights + self.biases


def mean_spectra(fields: Sequence[Cube], reader: Preprocessor) -> np.ndarray:
    """(field, band): the mean absorbance of evenly spread pixels."""
    means = [reader.sample(batch).nanmean(1) for batch in field_batches(fields, reader)]
    return torch.cat(means).double().numpy()
