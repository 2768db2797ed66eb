"""A trained model, and its one safetensors file."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from napari_mshan.errors import InputError, naming
from napari_mshan.io.slide import Slide
from napari_mshan.io.writing import write_whole
from napari_mshan.models.architectures import build_network
from napari_mshan.models.decision import Decision
from napari_mshan.models.network import Network
from napari_mshan.runs import BUNDLED, Run
from napari_mshan.settings import Settings
from napari_mshan.spectra.basis import Basis
from napari_mshan.spectra.domain import Domain, Limits
from napari_mshan.spectra.optics import Optics

FORMAT_VERSION = 1
METADATA_KEY = "napari_mshan"


class Card(BaseModel, frozen=True):
    """Everything about a model but its arrays."""

    format_version: int = FORMAT_VERSION
    settings: Settings
    classes: list[str]
    """The normal class first."""
    optics: Optics
    limits: Limits
    decision: Decision
    simulated: bool
    """Trained on simulated tissue, and so a demonstration."""
    trained_on: list[str]
    """Fingerprints of the fields that shaped the model. They hold no names."""
    validation: dict[str, float] = {}
    """Figures on the held-out slides that the cuts were fitted on."""


@dataclass(frozen=True, eq=False)
class Model:
    card: Card
    basis: Basis
    domain: Domain
    network: Network
    name: str = "model"
    file_checksum: str = ""

    @property
    def classes(self) -> list[str]:
        return self.card.classes

    @property
    def wavelengths(self) -> np.ndarray | None:
        return self.card.optics.bands.wavelengths

    def has_seen(self, slide: Slide) -> bool:
        return not set(self.card.trained_on).isdisjoint(slide.fingerprints)

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 of the model's file."""
        return self.file_checksum or hashlib.sha256(self._content()).hexdigest()

    def save(self, path: Path) -> None:
        write_whole(path, self._content())

    def _content(self) -> bytes:
        tensors = {
            f"network.{key}": value.cpu().contiguous()
            for key, value in self.network.state_dict().items()
        }
        for part, arrays in (("basis", self.basis), ("domain", self.domain)):
            tensors |= {
                f"{part}.{k}": torch.tensor(np.ascontiguousarray(v))
                for k, v in vars(arrays).items()
            }
        return save(tensors, {METADATA_KEY: self.card.model_dump_json()})


def load_model(source: str | PathLike[str] = "mshan") -> Model:
    """Load a bundled model by name, a model file or a run folder."""
    path = (
        BUNDLED[source]
        if isinstance(source, str) and source in BUNDLED
        else Path(source).expanduser()
    )
    name = path.resolve().name if path.is_dir() else path.stem
    if path.is_dir():
        if not Run(path).model.exists():
            raise InputError(
                f"{path}: this folder holds no finished model ({Run(path).model.name})"
            )
        path = Run(path).model
    if not path.exists():
        raise InputError(
            f"{path}: no such model file or run folder. Bundled models: {', '.join(BUNDLED)}"
        )
    try:
        with naming(path), safe_open(path, "pt") as file:
            stored = json.loads((file.metadata() or {})[METADATA_KEY])
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path}: this model is from a newer napari-mshan; upgrade to open it")
        checksum = hashlib.sha256(path.read_bytes()).hexdigest()
        return replace(_assemble(Card(**stored), tensors, name), file_checksum=checksum)
    except InputError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path}: not a napari-mshan model file, or a damaged one") from error


def _assemble(card: Card, tensors: dict[str, torch.Tensor], name: str) -> Model:
    def part(prefix: str) -> dict[str, torch.Tensor]:
        return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

    basis = Basis(**{key: value.numpy() for key, value in part("basis.").items()})
    domain = Domain(**{key: value.numpy() for key, value in part("domain.").items()})
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("the weights are not finite")
    if {len(basis.projection), len(domain.whitening)} != {card.optics.band_count}:
        raise ValueError("the arrays do not fit the bands")
    with torch.random.fork_rng(devices=[]):
        network = build_network(card.settings, basis.projection.shape[1], len(card.classes))
    network.load_state_dict(part("network."))
    return Model(card, basis, domain, network.eval(), name)
