"""Variation that a model must learn to ignore, applied to cached components."""

import numpy as np
import torch
from torch import Tensor

from napari_mshan.settings import Settings
from napari_mshan.spectra.basis import Basis, lamp_shapes
from napari_mshan.spectra.optics import Optics

THICKNESS_PER_DRIFT = 4.0
UPRIGHT_T = 6.0


def is_upright(slopes: np.ndarray) -> bool:
    """Whether fields share an up direction, from slides' top-less-bottom means, (slide, component).

    Tissue has none, so it may be turned at will. Photographs do, and turning them hides a cue.
    """
    errors = slopes.std(axis=0) / np.sqrt(len(slopes)) + 0.002
    return bool((np.abs(slopes.mean(axis=0)) > UPRIGHT_T * errors).any())


class Augmenter:
    """Flips, turns and shifts; and lamp, thickness and patient drift, all linear in absorbance."""

    def __init__(
        self,
        basis: Basis,
        optics: Optics,
        settings: Settings,
        normal_means: np.ndarray,
        upright: bool,
    ) -> None:
        self.drift, self.upright = settings.drift, upright
        self.shift = 0.125 if optics.pictures else 0.0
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
        count, height, width, _ = stack.shape
        rows = self._moved(count, height, rng, flip=not self.upright)
        places = (np.arange(count)[:, None, None] * height + rows[:, :, None]) * width
        places = places + self._moved(count, width, rng, flip=True)[:, None, :]
        if not self.upright and height == width:
            turned = rng.random(count) < 0.5
            places[turned] = places[turned].transpose(0, 2, 1)
        moved = stack.flatten(0, 2).index_select(
            0, torch.from_numpy(places.ravel()).to(stack.device)
        )
        stack = moved.view(stack.shape).float()
        return stack.mul_(stack.new_tensor(gain)[:, None, None]).add_(
            stack.new_tensor(offset)[:, None, None]
        )

    def _moved(self, count: int, side: int, rng: np.random.Generator, *, flip: bool) -> np.ndarray:
        """(piece, side): places along one axis after a shift, mirrored at the ends, and a flip."""
        reach = min(max(1, int(self.shift * side)), side - 1)
        places = np.abs(np.arange(side) + rng.integers(-reach, reach + 1, (count, 1)))
        places = side - 1 - np.abs(side - 1 - places)
        return np.where(flip & (rng.random((count, 1)) < 0.5), places[:, ::-1], places)
