"""Fitting a classifier to strokes, quickly enough to follow each new one."""

import math
import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from skimage import measure
from torch import Tensor

from napari_mshan.errors import InputError
from napari_mshan.io.annotation import Annotation
from napari_mshan.io.cube import Cube, Modality
from napari_mshan.io.slide import Slide, StrPath, open_slide
from napari_mshan.messages import listed
from napari_mshan.models.screen import Fault
from napari_mshan.progress import Progress, silent, with_progress
from napari_mshan.spectra.acquisition import common_acquisition
from napari_mshan.spectra.domain_checks import Limits, fit_checks
from napari_mshan.teaching.classifier import (
    FORMAT_VERSION,
    Classifier,
    ClassifierCard,
    checked_part,
)
from napari_mshan.teaching.features import (
    SETTINGS,
    Block,
    PixelFeatures,
    Pixels,
    as_read,
    blocks_of,
)
from napari_mshan.teaching.kernel import KernelClassifier
from napari_mshan.teaching.strokes import MOST_CLASSES

CLASS_PIXELS, FOLDS = 1500, 5
CACHED_BYTES = 400e6
ACCEPTED_SHARE = 0.2
"""Where this much of a class is painted on one fault, that is tissue: a dark pigment, say."""
ACCEPTABLE = (Fault.OPAQUE, Fault.SATURATED, Fault.FOREIGN)


class Samples(NamedTuple):
    """Painted pixels."""

    features: Tensor
    labels: Tensor
    faults: Tensor
    strokes: Tensor
    """A number for each connected patch of paint."""
    background: Tensor
    """The features of other pixels, evenly spread."""


class _Painted(NamedTuple):
    field: Cube
    labels: np.ndarray
    strokes: np.ndarray
    """(y, x). A stroke that crosses a scan's tiles has one number in all of them."""


class HeldOutAccuracy(NamedTuple):
    value: float
    """The mean over classes."""
    strokes: int

    def __str__(self) -> str:
        return f"Accuracy on held-out strokes: {self.value:.0%} ({self.strokes} strokes)."


class Teacher:
    """Keeps the features of the latest fields, and each painted field's samples, between fits."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._features: PixelFeatures | None = None
        self._fitted_on: object = None
        self._accepted: frozenset[Fault] = frozenset()
        self._limits: Limits = {}
        self._pixels: OrderedDict[Hashable, Pixels] = OrderedDict()
        self._cache_lock = threading.Lock()
        self._samples: dict[Hashable, tuple[np.ndarray, Samples]] = {}

    def fit(
        self,
        slides: Sequence[Slide],
        annotation: Annotation,
        names: Mapping[int, str],
        progress: Progress = silent,
    ) -> tuple[Classifier, Samples]:
        """Also the pixels that it learnt from, with their classes' indices as labels."""
        with self._lock:
            slides, painted = _painted(slides, annotation)
            samples = self._sampled(slides, painted, progress)
            if accepted := _accepted_faults(samples) - self._accepted:
                self._accepted |= accepted
                samples = self._sampled(slides, painted, progress)
            assert self._features
            features, limits = self._features, self._limits
        labels = samples.labels.unique().tolist()
        classes = {label: names.get(label) or f"Class {label}" for label in labels}
        samples = _balanced(samples, classes)
        card = ClassifierCard(
            classifier_version=FORMAT_VERSION,
            classes=classes,
            acquisition=features.acquisition,
            limits=limits,
            pixel_limits=features.limits,
            simulated=all(slide.simulated for slide in slides),
        )
        return Classifier(card, features, _kernel(samples)), samples

    def read(self, features: PixelFeatures, block: Block, *, painted: bool = False) -> Pixels:
        """`features.read`, with a cache. Only a `painted` block takes the place of another."""
        key = (features, _identity(block.field), block.rows)
        with self._cache_lock:
            pixels = self._pixels.get(key)
        pixels = pixels or features.read(block)
        with self._cache_lock:
            self._pixels[key] = pixels
            if painted:
                self._pixels.move_to_end(key)
            while sum(cached.features.nbytes for cached in self._pixels.values()) > CACHED_BYTES:
                self._pixels.popitem(last=not painted)
        return pixels

    def _sampled(
        self,
        slides: Sequence[Slide],
        painted: Sequence[_Painted],
        progress: Progress,
    ) -> Samples:
        keys = [_identity(field) for field, *_ in painted]
        fitted_on = (keys, [slide.pixel_size for slide in slides], self._accepted)
        if fitted_on != self._fitted_on:
            progress("Reading spectra", 0, 0)
            self._fit_features(slides, [field for field, *_ in painted])
            self._fitted_on, self._samples = fitted_on, {}
            with self._cache_lock:
                self._pixels.clear()
        parts = []
        for key, (field, labels, strokes) in zip(
            keys, with_progress(painted, "Reading strokes", progress), strict=True
        ):
            if key not in self._samples or not np.array_equal(self._samples[key][0], labels):
                self._samples[key] = labels, self._field_samples(field, labels)
            part = self._samples[key][1]
            numbers = strokes.ravel()[part.strokes.numpy()].astype(int)
            parts.append(part._replace(strokes=torch.from_numpy(numbers)))
        return Samples(*map(torch.cat, zip(*parts, strict=True)))

    def _fit_features(self, slides: Sequence[Slide], fields: Sequence[Cube]) -> None:
        acquisition, problems = common_acquisition({s.name: as_read(s) for s in slides}, SETTINGS)
        if problems or not acquisition:
            raise InputError(f"These slides cannot feed one classifier: {'; '.join(problems)}")
        features = PixelFeatures.fit(replace(slides[0], fields=fields), acquisition, self._accepted)
        known = [checked_part(slide, acquisition) for slide in slides]
        self._features, self._limits = (
            features,
            fit_checks(known, list(map(features.statistics, known))),
        )
        # A few slides do not show how far an ordinary one's median may lie: as far as their pixels.
        distances = self._limits["distance"]
        distances["offset"] = max(distances["offset"], distances["distance"] / 2)

    def _field_samples(self, field: Cube, labels: np.ndarray) -> Samples:
        """Its `strokes` are the pixels' places, since other fields' paint can renumber them."""
        assert self._features
        parts = []
        rng = np.random.default_rng(0)
        for block in blocks_of(field):
            rows = np.s_[block.kept.start : block.kept.stop]
            if not len(places := np.flatnonzero(flat := labels[rows].ravel())):
                continue
            groups = (places[flat[places] == label] for label in np.unique(flat[places]))
            places = np.concatenate([rng.permutation(group)[:CLASS_PIXELS] for group in groups])
            features, faults = (
                part.flatten(0, 1) for part in self.read(self._features, block, painted=True)
            )
            background = np.s_[:: math.ceil(len(faults) / 2000) | 1]
            chosen = torch.from_numpy(places)
            parts.append(
                Samples(
                    features[chosen],
                    torch.from_numpy(flat[places].astype(int)),
                    faults[chosen],
                    chosen + rows.start * labels.shape[1],
                    features[background][faults[background] == 0],
                )
            )
        return Samples(*map(torch.cat, zip(*parts, strict=True)))


def teach(
    slide: Slide | StrPath | Sequence[Slide | StrPath],
    labels: ArrayLike | Sequence[ArrayLike],
    *,
    names: Mapping[int, str] | None = None,
    progress: Progress = silent,
) -> Classifier:
    """Learn from (y, x) integers on the slide's mosaic, where 0 is unlabelled.

    For several slides, give a list of slides and a list of their labels.
    """
    pairs: list[tuple[Any, Any]] = [(slide, labels)]
    if isinstance(slide, list | tuple):
        if not isinstance(labels, list | tuple) or len(labels) != len(slide):
            raise InputError(f"{len(slide)} slides need a list of as many arrays of labels")
        pairs = list(zip(slide, labels, strict=True))
    slides, planes = [], dict[str, np.ndarray]()
    for source, mosaic in pairs:
        slides.append(source if isinstance(source, Slide) else open_slide(source))
        planes |= Annotation.of(slides[-1], mosaic).planes
    return Teacher().fit(slides, Annotation(planes), names or {}, progress)[0]


def held_out_accuracy(samples: Samples) -> HeldOutAccuracy | None:
    """Cross-validated on whole strokes. None unless every class has at least two."""
    folds = torch.full_like(samples.strokes, -1)
    for label in samples.labels.unique():
        mine = samples.labels == label
        if len(strokes := samples.strokes[mine].unique()) < 2:
            return None
        folds[mine] = torch.searchsorted(strokes, samples.strokes[mine]) % FOLDS
    right = torch.zeros(len(folds))
    for fold in folds.unique():
        held = folds == fold
        kernel = _kernel(
            samples._replace(features=samples.features[~held], labels=samples.labels[~held])
        )
        right[held] = (kernel(samples.features[held]).classes == samples.labels[held]).float()
    by_class = samples.labels.bincount(right) / samples.labels.bincount()
    return HeldOutAccuracy(float(by_class.mean()), len(samples.strokes.unique()))


def _painted(slides: Sequence[Slide], annotation: Annotation) -> tuple[list[Slide], list[_Painted]]:
    """The slides that have strokes, and their painted fields."""
    for slide in slides:
        if slide.modality is Modality.FEATURES:
            raise InputError(f"{slide.path}: a feature bag has no pixels to learn from")
    numbered, first = {}, 0
    for key, plane in annotation.planes.items():
        patches, count = measure.label(plane, return_num=True)
        numbered[key], first = np.where(plane > 0, patches + first, 0), first + count
    by_slide = {
        slide: [
            _Painted(field, labels, np.asarray(Annotation(numbered).on(slide, field)))
            for field in as_read(slide).fields
            if (labels := annotation.on(slide, field)) is not None
        ]
        for slide in slides
    }
    fields = [painted for own in by_slide.values() for painted in own]
    count = len({n for _, labels, _ in fields for n in np.unique(labels[labels > 0]).tolist()})
    if not 2 <= count <= MOST_CLASSES:
        raise InputError(
            f"Paint from 2 to {MOST_CLASSES} classes on the tissue; the strokes have {count}."
        )
    return [slide for slide, pairs in by_slide.items() if pairs], fields


def _identity(field: Cube) -> Hashable:
    """A scan makes its tiles anew on each access."""
    return field if field.zoom == 1 else (field.path, field.origin, field.zoom)


def _accepted_faults(samples: Samples) -> set[Fault]:
    labels = samples.labels.unique(return_inverse=True)[1]
    return {
        fault
        for fault in ACCEPTABLE
        if (
            labels.bincount((samples.faults == fault).float()) > ACCEPTED_SHARE * labels.bincount()
        ).any()
    }


def _balanced(samples: Samples, classes: Mapping[int, str]) -> Samples:
    """A bounded number of each class's assessed pixels."""
    groups = [
        ((samples.labels == label) & (samples.faults == 0)).nonzero()[:, 0] for label in classes
    ]
    if lost := [
        name for name, group in zip(classes.values(), groups, strict=True) if not len(group)
    ]:
        raise InputError(
            f"The strokes of {listed(lost)} lie only on tissue that cannot be assessed."
        )
    chosen = torch.cat([group[:: math.ceil(len(group) / CLASS_PIXELS)] for group in groups])
    indices = samples.labels[chosen].unique(return_inverse=True)[1]
    return Samples(
        samples.features[chosen],
        indices,
        samples.faults[chosen],
        samples.strokes[chosen],
        samples.background,
    )


def _kernel(samples: Samples) -> KernelClassifier:
    overall = torch.cat([samples.background, samples.features[:2]]).var(0)
    return KernelClassifier.fit(samples.features, samples.labels, overall)
