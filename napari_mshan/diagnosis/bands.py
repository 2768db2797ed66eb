"""Spectral attention: the simplest spectral difference that accounts for the model's evidence."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from napari_mshan.diagnosis.maps import Grid
from napari_mshan.errors import InputError
from napari_mshan.io.cube import Cube
from napari_mshan.models.model import Model
from napari_mshan.models.preprocessor import FieldBatch

STRONGEST_PIXELS, NEIGHBOURS, POOL_PIXELS = 160, 8, 12_000
TRAINING_SHARE = 0.1
FIDELITY, RARITY = 0.8, 2.0
"""How dearly a simpler difference pays for changing the evidence, and for rare variation."""
NOISY = 3.0
"""A band with this many times the median band's noise is trusted half as much."""


@dataclass(frozen=True, eq=False)
class BandExplainer:
    """Explains one slide's evidence for the class numbered `target`, for any architecture.

    1. Each pixel of most evidence is paired with the nearest spectra of negative evidence, which
       cancels what they share, such as thickness and cell type.
    2. Of the mean difference that remains, the part that ordinary tissue also shows, and that
       the model does not respond to, is removed.
    """

    fields: Sequence[Cube]
    evidence: Sequence[Grid]
    model: Model
    target: int

    def difference(self, within: Sequence[np.ndarray] | None = None) -> np.ndarray:
        """(band,): the evidence's absorbance, less that of the tissue most like it.

        `within` masks each field's pixels, (y, x).
        """
        scores = [grid.values for grid in self.evidence]
        if within is not None:
            cells = (
                grid.cells_under(mask) for grid, mask in zip(self.evidence, within, strict=True)
            )
            scores = [
                np.where(mask, field_scores, -np.inf)
                for field_scores, mask in zip(scores, cells, strict=True)
            ]
        spectra, allowed, evidence = self._pixels(scores)
        candidates = np.argsort(-allowed, kind="stable")[: np.isfinite(allowed).sum()]
        if not len(candidates):
            raise InputError("The region covers no tissue that the model read")
        # A small nest has few pixels: keep to those in the upper part of the evidence's range.
        clear = (allowed > (allowed.max() + np.median(evidence)) / 2).sum()
        strongest = spectra[
            candidates[: np.clip(clear, min(16, len(candidates)), STRONGEST_PIXELS)]
        ]
        # Where too little evidence is negative, the weaker half stands in.
        weaker = evidence <= np.quantile(evidence, 0.8)
        negative = weaker & (evidence < 0)
        pool = spectra[
            negative if negative.sum() >= 8 * NEIGHBOURS else evidence <= np.median(evidence)
        ]

        noise = self.model.basis.noise
        pool, strongest = pool / noise, strongest / noise
        distances = torch.cdist(torch.from_numpy(strongest), torch.from_numpy(pool))
        nearest = distances.topk(min(NEIGHBOURS, len(pool)), largest=False).indices.numpy()
        differences = strongest - pool[nearest].mean(axis=1)
        ordinary, variances = _variation(pool, self.model.domain.whitening * noise[:, None])
        difference = _simplest(
            differences.mean(axis=0), ordinary, variances, self._response(scores) * noise
        )
        # Shrinking by the standard error keeps a band of pure noise from taking the weight.
        scatter = (differences - differences @ ordinary @ ordinary.T).std(axis=0)
        size, error = np.abs(difference), np.maximum(scatter, 1) / np.sqrt(len(differences))
        trust = 1 / (1 + (noise / (NOISY * np.median(noise))) ** 4)
        return trust * noise * difference * size**2 / (size**2 + (4 * error) ** 2)

    def _pixels(self, scores: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Absorbance, score and evidence along the top-scoring rows, and rows spread evenly."""
        preprocessor = self.model.preprocessor()
        cell = int(self.evidence[0].step) // preprocessor.binning
        shapes = [preprocessor.grid_shape(field) for field in self.fields]
        peaks = [
            np.repeat(field_scores.max(axis=1), cell)[: shape[0]]
            for field_scores, shape in zip(scores, shapes, strict=True)
        ]
        rows = [(number, row) for number, peak in enumerate(peaks) for row in range(len(peak))]
        top = np.argsort(-np.concatenate(peaks), kind="stable")[: STRONGEST_PIXELS // 8]
        spread = np.linspace(0, len(rows) - 1, max(16, POOL_PIXELS // shapes[0][1])).astype(int)
        wanted = defaultdict(list)
        for index in np.union1d(top, spread):
            wanted[rows[index][0]].append(rows[index][1])
        samples = []
        for number, chosen in wanted.items():
            block = preprocessor.absorbance(FieldBatch(self.fields[number]), chosen)[0].numpy()
            cells = np.ix_(np.array(chosen) // cell, np.arange(block.shape[1]) // cell)
            valid = np.isfinite(block[..., 0])
            samples.append(
                (
                    block[valid],
                    scores[number][cells][valid],
                    self.evidence[number].values[cells][valid],
                )
            )
        spectra, allowed, evidence = map(np.concatenate, zip(*samples, strict=True))
        return spectra, allowed, evidence

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _response(self, scores: Sequence[np.ndarray]) -> np.ndarray:
        """(band,): how the top evidence moves when the tissue around it absorbs more."""
        model, number = self.model, int(np.argmax([field_scores.max() for field_scores in scores]))
        if not model.network:
            return np.zeros_like(model.basis.noise)
        preprocessor = model.preprocessor(model.basis)
        network = copy.deepcopy(model.network).requires_grad_(False)
        stride = network.encoder.stride
        peak = np.array(np.unravel_index(scores[number].argmax(), scores[number].shape))
        coarser = int(self.evidence[number].step) // (stride * preprocessor.binning)
        last = (np.array(preprocessor.grid_shape(self.fields[number])) - 1) // stride
        peak = np.minimum(peak * coarser + coarser // 2, last)
        top, left = np.maximum(peak * stride - 32, 0) // 16 * 16
        components = preprocessor(FieldBatch(self.fields[number]), range(top, top + 80))[0]
        shift = torch.zeros(components.shape[2], requires_grad=True)
        encoding = network.encode(components[None, :, left : left + 80] + shift)
        evidence = network.aggregator.maps(encoding).evidence
        y, x = peak - np.array([top, left]) // stride
        around = evidence[0, self.target - 1, max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]
        return model.basis.projection @ torch.autograd.grad(around.mean(), shift)[0].numpy()


def _variation(pool: np.ndarray, whitening: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal directions, (band, direction), in which tissue varies, and its variances there.

    The training tissue counts too, for a slide whose only cells of some kind are the evidence.
    """
    known = torch.linalg.inv(torch.from_numpy(whitening @ whitening.T))
    covariance = torch.from_numpy(pool).T.cov(correction=0).view_as(known) + TRAINING_SHARE * known
    variances, directions = (part.numpy() for part in torch.linalg.eigh(covariance))
    # Noise alone spreads the variances of n pixels up to this many times their median.
    edge = 1.2 * (1 + np.sqrt(pool.shape[1] / len(pool))) ** 2
    count = min((variances > edge * np.median(variances)).sum(), pool.shape[1] // 4)
    first = pool.shape[1] - count
    return directions[:, first:], variances[first:] - np.median(variances) + 1e-9


def _simplest(
    difference: np.ndarray, ordinary: np.ndarray, variances: np.ndarray, response: np.ndarray
) -> np.ndarray:
    """Minimise the L1 norm of `difference - ordinary @ c`, sparing evidence and rare directions.

    The L1 norm prefers a difference confined to few bands; reweighted least squares finds it.
    """
    loss = ordinary.T @ response / (abs(response @ difference) + 1e-12)
    penalty = 2 * FIDELITY * np.abs(difference).sum() * np.outer(loss, loss)
    penalty += np.diag(RARITY / variances)
    rest = difference
    for _ in range(40):
        weighted = ordinary.T / np.maximum(np.abs(rest), 0.05)
        rest = difference - ordinary @ np.linalg.solve(
            weighted @ ordinary + penalty, weighted @ difference
        )
    return rest
