"""A trained model, and its one safetensors file."""

import hashlib
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import BaseModel, Field, PlainSerializer, PlainValidator
from safetensors import SafetensorError

from napari_mshan.displays import Displayed
from napari_mshan.errors import InputError, as_path, naming_errors
from napari_mshan.io.cube import Modality
from napari_mshan.io.hashing import BYTES, near_pairs
from napari_mshan.io.landmarks import LANDMARK, overlapping
from napari_mshan.io.slide import Slide
from napari_mshan.io.writing import write_whole
from napari_mshan.messages import DEMONSTRATION, sensitivity_caution
from napari_mshan.models import tensor_files
from napari_mshan.models.calibrator import Calibrator
from napari_mshan.models.colour_tiles import ColourTiles
from napari_mshan.models.devices import CPU_VALUES
from napari_mshan.models.feature_domain import FeatureDomain
from napari_mshan.models.fusion import Fusion
from napari_mshan.models.mean_spectrum import KernelModel
from napari_mshan.models.migration import card_from_format_1, weights_from_format_1
from napari_mshan.models.network import Network
from napari_mshan.models.preprocessor import Preprocessor
from napari_mshan.models.screen import PixelLimits
from napari_mshan.models.shape import EncoderCard, ShapeBranch
from napari_mshan.models.tensor_files import Tensors, under
from napari_mshan.runs import BUNDLED, Run
from napari_mshan.settings.registry import AGGREGATORS, ENCODERS
from napari_mshan.settings.resolution import Settings
from napari_mshan.spectra.acquisition import Acquisition
from napari_mshan.spectra.basis import Basis
from napari_mshan.spectra.domain import Domain
from napari_mshan.spectra.domain_checks import CHECKS, Limits

FORMAT_VERSION = 2
NO_HASHES = np.empty((0, BYTES), np.uint8)
NO_LANDMARKS = np.empty(0, LANDMARK)
SHAPE_STEP = 8


def _settings(value: Any) -> Settings:
    return value if isinstance(value, Settings) else Settings.from_flat(value)


class ModelCard(BaseModel, frozen=True, populate_by_name=True):
    """Everything about a model but its arrays."""

    format_version: int = FORMAT_VERSION
    settings: Annotated[Settings, PlainValidator(_settings), PlainSerializer(Settings.flat)]
    classes: list[str]
    """The normal class first."""
    acquisition: Acquisition = Field(alias="optics")
    limits: Limits
    pixel_limits: PixelLimits
    band_loss: float = 0.15
    """The most that unusable bands may take from any of the model's inputs."""
    lesion_area: float = 200.0
    """Pixels: that of the smallest lesions that it was seen to find."""
    pretrained: EncoderCard | None = None
    fusion: Fusion = Fusion()
    calibrator: Calibrator = Field(alias="decision")
    simulated: bool
    """Trained on simulated tissue, and so a demonstration."""
    trained_on: list[str]
    """Fingerprints of the fields that shaped the model. They hold no names."""
    validation: dict[str, float] = {}
    """Metrics on the held-out slides that the thresholds were set on."""
    warnings: list[str] = []
    """What training found wrong with the model or its cohort."""

    @property
    def validated(self) -> bool:
        """Whether normal and diseased slides were both held out."""
        return "auc" in self.validation

    @property
    def cautions(self) -> list[str]:
        """What goes wherever the model's answers are shown."""
        return [DEMONSTRATION] * self.simulated + self.warnings

    @property
    def negative_cautions(self) -> list[str]:
        """What also goes with each negative call."""
        return sensitivity_caution(
            self.settings.calibration.sensitivity, self.calibrator.sensitivity
        )


@dataclass(frozen=True, eq=False, repr=False)
class Model(Displayed):
    analysis_class = "analyses.models:ModelAnalysis"

    card: ModelCard
    basis: Basis
    domain: Domain
    network: Network | None
    """The aggregator on the learnt, spectral encoder."""
    name: str = "model"
    file_checksum: str = ""
    hashes: np.ndarray = field(default_factory=NO_HASHES.copy, repr=False)
    """(field, byte): perceptual hashes of the fields that shaped the model."""
    landmarks: np.ndarray = field(default_factory=NO_LANDMARKS.copy, repr=False)
    shape: ShapeBranch | None = None
    mean_spectrum: KernelModel | None = None
    feature_domain: FeatureDomain | None = field(default=None, repr=False)
    source: str | None = None
    """What `load_model` was given."""

    @property
    def classes(self) -> list[str]:
        return self.card.classes

    @property
    def wavelengths(self) -> np.ndarray | None:
        return self.card.acquisition.bands.wavelengths

    @property
    def step(self) -> int:
        """Pixels a side of a cell of its finest maps: a whole number of binned pixels."""
        binning = self.card.settings.preprocessing.binning
        return binning * (
            self.network.encoder.stride if self.network else -(-SHAPE_STEP // binning)
        )

    @property
    def parameter_count(self) -> int:
        """Those that training set, and so not a pretrained encoder's."""
        networks = filter(None, (self.network, self.shape))
        count = sum(part.numel() for network in networks for part in network.parameters())
        count += self.shape.projection.numel() if self.shape else 0
        return count + (self.mean_spectrum.weights.size if self.mean_spectrum else 0)

    @property
    def explainable(self) -> bool:
        """Whether the spectral network gives the whole answer, so that deleting pixels tests it."""
        return set(self.card.fusion.weights) == {"network"}

    def colour_tiles(self) -> ColourTiles:
        assert self.card.pretrained
        return ColourTiles(
            self.preprocessor(), self.card.pretrained.tile, self.card.pretrained.white
        )

    def calibrated(self, fusion: Fusion, calibrator: Calibrator, **card: Any) -> Model:
        """The model without the branches that the fusion leaves out.

        A model of pictures keeps its pretrained encoder, since colour cannot tell another organ.
        """
        dropped: dict[str, Any] = {
            name: None
            for name in ("network", "mean_spectrum", "shape")
            if name not in fusion.weights
        }
        card |= {"fusion": fusion, "calibrator": calibrator}
        if "shape" in dropped and self.card.acquisition.modality is not Modality.PICTURE:
            card["pretrained"] = dropped["feature_domain"] = None
        return replace(self, card=self.card.model_copy(update=card), file_checksum="", **dropped)

    def preprocessor(
        self, basis: Basis | None = None, strip_values: int = CPU_VALUES
    ) -> Preprocessor:
        """Without a `basis`, it reads absorbance."""
        card = self.card
        return Preprocessor(
            card.acquisition,
            card.settings.preprocessing,
            basis,
            strip_values,
            self.domain if self.domain.whitening.size else None,
            card.pixel_limits,
        )

    def has_seen(self, slide: Slide) -> bool:
        """Whether the model was trained on the slide, or on any of its fields but blank ones."""
        known = set(self.card.trained_on)
        same = [fingerprint in known for fingerprint in slide.fingerprints]
        if all(same) or not (any(same) or len(self.hashes)):
            return all(same)
        slide = slide.at(self.card.acquisition.pixel_size)
        hashed, hashes = slide.hashes
        if not slide.scan and any(same[index] for index in hashed):
            return True
        if len(near_pairs(hashes, self.hashes)):
            return True
        return bool(len(self.landmarks) and overlapping(slide.landmarks, self.landmarks))

    def with_card(self, **changes: Any) -> Model:
        return replace(
            self, card=self.card.model_copy(update=changes), file_checksum="", source=None
        )

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 of the model's file."""
        return self.file_checksum or hashlib.sha256(self.to_bytes()).hexdigest()

    def save(self, path: Path) -> None:
        write_whole(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        tensors = {
            f"{part}.{key}": value
            for part in ("network", "shape")
            if (module := getattr(self, part))
            for key, value in module.state_dict().items()
        }
        arrays = {"training.hashes": self.hashes, "training.landmarks": self.landmarks.view("u1")}
        for part in ("basis", "domain", "mean_spectrum", "feature_domain"):
            if component := getattr(self, part):
                arrays |= {
                    f"{part}.{f.name}": getattr(component, f.name) for f in fields(component)
                }
        tensors |= {key: torch.tensor(np.ascontiguousarray(value)) for key, value in arrays.items()}
        return tensor_files.to_bytes(tensors, self.card.model_dump(by_alias=True))


def load_model(source: str | PathLike[str] | Model = "mshan") -> Model:
    """Load a bundled model by name, a model file or a run folder."""
    if isinstance(source, Model):
        return source
    bundled = isinstance(source, str) and source in BUNDLED
    path = BUNDLED[str(source)] if bundled else as_path(source, "a model, its name or its path")
    origin = str(source if bundled else path.absolute())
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
        with naming_errors(path):
            stored = tensor_files.read_metadata(path)
            if stored["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path}: this model is from a newer napari-mshan; upgrade to open it"
                )
            content = path.read_bytes()
        tensors = tensor_files.verified(content, stored)
        weights = under("network.", tensors)
        if stored["format_version"] == 1:
            stored = card_from_format_1(stored, path)
            weights = weights_from_format_1(
                under("network.", tensors), stored["settings"]["aggregator"]
            )
        else:
            del stored[tensor_files.CHECKSUM_KEY]  # which must be there
        checksum = hashlib.sha256(content).hexdigest()
        _check_components(path, stored)
        model = _assemble(ModelCard(**stored), tensors, weights, name)
        return replace(model, file_checksum=checksum, source=origin)
    except InputError:
        raise
    except (
        SafetensorError,
        KeyError,
        TypeError,
        ValueError,
        ArithmeticError,
        RuntimeError,
    ) as error:
        raise InputError(f"{path}: not a napari-mshan model file, or a damaged one") from error


def _check_components(path: Path, stored: dict[str, Any]) -> None:
    settings = stored["settings"]
    unknown = {settings["spectral_encoder"]} - {None, *ENCODERS}
    unknown |= {settings["aggregator"]} - AGGREGATORS.keys()
    unknown |= stored["limits"].keys() - CHECKS.keys()
    if missing := ", ".join(sorted(unknown)):
        raise InputError(f"{path}: it needs {missing}, which this napari-mshan lacks; upgrade")


def _assemble(card: ModelCard, tensors: Tensors, weights: Tensors, name: str) -> Model:
    def arrays(part: str) -> dict[str, np.ndarray]:
        return {key: value.numpy() for key, value in under(f"{part}.", tensors).items()}

    basis, domain, kept = Basis(**arrays("basis")), Domain(**arrays("domain")), card.fusion.weights
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("the weights are not finite")
    if {len(basis.projection), len(domain.whitening)} != {card.acquisition.band_count}:
        raise ValueError("the arrays do not fit the bands")
    network = shape = None
    with torch.random.fork_rng(devices=[]):
        if "network" in kept:
            network = Network.spectral(card.settings, basis.projection.shape[1], len(card.classes))
            network.eval().load_state_dict(weights)
        if "shape" in kept:
            shape = ShapeBranch(card.settings, len(tensors["shape.projection"]), len(card.classes))
            shape.eval().load_state_dict(under("shape.", tensors))
    kernel = KernelModel(**arrays("mean_spectrum")) if "mean_spectrum" in kept else None
    features = FeatureDomain(**arrays("feature_domain")) if shape or card.pretrained else None
    hashes = np.asarray(tensors.get("training.hashes", NO_HASHES), np.uint8).reshape(-1, BYTES)
    landmarks = np.asarray(tensors.get("training.landmarks", []), np.uint8).view(LANDMARK)
    return Model(card, basis, domain, network, name, "", hashes, landmarks, shape, kernel, features)
