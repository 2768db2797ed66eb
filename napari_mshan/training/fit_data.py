"""What a fit derives from its slides before any training: a basis, pixel limits and caches."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch

from napari_mshan.io.outlines import known_labels
from napari_mshan.io.slide import Slide
from napari_mshan.io.writing import write_whole
from napari_mshan.models.colour_tiles import spoilt_tiles
from napari_mshan.models.devices import Budget
from napari_mshan.models.preprocessor import Preprocessor
from napari_mshan.models.screen import PixelLimits
from napari_mshan.models.tensor_files import read_work_file, to_bytes
from napari_mshan.progress import with_progress
from napari_mshan.spectra.basis import Basis
from napari_mshan.spectra.domain import Domain, SlideStatistics
from napari_mshan.spectra.domain_checks import Limits, fit_checks
from napari_mshan.training.cache import Cache
from napari_mshan.training.cohort_features import CohortFeatures
from napari_mshan.training.context import RunContext
from napari_mshan.training.pixel_limits import fit_pixel_limits
from napari_mshan.training.processes import share_of
from napari_mshan.training.spectral_fit import fit_spectra


class BagData:
    """Feature bags have no pixels, so there is nothing to fit or to cache."""

    def __init__(self, context: RunContext) -> None:
        self.context, width = context, context.cohort.acquisition.band_count
        nothing = np.zeros(width), np.zeros((width, 0))
        self.basis, self.domain = Basis(*nothing, np.ones(width)), Domain(*nothing)
        self.pixel_limits, self.limits, self.statistics = PixelLimits(), Limits(), ()

    def features(self, index: int) -> torch.Tensor:
        assert self.context.features
        return self.context.features.augmented(index)

    def tile_labels(self, index: int) -> np.ndarray | None:
        if not (outlines := self.context.cohort.outlines.get(index)):
            return None
        return np.array([outlines.on(t).item() for t in self.context.cohort.samples[index].fields])

    def drop_cache(self) -> None:
        pass


class PixelData:
    """Fitted on `train` alone. All the `known` slides are cached, `projected` or not."""

    def __init__(
        self,
        context: RunContext,
        folder: Path,
        train: np.ndarray,
        known: np.ndarray,
        *,
        projected: bool,
    ) -> None:
        self.context, self.train, self.known = context, train, known.tolist()
        self._masks: dict[int, list[np.ndarray]] = {}
        cohort, fabric, budget = context.cohort, context.fabric, context.budget
        self.basis, self.domain = self._spectra(folder / "spectra.safetensors", projected)
        reader = partial(
            Preprocessor,
            cohort.acquisition,
            context.settings.preprocessing,
            strip_values=budget.values,
            domain=self.domain,
        )
        self.pixel_limits = self._limits(folder / "limits.json", reader().to(fabric.device), budget)
        preprocessor = reader(self.basis if projected else None, limits=self.pixel_limits)
        self.cache = Cache(folder / "cache", cohort.samples, preprocessor.to(fabric.device), budget)
        share = share_of(cohort.with_counterexamples(known).tolist(), fabric)
        if isinstance(context.features, CohortFeatures):
            context.features.fill(share)
        for index in with_progress(share, "Caching slides", context.progress):
            self.cache.fill(index)
        fabric.barrier()

    @cached_property
    def statistics(self) -> Sequence[tuple[Slide, SlideStatistics]]:
        """Each known slide's."""
        pairs = zip(self.known, self.cache.facts("figures", self.known), strict=True)
        return [(self.context.cohort.samples[i], SlideStatistics(*values)) for i, values in pairs]

    @property
    def limits(self) -> Limits:
        return fit_checks(*zip(*self.statistics, strict=True))

    def features(self, index: int) -> torch.Tensor:
        """(view, tile, feature): a known slide's, without the tiles that cannot be assessed."""
        assert self.context.features
        return self.context.features.augmented(index)[:, self._assessed[index]]

    def tile_labels(self, index: int) -> np.ndarray | None:
        """(tile,): the known labels of those tiles, if the slide has outlines."""
        if not (masks := self.masks(index)):
            return None
        tiles = [
            tile
            for mask, (rows, columns) in zip(masks, self._grids(index), strict=True)
            for strip in np.array_split(mask, rows)
            for tile in np.array_split(strip, columns, axis=1)
        ]
        return known_labels(tiles)[self._assessed[index]]

    def masks(self, index: int) -> list[np.ndarray] | None:
        """For each field, (y, x): the outlined classes of its cached pixels."""
        cohort, reader = self.context.cohort, self.cache.preprocessor
        if not (outlines := cohort.outlines.get(index)):
            return None
        if index not in self._masks:
            fields = cohort.samples[index].fields
            masks = (outlines.on(field, reader.binning, reader.window(field)) for field in fields)
            self._masks[index] = [_compact(mask) for mask in masks]
        return self._masks[index]

    def _grids(self, index: int) -> list[tuple[int, int]]:
        features = self.context.features
        assert isinstance(features, CohortFeatures)
        return list(map(features.cache.tiles.grid, self.context.cohort.samples[index].fields))

    @cached_property
    def _assessed(self) -> dict[int, list[int] | slice]:
        """It outlasts the cache."""
        known = self.context.cohort.with_counterexamples(np.array(self.known)).tolist()
        return {index: self._unspoilt(index) for index in known}

    def _unspoilt(self, index: int) -> list[int] | slice:
        if not (regions := self.cache.regions(index)):
            return slice(None)
        spoilt = torch.cat(
            [
                spoilt_tiles(torch.from_numpy(regions.get(field, np.zeros((1, 1)))), grid)
                for field, grid in enumerate(self._grids(index))
            ]
        )
        return slice(None) if spoilt.all() else (~spoilt).nonzero()[:, 0].tolist()

    def drop_cache(self) -> None:
        self.cache.fields.cache_clear()  # Windows cannot delete a mapped file
        self.context.fabric.barrier()
        if self.context.fabric.is_global_zero:
            shutil.rmtree(self.cache.folder, ignore_errors=True)

    def _spectra(self, path: Path, search: bool) -> tuple[Basis, Domain]:
        context = self.context
        if context.fabric.is_global_zero and not path.exists():
            parts = fit_spectra(
                [context.cohort.samples[index] for index in self.train],
                context.cohort.acquisition,
                context.settings,
                context.parent,
                context.fabric.device,
                context.progress,
                search=search,
            )
            named = {k: np.ascontiguousarray(v) for part in parts for k, v in asdict(part).items()}
            write_whole(path, to_bytes({k: torch.tensor(v) for k, v in named.items()}, {}))
        context.fabric.barrier()
        arrays = {name: values.numpy() for name, values in read_work_file(path).items()}
        domain = Domain(arrays.pop("centre"), arrays.pop("whitening"))
        return Basis(**arrays), domain

    def _limits(self, path: Path, reader: Preprocessor, budget: Budget) -> PixelLimits:
        context = self.context
        if context.fabric.is_global_zero and not path.exists():
            slides = [context.cohort.samples[index] for index in self.train]
            labels = context.cohort.labels[self.train]
            fit = partial(fit_pixel_limits, slides, labels, reader, budget, context.progress)
            write_whole(path, context.shared.get(("limits", *self.train), fit).model_dump_json())
        context.fabric.barrier()
        return PixelLimits.model_validate_json(path.read_bytes())


def _compact(mask: np.ndarray) -> np.ndarray:
    """Most fields have one class, and then take no memory."""
    return mask if np.ptp(mask) else np.broadcast_to(mask.flat[0], mask.shape)
