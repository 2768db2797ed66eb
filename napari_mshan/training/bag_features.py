"""The features of a cohort of feature bags, which need no encoder."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from napari_mshan.io.bag import BagTiles
from napari_mshan.io.cube import Cube
from napari_mshan.training.validated_cohort import ValidatedCohort


def bag_features(tiles: Sequence[Cube]) -> Tensor:
    """(tile, feature)."""
    assert isinstance(tiles, BagTiles)
    return torch.from_numpy(np.concatenate(list(tiles.blocks())))


class BagFeatures:
    """Is read as `CohortFeatures` is."""

    card, views = None, 1

    def __init__(self, cohort: ValidatedCohort) -> None:
        self.cohort, self.width = cohort, cohort.acquisition.band_count
        self.tile_count = sum(len(slide.fields) for slide in cohort.samples)

    def augmented(self, index: int) -> Tensor:
        return bag_features(self.cohort.samples[index].fields)[None]

    def whole(self, index: int) -> Tensor:
        return bag_features(self.cohort.slides[index].fields)

    def tile_counts(self, index: int) -> list[int]:
        return [1] * len(self.cohort.samples[index].fields)
