"""What a diagnosis found, and how to say it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from napari_mshan.diagnosis.bands import BandExplainer
from napari_mshan.diagnosis.hotspots import Hotspot, find_hotspots
from napari_mshan.diagnosis.maps import FieldMaps
from napari_mshan.io.labels import finding_name
from napari_mshan.io.slide import Slide
from napari_mshan.models.model import Model
from napari_mshan.spectra.measuring import within
from napari_mshan.words import DEMONSTRATION, SEEN, percent


@dataclass(frozen=True, eq=False)
class Result:
    """The explanations are None only where the model could not run.

    Outside the model's domain (`valid` is false) they exist but mean nothing.
    """

    slide: Slide = field(repr=False)
    model: Model = field(repr=False)
    target: str
    """The class that the scores and maps explain."""
    call: str | None = None
    probabilities: dict[str, float] | None = None
    reasons: list[str] = field(default_factory=list)
    """Why there is no call."""
    logits: np.ndarray | None = field(default=None, repr=False)
    """(class,), before calibration."""
    field_scores: np.ndarray | None = field(default=None, repr=False)
    """(field,): the calibrated log-odds of the target, from that field alone."""
    attention_maps: FieldMaps | None = field(default=None, repr=False)
    evidence_maps: FieldMaps | None = field(default=None, repr=False)

    @property
    def valid(self) -> bool:
        return self.probabilities is not None

    @cached_property
    def band_attention(self) -> np.ndarray | None:
        """(band,): one weight for each of the model's bands, in wavelength order."""
        return self.explainer.weights() if self.explainer else None

    def band_attention_in(self, region: int | np.ndarray) -> np.ndarray | None:
        """The same for one field, by its index, or for a (y, x) mask of the slide's mosaic."""
        fields = self.slide.fields
        if isinstance(region, np.ndarray):
            masks = [within(region, own) for own in fields]
        else:
            masks = [np.broadcast_to(own is fields[region], own.shape[1:]) for own in fields]
        return self.explainer.weights(masks) if self.explainer else None

    def hotspots(self, threshold: float = 0.0) -> list[Hotspot]:
        """Patches of evidence above a threshold in log-odds, the strongest first."""
        return find_hotspots(self.evidence_maps.grids, threshold) if self.evidence_maps else []

    @property
    def explainer(self) -> BandExplainer | None:
        if self.evidence_maps is None:
            return None
        target = self.model.classes.index(self.target)
        return BandExplainer(self.slide.fields, self.evidence_maps.grids, self.model, target)

    @property
    def ranking(self) -> list[int]:
        """The fields' indices, most suspicious first."""
        return (
            []
            if self.field_scores is None
            else np.argsort(-self.field_scores, kind="stable").tolist()
        )

    @cached_property
    def seen_in_training(self) -> bool:
        return self.model.has_seen(self.slide)

    @property
    def notes(self) -> list[str]:
        """Cautions that go wherever the result is shown."""
        return [DEMONSTRATION] * self.model.card.simulated + [SEEN] * self.seen_in_training

    @property
    def headline(self) -> str:
        count, classes = len(self.slide.fields), self.model.classes
        crop = self.model.card.settings.crop
        cropped = crop and any(max(f.shape[1:]) > crop for f in self.slide.fields)
        where = f"in the {'centres of the ' * bool(cropped)}{count} fields imaged"
        if count == 1:
            where = f"in the {'centre of the ' * bool(cropped)}one field imaged"
        if self.call is None:
            return "No call: too close to decide" if self.valid else "No call"
        if self.call != classes[0]:
            name = finding_name(self.call)
            return f"{name[0].upper()}{name[1:]} found {where}"
        sought = finding_name(self.target) if len(classes) == 2 else "abnormal tissue"
        return f"No {sought} found {where}"

    @property
    def chances(self) -> str:
        """The probabilities in words, or '' where there are none."""
        shown = list((self.probabilities or {}).items())[1:]
        return "; ".join(f"Probability of {finding_name(name)}: {percent(p)}" for name, p in shown)
