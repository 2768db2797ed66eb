"""Variation that a model must learn to ignore, applied to cached components."""

import numpy as np
import torch
from torch import Tensor

from napari_mshan.settings import Settings
from napari_mshan.spectra.basis import Basis, lamp_shapes
from napari_mshan.spectra.optics import Optics

THICKNESS_PER_DRIFT = 4.0


class Augmenter:
    """Flips, turns and shifts; and lamp, thickness and patient drift, all linear in absorbance."""

    def __init__(
        self, basis: Basis, optics: Optics, settings: Settings, normal_means: np.ndarray
    ) -> None:
        self.drift = settings.drift
        self.lamp = settings.drift * lamp_shapes(optics.bands.axis) @ basis.projection
        # Thickness scales absorbance about bare glass, which is known only for transmittance.
        self.glass = -basis.mean @ basis.projection * (optics.quantity == "transmittance")
        self.patients = normal_means - normal_means.mean(axis=0)

    def spectral(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A gain, (slide, 1), and an offset, (slide, component), for `count` slides."""
        gain = np.exp(rng.normal(0, THICKNESS_PER_DRIFT * self.drift, (count, 1)))
        offset = (1 - gain) * self.glass + rng.standard_normal((count, 2)) @ self.lamp
        if self.drift:  # how normal slides differ from one another cannot mean disease
            offset += rng.normal(0, 0.5, (count, 1)) * rng.choice(self.patients, count)
        return gain, offset

    def apply(
        self, stack: Tensor, gain: np.ndarray, offset: np.ndarray, rng: np.random.Generator
    ) -> Tensor:
        """Vary float16 pieces, (piece, y, x, component), and return them as float32."""
        top, left, turn, *flips = rng.integers(2, size=5)
        if min(stack.shape[1:3]) > 8:
            stack = stack[:, top:, left:]
        stack = stack.flip([axis for axis, flip in zip((1, 2), flips, strict=True) if flip])
        stack = (stack.transpose(1, 2) if turn else stack).to(
            torch.float32, memory_format=torch.contiguous_format
        )
        return stack.mul_(stack.new_tensor(gain)[:, None, None]).add_(
            stack.new_tensor(offset)[:, None, None]
        )
