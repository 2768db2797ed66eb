"""A kernel ridge regression on a slide's mean spectrum, which finds a change that is everywhere."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.distance import cdist

from napari_mshan.io.cube import Cube
from napari_mshan.models.chunks import field_batches
from napari_mshan.models.preprocessor import Preprocessor


@dataclass(frozen=True, eq=False)
class KernelModel:
    """A Gaussian kernel on standard normal variates, each band multiplied by `scale`."""

    scale: np.ndarray
    """(band,)."""
    centres: np.ndarray
    """(centre, band): the training slides, already scaled."""
    weights: np.ndarray
    """(centre, class)."""
    biases: np.ndarray

    def logits(self, spectra: np.ndarray) -> np.ndarray:
        """(slide, band) to (slide, class)."""
        distances = cdist(
            standard_normal_variate(spectra) * self.scale, self.centres, "sqeuclidean"
        )
        return np.exp(-distances) @ self.weights + self.biases


def standard_normal_variate(spectra: np.ndarray) -> np.ndarray:
    """The shape of each absorbance spectrum, whatever the lamp's level and the thickness."""
    centred = spectra - spectra.mean(axis=-1, keepdims=True)
    return centred / (centred.std(axis=-1, keepdims=True) + 1e-6)


def mean_spectra(fields: Sequence[Cube], reader: Preprocessor) -> np.ndarray:
    """(field, band): the mean absorbance of evenly spread pixels; NaN if none is readable."""
    means = [reader.readable_sample(batch).nanmean(1) for batch in field_batches(fields, reader)]
    return torch.cat(means).double().numpy()
