"""Variation that a model must learn to ignore, applied to cached components."""

import numpy as np
import torch
from scipy.special import ndtri
from skimage.color import hed_from_rgb, rgb_from_hed
from torch import Tensor
from torch.nn import functional as F

from napari_mshan.io.cube import Modality
from napari_mshan.settings.pipeline import TrainingSettings
from napari_mshan.spectra.acquisition import Acquisition
from napari_mshan.spectra.basis import Basis, lamp_shapes

THICKNESS_PER_DRIFT, STAIN_PER_DRIFT, HUE_PER_DRIFT = 4.0, 15.0, 4.0
COLOUR_THICKNESS, COLOUR_STAIN = 8.0, 4.0
BLUR_PER_DRIFT = 50.0
UPRIGHT_T = 6.0
TILE_DRAWS, DRAWS = 5, 22
"""Uniform numbers: the first few move a tile, and the rest of its first tile's vary a bag."""


def is_upright(slopes: np.ndarray) -> bool:
    """Whether fields share an up direction, from slides' top-less-bottom means, (slide, component).

    Tissue has none, so it may be turned at will. Photographs do, and turning them hides a cue.
    """
    errors = slopes.std(axis=0) / np.sqrt(len(slopes)) + 0.002
    return bool((np.abs(slopes.mean(axis=0)) > UPRIGHT_T * errors).any())


def draw_uniforms(bags: int, tiles: int, rng: np.random.Generator) -> np.ndarray:
    """(bag, tile, DRAWS). Drawn before bags are shared out, they do not depend on the sharing."""
    return rng.uniform(1e-4, 1 - 1e-4, (bags, tiles, DRAWS))


class Augmenter:
    """Flips, turns and shifts; and lamp, thickness, stain and patient drift, all linear."""

    def __init__(
        self,
        basis: Basis,
        acquisition: Acquisition,
        settings: TrainingSettings,
        normal_means: np.ndarray,
        upright: bool,
    ) -> None:
        self.drift, self.upright, self.projection = settings.drift, upright, basis.projection
        self.moves = settings.augment
        picture = acquisition.modality is Modality.PICTURE
        self.shift = 0.125 if picture else 0.0
        self.stained = picture and basis.projection.shape == (3, 3) and not upright
        self.lamp = self.drift * lamp_shapes(acquisition.bands.axis) @ basis.projection
        # Thickness scales absorbance about bare glass, which is known only for transmittance.
        glass = -np.log1p(acquisition.flare) - basis.mean
        self.glass = glass @ basis.projection * (acquisition.quantity == "transmittance")
        self.patients = normal_means - normal_means.mean(axis=0)

    def spectral(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A gain, (bag, 1) or (bag, 3, 3), and an offset, (bag, component), from (bag, DRAWS)."""
        normal = ndtri(uniforms[:, TILE_DRAWS + 1 :])
        gain = np.exp(THICKNESS_PER_DRIFT * self.drift * normal[:, :1])
        offset = normal[:, 1:3] @ self.lamp
        if self.drift:  # how normal slides differ from one another cannot mean disease
            patients = (uniforms[:, TILE_DRAWS] * len(self.patients)).astype(int)
            offset += 0.5 * normal[:, 3:4] * self.patients[patients]
        if not self.stained:
            return gain, offset + (1 - gain) * self.glass
        amounts = gain * np.exp(STAIN_PER_DRIFT * self.drift * normal[:, 4:7])
        hues = rgb_from_hed + HUE_PER_DRIFT * self.drift * normal[:, 7:].reshape(-1, 3, 3)
        mixing = np.linalg.solve(self.projection, hed_from_rgb * amounts[:, None]) @ hues
        gain = mixing @ self.projection
        return gain, offset + self.glass - self.glass @ gain

    def apply(
        self, stack: Tensor, gain: np.ndarray, offset: np.ndarray, uniforms: np.ndarray
    ) -> Tensor:
        """Vary float16 tiles, (tile, y, x, component), and return them as float32."""
        pixels = self.move(stack, uniforms).flatten(1, 2).float()
        scale = pixels.new_tensor(gain)
        pixels = pixels @ scale if self.stained else pixels.mul_(scale[:, None])
        return pixels.add_(pixels.new_tensor(offset)[:, None]).view(stack.shape)

    def move(self, stack: Tensor, uniforms: np.ndarray) -> Tensor:
        """Only shift, flip and turn them."""
        if not self.moves:
            return stack
        count, height, width = stack.shape[:3]
        rows = self._moved(height, uniforms[:, 0], (uniforms[:, 1] < 0.5) & (not self.upright))
        columns = self._moved(width, uniforms[:, 2], uniforms[:, 3] < 0.5)
        down, across = rows * width, columns
        if not self.upright and height == width:
            turned = uniforms[:, 4:5] < 0.5
            down, across = np.where(turned, across, down), np.where(turned, down, across)
        down = down + np.arange(count)[:, None] * height * width
        first, second = (torch.from_numpy(offsets).to(stack.device) for offsets in (down, across))
        moved = stack.flatten(0, 2).index_select(0, (first[:, :, None] + second[:, None]).flatten())
        return moved.view(stack.shape)

    def _moved(self, side: int, uniforms: np.ndarray, flipped: np.ndarray) -> np.ndarray:
        """(tile, side): places along one axis after a shift, mirrored at the ends, and a flip."""
        reach = min(max(1, int(self.shift * side)), side - 1)
        shifts = (uniforms * (2 * reach + 1)).astype(int) - reach
        places = side - 1 - np.abs(side - 1 - np.abs(np.arange(side) + shifts[:, None]))
        return np.where(flipped[:, None], places[:, ::-1], places)


def varied_colours(tiles: Tensor, view: int, drift: float, rng: np.random.Generator) -> Tensor:
    """A pretrained encoder's tiles, (tile, 3, y, x), mirrored or transposed by the bits of `view`.

    Each tile also gets a thickness, a strength of each colour and a lamp of its own. The
    fourth view is also slightly out of focus.
    """
    tiles = tiles.flip(3) if view & 1 else tiles
    tiles = tiles.mT if view & 2 else tiles
    if view == 3:
        tiles = _blurred(tiles, BLUR_PER_DRIFT * drift * rng.uniform(0.4, 1))
    normal = tiles.new_tensor(rng.normal(0, drift, (len(tiles), 7, 1, 1)))
    power = (COLOUR_THICKNESS * normal[:, :1] + COLOUR_STAIN * normal[:, 1:4]).exp()
    return (tiles**power * normal[:, 4:].exp()).clamp_(0, 1)


def _blurred(tiles: Tensor, sigma: float) -> Tensor:
    kernel = (-0.5 * (tiles.new_tensor(range(-3, 4)) / max(sigma, 0.01)) ** 2).softmax(0)
    padded = F.pad(tiles, (3, 3, 3, 3), mode="replicate")
    return F.conv2d(padded, kernel.outer(kernel).expand(3, 1, -1, -1), groups=3)
