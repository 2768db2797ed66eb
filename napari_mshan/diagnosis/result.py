"""What a diagnosis found, and how to say it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from napari_mshan.diagnosis.bad_bands import marked
from napari_mshan.diagnosis.bands import BandExplainer
from napari_mshan.diagnosis.embeddings import Tiles, embed
from napari_mshan.diagnosis.hotspots import Hotspot, find_hotspots
from napari_mshan.diagnosis.lesions import assessed_area
from napari_mshan.diagnosis.maps import FieldMaps
from napari_mshan.displays import Displayed
from napari_mshan.errors import InputError
from napari_mshan.io.cube import Modality
from napari_mshan.io.labels import finding_name, meaning
from napari_mshan.io.slide import Slide
from napari_mshan.messages import NEXT_STEPS, SEEN, SHAPE_CALL, percent
from napari_mshan.models.colour_tiles import colour_weights
from napari_mshan.models.devices import Budget, pick_device
from napari_mshan.models.fusion import spectra_name
from napari_mshan.models.model import Model
from napari_mshan.spectra.display import within

EXPLAINED_FIELDS, NOTED_SHARE = 64, 0.002


@dataclass(frozen=True, eq=False, repr=False)
class Result(Displayed):
    """The explanations are None only where the model could not run.

    Outside the model's domain (`valid` is false) they exist but mean nothing.
    """

    analysis_class = "analyses.results:ResultAnalysis"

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
    shares: dict[str, float] | None = None
    """How much of the support for the answer came from 'spectra', and from 'shape'."""
    unassessed: float = 0.0
    """The share of the tissue, 0 to 1, that the model could not assess."""
    unassessed_maps: FieldMaps | None = field(default=None, repr=False)
    """The same share at each place."""
    device: str = "cpu"
    """Where it ran."""

    @property
    def valid(self) -> bool:
        return self.probabilities is not None

    @property
    def mask(self) -> FieldMaps | None:
        """The `unassessed_maps`, where they have something to show."""
        return self.unassessed_maps if 0 < self.unassessed < 1 - 1e-9 else None

    @cached_property
    def assessed_area(self) -> float:
        """The tissue that was assessed, without glass: µm², or pixels if their size is unknown."""
        return assessed_area(self.evidence_maps, self.mask) if self.evidence_maps else 0.0

    @cached_property
    def band_attention(self) -> np.ndarray | None:
        """(band,): one weight for each of the model's bands, in wavelength order."""
        return self._band_weights(lambda: self.band_difference) if self._has_bands else None

    @cached_property
    def band_difference(self) -> np.ndarray | None:
        """(band,): the absorbance at the evidence, less that of the tissue most like it."""
        return explainer.difference() if (explainer := self.explainer) else None

    @cached_property
    def tiles(self) -> Tiles | None:
        """Each tile's embedding and place, in the branch of the model that has the most weight."""
        if not self.evidence_maps:
            return None
        return embed(self.evidence_maps, self.mask, self.model, pick_device(self.device))

    @property
    def embeddings(self) -> np.ndarray | None:
        """(tile, feature)."""
        return self.tiles.embeddings if self.tiles else None

    def band_attention_in(self, region: int | np.ndarray) -> np.ndarray | None:
        """The same for one field, by its index, or for a (y, x) mask of the slide's mosaic."""
        if not self._has_bands:
            return None
        if isinstance(region, np.ndarray) and self.slide.scan:
            raise InputError(f"{self.slide.path}: in a scan, a region is one tile, by its index")
        masks = (
            {index: within(region, field) for index, field in enumerate(self.slide.fields)}
            if isinstance(region, np.ndarray)
            else {
                region % len(self.slide.fields): np.ones(self.slide.fields[region].shape[1:], bool)
            }
        )
        chosen = self._explained([index for index, mask in masks.items() if mask.any()])
        nothing = np.zeros((), bool)
        shapes = [self.slide.fields[index].shape[1:] for index in chosen]
        inside = [
            masks.get(index, np.broadcast_to(nothing, shape))
            for index, shape in zip(chosen, shapes, strict=True)
        ]
        return self._band_weights(lambda: self._explainer(chosen).difference(inside))

    @property
    def _has_bands(self) -> bool:
        return bool(self.evidence_maps) and self.slide.modality is not Modality.FEATURES

    def _band_weights(self, difference: Callable[[], Any]) -> np.ndarray:
        """The share of shape goes to the bands of the three colours that it is read from."""
        shape = (self.shares or {}).get("shape", 0.0)
        colours = colour_weights(self.model.card.acquisition.bands).mean(axis=0)
        if shape == 1:
            return colours
        weights = np.abs(difference()) + 1e-12
        return (1 - shape) * weights / weights.sum() + shape * colours

    @property
    def rests_on_shape(self) -> bool:
        return bool(self.shares and self.shares["shape"] > 0.5)

    @property
    def attention_title(self) -> str:
        return "Spectral attention" + ": mostly shape's three colours" * self.rests_on_shape

    def hotspots(self, threshold: float = 0.0) -> list[Hotspot]:
        """Patches of evidence above a threshold in log-odds, the strongest first."""
        return find_hotspots(self.evidence_maps, threshold) if self.evidence_maps else []

    @property
    def explainer(self) -> BandExplainer | None:
        return self._explainer(self._explained(self.ranking)) if self._has_bands else None

    def _explained(self, wanted: list[int]) -> list[int]:
        """Of thousands of fields, the first that are wanted, and others spread for comparison."""
        count = len(self.slide.fields)
        return sorted({*wanted[:EXPLAINED_FIELDS], *range(0, count, -(-count // EXPLAINED_FIELDS))})

    def _explainer(self, chosen: list[int]) -> BandExplainer:
        assert self.evidence_maps is not None
        some = replace(self.slide, fields=[self.slide.fields[index] for index in chosen])
        return BandExplainer(
            marked(some, self.model, Budget.of(pick_device("cpu"))).fields,
            [self.evidence_maps.grids[index] for index in chosen],
            self.model,
            self.model.classes.index(self.target),
        )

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
        card, negative = self.model.card, self.call == self.model.classes[0]
        seen = [SEEN] * self.seen_in_training
        spectral = self.valid and card.acquisition.modality is Modality.SPECTRAL
        shape = [SHAPE_CALL] * (spectral and self.rests_on_shape)
        unassessed = [
            f"{percent(self.unassessed).capitalize()} of the tissue could not be assessed."
        ] * bool(self.mask and self.unassessed >= NOTED_SHARE)
        return (
            card.cautions
            + card.negative_cautions * negative
            + self.slide.notes
            + seen
            + shape
            + unassessed
            + [NEXT_STEPS] * (card.simulated and not (self.valid or self.slide.simulated))
        )

    @property
    def positive(self) -> bool:
        """Whether disease was found. Its type may be uncertain, and `call` is then None."""
        probabilities = np.array(list((self.probabilities or {}).values()))
        return self.valid and self.model.card.calibrator.is_positive(probabilities)

    @property
    def headline(self) -> str:
        classes, count = self.model.classes, len(self.slide.fields)
        if self.call == classes[0]:
            sought = finding_name(self.target) if len(classes) == 2 else "abnormal tissue"
            called = f": called {self.call}" * (meaning(self.call) != "normal")
            return f"No {sought} found in {self._extent()}{called}"
        if not self.positive:
            return "No call: too close to decide" if self.valid else "No call"
        assert self.field_scores is not None
        name = finding_name(self.call) if self.call else "disease"
        hits = int((expit(self.field_scores) >= self.model.card.calibrator.positive_from).sum())
        where = f"in {hits:,} of {self._extent()}"
        if count == 1:
            where = f"in {self._extent()}"
        elif not hits:
            where = f"on the slide as a whole, but in no single one of {self._extent()}"
        uncertain = "; its type is uncertain" * (self.call is None)
        return f"{name[0].upper()}{name[1:]} found {where}{uncertain}"

    def _extent(self) -> str:
        """What the model read, in words."""
        count, crop = len(self.slide.fields), self.model.card.settings.preprocessing.crop
        number, plural = (f"{count:,}", "s") if count > 1 else ("one", "")
        if self.slide.scan:
            return f"the {number} tile{plural} of tissue scanned"
        cropped = crop and any(max(field.shape[1:]) > crop for field in self.slide.kinds)
        return f"the {number} field{' centre' * bool(cropped)}{plural} imaged"

    @property
    def probability_text(self) -> str:
        """The probabilities in words, or '' where there are none."""
        shown = list((self.probabilities or {}).items())[1:]
        return "; ".join(f"Probability of {finding_name(name)}: {percent(p)}" for name, p in shown)

    @property
    def unassessed_text(self) -> str:
        """Where some was not assessed, the `notes` say so."""
        share = f"under {NOTED_SHARE:.1%}" if self.mask else "none"
        return f"Not assessed: {share}." * (self.valid and self.unassessed < NOTED_SHARE)

    @property
    def shares_text(self) -> str:
        """The shares in words, or '' for a model that reads no shape."""
        if not (self.valid and self.shares and self.model.card.pretrained):
            return ""
        spectra = spectra_name(self.model.card.acquisition.modality)
        return f"Rests on: shape {self.shares['shape']:.0%}, {spectra} {self.shares['spectra']:.0%}"
