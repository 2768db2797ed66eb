"""Safetensors files that carry their own checksum."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save

from napari_mshan.errors import InputError, naming_errors

METADATA_KEY, CHECKSUM_KEY = "napari_mshan", "sha256"
BLANK = "0" * 64
"""The checksum is that of the whole file with these zeros in its place."""

Tensors = dict[str, torch.Tensor]


def to_bytes(tensors: Tensors, metadata: dict[str, Any]) -> bytes:
    plain = {key: value.cpu().contiguous() for key, value in tensors.items()}
    content = save(plain, {METADATA_KEY: json.dumps({CHECKSUM_KEY: BLANK} | metadata)})
    return content.replace(BLANK.encode(), hashlib.sha256(content).hexdigest().encode(), 1)


def read_metadata(path: Path) -> dict[str, Any]:
    """Only the header is read, so any other large file fails at once."""
    with safe_open(path, "pt") as file:
        return dict(json.loads((file.metadata() or {}).get(METADATA_KEY, "{}")))


def verified(content: bytes, metadata: dict[str, Any]) -> Tensors:
    """Raises ValueError if the file states a checksum that it does not have."""
    if CHECKSUM_KEY in metadata:
        stated = str(metadata[CHECKSUM_KEY])
        if (
            hashlib.sha256(content.replace(stated.encode(), BLANK.encode(), 1)).hexdigest()
            != stated
        ):
            raise ValueError("its checksum does not match")
    return {key: value.clone() for key, value in load(content).items()}


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}


def read_work_file(path: Path) -> Tensors:
    """A checkpoint, or another file of an unfinished run."""
    try:
        with naming_errors(path):
            return verified(path.read_bytes(), read_metadata(path))
    except (SafetensorError, ValueError, TypeError) as error:
        raise InputError(
            f"{path}: this file is damaged. Delete it, and --resume will redo that work"
        ) from error
