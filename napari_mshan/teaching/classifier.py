"""A taught pixel classifier, and its one safetensors file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, Field
from safetensors import SafetensorError

from napari_mshan.diagnosis.compatibility import acquisition_mismatches, cannot_run
from napari_mshan.diagnosis.reading import MOST_FOREIGN
from napari_mshan.errors import InputError, naming_errors
from napari_mshan.io.cube import Cube, spread
from napari_mshan.io.slide import Slide, StrPath, open_slide
from napari_mshan.io.writing import write_whole
from napari_mshan.models import tensor_files
from napari_mshan.models.chunks import SAMPLED_FIELDS
from napari_mshan.models.devices import Budget
from napari_mshan.models.screen import PixelLimits
from napari_mshan.models.workers import in_parallel
from napari_mshan.progress import Progress, following, silent
from napari_mshan.spectra.acquisition import Acquisition
from napari_mshan.spectra.basis import Basis
from napari_mshan.spectra.domain import Domain
from napari_mshan.spectra.domain_checks import Limits, first_failure, unlike
from napari_mshan.teaching.features import CPU, Block, PixelFeatures, Pixels, as_read, blocks_of
from napari_mshan.teaching.kernel import KernelClassifier
from napari_mshan.teaching.label_map import Classified, LabelMap

FORMAT_VERSION = 1
Reader = Callable[[Block], Pixels]


class ClassifierCard(BaseModel, frozen=True):
    """Everything about a classifier but its arrays."""

    classifier_version: int
    classes: dict[int, str] = Field(min_length=2)
    """Each label's name."""
    acquisition: Acquisition
    limits: Limits
    pixel_limits: PixelLimits
    simulated: bool


@dataclass(frozen=True, eq=False)
class Classifier:
    card: ClassifierCard
    features: PixelFeatures
    kernel: KernelClassifier

    @property
    def classes(self) -> dict[int, str]:
        return self.card.classes

    def predict(self, slide: Slide | StrPath, *, progress: Progress = silent) -> LabelMap:
        """One (y, x) array of labels for each field, with 0 where there is no class.

        A slide that fails a check of its bands or its domain raises `InputError`, with the reason.
        """
        slide = slide if isinstance(slide, Slide) else open_slide(slide)
        self.check(slide)
        fields = as_read(slide, self.card.acquisition.pixel_size).fields
        return LabelMap(slide, self.classes, self.classify(fields, self.features.read, progress))

    def check(self, slide: Slide) -> None:
        acquisition = self.card.acquisition
        reasons = cannot_run(slide, acquisition) or acquisition_mismatches(slide, acquisition)
        if not reasons:
            sample = checked_part(slide, acquisition)
            reasons = first_failure(self.card.limits, sample, self.features.statistics(sample))
            reasons = reasons or [unlike(slide)] * (
                self.features.foreign_share(sample) > MOST_FOREIGN
            )
        if reasons:
            raise InputError(f"{slide.path}: it was not classified. {' '.join(reasons)}")

    def classify(
        self, fields: Sequence[Cube], read: Reader, progress: Progress
    ) -> list[Classified]:
        """With no checks."""
        labels = np.array([*self.classes, 0], np.min_scalar_type(max(self.classes)))
        workers = Budget.of(CPU).workers

        @torch.inference_mode()
        def answer(field: Cube) -> Classified:
            classes, uncertainties = [], []
            for features, faults in map(read, blocks_of(field)):
                indices, uncertainty = self.kernel(features, workers // len(fields))
                classes.append(labels[indices.masked_fill_(faults > 0, -1).numpy()])
                uncertainties.append(
                    (uncertainty * 255).masked_fill_(indices < 0, 0).byte().numpy()
                )
            return Classified(field, np.vstack(classes), np.vstack(uncertainties))

        answers = in_parallel(answer, fields, workers, CPU)
        return list(following(answers, len(fields), "Classifying", progress))

    def save(self, path: StrPath) -> None:
        write_whole(Path(path).expanduser(), self.to_bytes())

    def to_bytes(self) -> bytes:
        parts: dict[str, Any] = {
            "basis": self.features.basis,
            "domain": self.features.domain,
            "kernel": self.kernel,
        }
        tensors = {
            f"{part}.{f.name}": torch.tensor(np.ascontiguousarray(getattr(component, f.name)))
            for part, component in parts.items()
            for f in fields(component)
        }
        return tensor_files.to_bytes(tensors, self.card.model_dump())


def checked_part(slide: Slide, acquisition: Acquisition) -> Slide:
    """Every field of a cube, and a sample of a scan's tiles."""
    slide = as_read(slide, acquisition.pixel_size)
    return replace(slide, fields=spread(slide.fields, SAMPLED_FIELDS)) if slide.scan else slide


def load_classifier(source: StrPath) -> Classifier:
    path = Path(source).expanduser()
    try:
        with naming_errors(path):
            stored = tensor_files.read_metadata(path)
            if stored["classifier_version"] > FORMAT_VERSION:
                raise InputError(f"{path}: it is from a newer napari-mshan; upgrade to open it")
            tensors = tensor_files.verified(path.read_bytes(), stored)
        del stored[tensor_files.CHECKSUM_KEY]  # which must be there
        card = ClassifierCard(**stored)
        basis, domain = (
            {name: values.numpy() for name, values in tensor_files.under(part, tensors).items()}
            for part in ("basis.", "domain.")
        )
        features = PixelFeatures(
            card.acquisition, Basis(**basis), Domain(**domain), card.pixel_limits
        )
        return Classifier(
            card, features, KernelClassifier(**tensor_files.under("kernel.", tensors))
        )
    except InputError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not a napari-mshan classifier file, or a damaged one") from error
