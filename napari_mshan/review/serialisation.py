"""A result as bytes, so that a slide reopens without another diagnosis."""

import json
import zlib

import numpy as np
from safetensors.numpy import load, save

from napari_mshan.diagnosis.reading import field_maps
from napari_mshan.diagnosis.result import Result
from napari_mshan.io.slide import Slide
from napari_mshan.models.model import Model

PLAIN = ("target", "call", "probabilities", "reasons", "shares", "unassessed", "device")
MAPS = ("attention_maps", "evidence_maps", "unassessed_maps")


def pack(result: Result) -> bytes:
    arrays = {
        "plain": np.frombuffer(
            json.dumps({key: getattr(result, key) for key in PLAIN}).encode(), np.uint8
        )
    }
    if result.logits is not None:
        for key in ("logits", "field_scores", "band_attention"):
            if (array := getattr(result, key)) is not None:
                arrays[key] = array
        for key in MAPS:
            arrays |= {
                f"{key} {n}": grid.values.astype(np.float16)
                for n, grid in enumerate(getattr(result, key).grids)
            }
    return zlib.compress(
        save({key: np.ascontiguousarray(array) for key, array in arrays.items()}), 1
    )


def unpack(content: bytes, slide: Slide, model: Model) -> Result:
    arrays = load(zlib.decompress(content))
    parts = json.loads(arrays["plain"].tobytes())
    if "logits" not in arrays:
        return Result(slide, model, **parts)
    slide = slide.at(model.card.acquisition.pixel_size)
    for key in MAPS:
        values = [arrays[f"{key} {n}"].astype(np.float32) for n in range(len(slide.fields))]
        parts[key] = field_maps(slide, model, values)
    result = Result(
        slide, model, logits=arrays["logits"], field_scores=arrays["field_scores"], **parts
    )
    vars(result)["band_attention"] = arrays.get("band_attention")
    return result
