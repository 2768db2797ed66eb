"""A frozen image encoder from the transformers library."""

import json
import math
import threading
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from napari_mshan.errors import InputError
from napari_mshan.models.devices import avoid_triton
from napari_mshan.models.hub import PREPROCESSING, EncoderFiles

SMALLEST_INPUT = 64
"""A convolutional network halves its input five times, so smaller tiles are enlarged."""

_LOADING = threading.Lock()


class PretrainedEncoder(nn.Module):
    """From colour tiles in [0, 1], (tile, 3, y, x), to feature maps, each (tile, channel, h, w).

    A convolutional network gives those of every stage, since the early ones hold texture. A
    transformer gives its class token and its patch tokens. A tile's features are their means.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, backbone: Any, preprocessing: dict[str, Any]) -> None:
        super().__init__()
        self.backbone = getattr(backbone, "vision_model", backbone)
        normalised = preprocessing.get("do_normalize", True)
        for name, key, neutral in (("mean", "image_mean", 0.0), ("deviation", "image_std", 1.0)):
            values = torch.tensor(
                preprocessing[key] if normalised else neutral, dtype=torch.float32
            )
            self.register_buffer(name, values.view(-1, 1, 1))
        rescaled = preprocessing.get("do_rescale", True)
        self.gain = 255 * (preprocessing.get("rescale_factor", 1 / 255) if rescaled else 1)
        cropped = preprocessing.get("do_center_crop") and preprocessing.get("crop_size")
        size = cropped or preprocessing.get("size") or 224
        self.side: int | None = min(size.values()) if isinstance(size, dict) else size
        """Of a transformer's input. A convolutional network takes any."""
        self.eval().requires_grad_(False)
        blank = torch.ones(1, 3, self.side, self.side)
        if self.backbone(pixel_values=blank).last_hidden_state.ndim == 4:
            self.side = None
            self.backbone.to(memory_format=torch.channels_last)
        self.width = sum(maps.shape[1] for maps in self(blank))

    def input_shape(self, height: int, width: int) -> tuple[int, int]:
        if self.side:
            return self.side, self.side
        return max(height, SMALLEST_INPUT), max(width, SMALLEST_INPUT)

    def forward(self, tiles: Tensor) -> list[Tensor]:
        if (shape := self.input_shape(*tiles.shape[2:])) != tiles.shape[2:]:
            tiles = F.interpolate(tiles, shape, mode="bilinear", antialias=True)
        pixels = (self.gain * tiles - self.mean) / self.deviation
        if not self.side:
            pixels = pixels.contiguous(memory_format=torch.channels_last)
            return list(self.backbone(pixels, output_hidden_states=True).hidden_states[1:])
        tokens = self.backbone(pixel_values=pixels).last_hidden_state.mT
        side = math.isqrt(tokens.shape[2])
        patches = tokens[..., -(side**2) :].unflatten(2, (side, side))
        return [tokens[..., :1, None]] * (tokens.shape[2] > side**2) + [patches]


def pooled(maps: list[Tensor]) -> Tensor:
    """(tile, feature)."""
    return torch.cat([stage.mean((2, 3)) for stage in maps], dim=1)


def load_encoder(files: EncoderFiles) -> PretrainedEncoder:
    """On the CPU. Every caller gets the same module, so copy it before moving it."""
    with _LOADING:  # transformers patches torch while it loads
        return _loaded(files)


@lru_cache(maxsize=2)
@torch.inference_mode(False)
def _loaded(files: EncoderFiles) -> PretrainedEncoder:
    avoid_triton()
    from transformers import AutoModel  # which takes seconds, and most models need none
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            backbone, loaded = AutoModel.from_pretrained(
                files.folder,
                dtype=torch.float32,
                local_files_only=True,
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        # The library fills what is missing with random weights. The pooler is never read.
        if absent := [key for key in loaded["missing_keys"] if "pooler" not in key]:
            raise ValueError(f"its weights lack {min(absent)}")
        return PretrainedEncoder(backbone, json.loads((files.folder / PREPROCESSING).read_bytes()))
    except Exception as error:  # each architecture fails in its own way
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{files.folder}: this is not an image encoder that transformers can load without "
            f"running the model's own code ({type(error).__name__}: {cause})"
        ) from error
