"""The background work behind the Teach dock. It loads torch, so it is imported inside a job."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_mshan.errors import InputError
from napari_mshan.io.annotation import Annotation
from napari_mshan.io.slide import Slide
from napari_mshan.progress import Progress
from napari_mshan.spectra.acquisition import common_acquisition
from napari_mshan.teaching.class_spectra import ClassSpectra, class_spectra
from napari_mshan.teaching.classifier import Classifier
from napari_mshan.teaching.features import SETTINGS, as_read
from napari_mshan.teaching.label_map import LabelMap
from napari_mshan.teaching.strokes import Strokes
from napari_mshan.teaching.teacher import HeldOutAccuracy, Samples, Teacher, held_out_accuracy


class Taught(NamedTuple):
    classifier: Classifier
    samples: Samples | None = None
    """None for a classifier from a file."""
    slides: Sequence[Slide] = ()
    notes: Sequence[str] = ()


class Statistics(NamedTuple):
    spectra: ClassSpectra
    accuracy: HeldOutAccuracy | None


class Classifying:
    """Keeps the painted slides open, and their features, from one stroke to the next."""

    def __init__(self) -> None:
        self._teacher = Teacher()
        self._slides: dict[str, Slide] = {}

    def fit(self, strokes: Strokes, current: Slide | None, progress: Progress) -> Taught:
        """On the current or else the last painted slide, and all those of its kind."""
        slides, notes = [], []
        own = set(current.fingerprints if current else ())
        if current and own & strokes.planes.keys():
            slides.append(current)
        for source in (s for s in reversed(strokes.sources) if not own >= set(s.fingerprints)):
            try:
                if (key := source.model_dump_json()) not in self._slides:
                    self._slides[key] = source.open()
                slide = self._slides[key]
            except InputError as error:
                notes.append(f"Strokes were left out: {error}")
                continue
            pair = {f"{n}": as_read(s) for n, s in enumerate([*slides[:1], slide])}
            if common_acquisition(pair, SETTINGS)[1]:
                notes.append(f"The strokes on {slide.name} were left out: it was imaged otherwise.")
            else:
                slides.append(slide)
        # The order must not depend on which slide is open, or the classifier would.
        slides.sort(key=lambda slide: slide.fingerprint)
        fitted = self._teacher.fit(slides, Annotation(strokes.planes), strokes.classes, progress)
        return Taught(*fitted, slides, notes)

    def classify(
        self, taught: Taught, slide: Slide, progress: Progress, fields: Sequence[int] = ()
    ) -> LabelMap:
        """All of the slide, or only some of its `fields`."""
        classifier = taught.classifier
        if slide not in taught.slides:
            classifier.check(slide)
        read = as_read(slide, classifier.card.acquisition.pixel_size).fields
        reader = partial(self._teacher.read, classifier.features)
        parts = classifier.classify([read[n] for n in fields] or read, reader, progress)
        return LabelMap(slide, classifier.classes, parts)


def statistics(taught: Taught, label_map: LabelMap) -> Statistics:
    spectra = class_spectra(label_map, taught.classifier.features.preprocessor)
    return Statistics(spectra, taught.samples and held_out_accuracy(taught.samples))


def changed_fields(slide: Slide, before: Strokes, now: Strokes) -> list[int]:
    """Those whose strokes differ. A scan has one plane of strokes, and so none."""
    return [
        index
        for index, key in enumerate([] if slide.scan else slide.fingerprints)
        if not np.array_equal(before.planes.get(key, 0), now.planes.get(key, 0))
    ]
