"""A cohort's frozen features, by slide."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from napari_mshan.io.cube import Modality, spread
from napari_mshan.io.slide import Slide
from napari_mshan.models.colour_tiles import LARGEST_TILE, ColourTiles
from napari_mshan.models.devices import Budget
from napari_mshan.models.hub import find_encoder
from napari_mshan.models.model import Model
from napari_mshan.models.preprocessor import Preprocessor
from napari_mshan.models.pretrained import load_encoder
from napari_mshan.models.shape import EncoderCard
from napari_mshan.progress import Progress
from napari_mshan.settings.resolution import Settings
from napari_mshan.training.feature_cache import FeatureCache, View
from napari_mshan.training.validated_cohort import ValidatedCohort

MOST_VIEWS, VIEW_PIXELS = 4, 170_000_000
"""A cohort gets as many augmentations as fit in this many pixels of the encoder's input."""
WHITE_SLIDES, WHITE_FIELDS, WHITE_QUANTILE = 64, 4, 0.99


class CohortFeatures:
    """Runs the recipe's pretrained encoder, which is fetched and checked at once."""

    def __init__(
        self,
        cohort: ValidatedCohort,
        settings: Settings,
        parent: Model | None,
        budget: Budget,
        progress: Progress,
    ) -> None:
        self.cohort, self.progress = cohort, progress
        known = cohort.development if settings.cohort.folds else cohort.where("train", "val")
        slides = [cohort.samples[index] for index in known]
        reader = Preprocessor(cohort.acquisition, settings.preprocessing)
        identifier, before = (
            str(settings.recipe.pretrained_encoder),
            parent and parent.card.pretrained,
        )
        pinned = (before.revision, before.sha256) if before else ()
        files = find_encoder(identifier, progress, *pinned)
        self.card = card = EncoderCard(
            identifier=identifier,
            revision=before.revision if before else files.revision,
            sha256=files.sha256,
            tile=before.tile if before else _usual_tile(slides, reader),
            white=_white(slides, reader),
        )
        encoder, tiles = load_encoder(files), ColourTiles(reader, card.tile, card.white)
        identity = (card.sha256, card.tile, tiles.weights.tolist(), cohort.acquisition.wavelengths)
        self.cache = FeatureCache(
            encoder, tiles, (*identity, reader.crop), settings.training.drift, budget
        )
        self.width = encoder.width
        self.tile_count = sum(math.prod(tiles.grid(f)) for slide in slides for f in slide.fields)
        pixels = self.tile_count * math.prod(encoder.input_shape(card.tile, card.tile))
        self.views = int(np.clip(VIEW_PIXELS // pixels, 1, MOST_VIEWS))
        self._keys: dict[Slide, str] = {}

    def fill(self, indices: Sequence[int]) -> None:
        """Encode what training reads of these slides."""
        views = [view for index in indices for view in self._augmentations(index)]
        self.cache.fill(views, self.progress)

    def augmented(self, index: int) -> Tensor:
        """(view, tile, feature), for training."""
        views = self._augmentations(index)
        return torch.stack([self.cache.features(view, self.progress) for view in views])

    def whole(self, index: int) -> Tensor:
        """(tile, feature): the slide as diagnosis sees it."""
        return self.cache.features(self._view(index, self.cohort.slides[index], 0), self.progress)

    def tile_counts(self, index: int) -> list[int]:
        """For each field that training reads."""
        return [math.prod(self.cache.tiles.grid(f)) for f in self.cohort.samples[index].fields]

    def _augmentations(self, index: int) -> list[View]:
        return [self._view(index, self.cohort.samples[index], n) for n in range(self.views)]

    def _view(self, index: int, slide: Slide, number: int) -> View:
        if slide not in self._keys:
            self._keys[slide] = self.cohort.values_key(index, slide)
        return View(slide, self._keys[slide], number)


def _usual_tile(slides: Sequence[Slide], reader: Preprocessor) -> int:
    sides = [max(map(len, reader.window(field))) for slide in slides for field in slide.kinds]
    return min(int(np.median(sides)), LARGEST_TILE)


def _white(slides: Sequence[Slide], reader: Preprocessor) -> tuple[float, float, float]:
    """Glass is 1 in a calibrated slide. Counts and dark reflectances are scaled to their brightest.

    It is rounded to quarter octaves, so that another split of a cohort finds the same features.
    """
    if reader.transmittance and slides[0].modality is Modality.PICTURE:
        return 1.0, 1.0, 1.0
    tiles = ColourTiles(reader, LARGEST_TILE, (1, 1, 1))
    samples = [
        tiles.colours(field, *field.lattice()).flatten(1)
        for slide in slides[:: -(-len(slides) // WHITE_SLIDES)]
        for field in spread(slide.fields, WHITE_FIELDS)
    ]
    brightest = torch.cat(samples, dim=1).nanquantile(WHITE_QUANTILE, dim=1).nan_to_num(1)
    if reader.transmittance and brightest.max() > 0.5:
        return 1.0, 1.0, 1.0
    red, green, blue = (
        2 ** (round(4 * math.log2(v)) / 4) for v in brightest.clamp(min=reader.floor)
    )
    return red, green, blue
