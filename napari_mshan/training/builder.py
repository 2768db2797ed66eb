"""From training and validation slides to a model's branches: basis, cache and fits."""

import math
import shutil
from collections.abc import Collection
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from torch.nn import functional as F

from napari_mshan.diagnosis.reading import read_slide
from napari_mshan.io.cube import Modality
from napari_mshan.io.landmarks import joined
from napari_mshan.io.writing import write_whole
from napari_mshan.models.calibrator import Calibrator
from napari_mshan.models.colour_tiles import spoilt_tiles
from napari_mshan.models.devices import Budget, within_memory
from napari_mshan.models.feature_domain import CROSS_FITS, FITTED_TILES, FeatureDomain
from napari_mshan.models.fusion import READS, Branch, Fusion
from napari_mshan.models.mean_spectrum import KernelModel
from napari_mshan.models.model import NO_HASHES, Model, ModelCard
from napari_mshan.models.network import Network
from napari_mshan.models.preprocessor import Preprocessor
from napari_mshan.models.screen import PixelLimits
from napari_mshan.models.shape import ShapeBranch
from napari_mshan.models.tensor_files import read_work_file, to_bytes
from napari_mshan.progress import silent, with_progress
from napari_mshan.spectra.basis import Basis
from napari_mshan.spectra.domain import Domain, SlideStatistics
from napari_mshan.spectra.domain_checks import fit_checks
from napari_mshan.training.augmentation import Augmenter, is_upright
from napari_mshan.training.batches import TrainingSet
from napari_mshan.training.cache import Cache
from napari_mshan.training.cohort_features import CohortFeatures
from napari_mshan.training.context import RunContext
from napari_mshan.training.degradation import measure_range
from napari_mshan.training.kernel_fit import fit_kernel
from napari_mshan.training.linear_fit import LinearModel, fit_linear
from napari_mshan.training.loop import Trainer, predict
from napari_mshan.training.pixel_limits import fit_pixel_limits
from napari_mshan.training.probe import apply_probe
from napari_mshan.training.processes import share_of
from napari_mshan.training.schedule import Schedule
from napari_mshan.training.shape_fit import PROBE_FOLDS, fit_shape
from napari_mshan.training.spectral_fit import fit_spectra
from napari_mshan.training.stacking import HeldOut, Verdict

FINAL = "final"


class Fitted(NamedTuple):
    """The branches of one fit, by their names. Those that were not wanted are None."""

    network: Network | None = None
    shape: ShapeBranch | None = None
    mean_spectrum: KernelModel | None = None
    linear_spectrum: LinearModel | None = None
    linear_features: LinearModel | None = None


class ModelBuilder:
    """Fits a basis on `train` alone, caches `train` and `val`, and trains the wanted `branches`."""

    def __init__(
        self,
        context: RunContext,
        name: str,
        train: np.ndarray,
        val: np.ndarray,
        branches: Collection[Branch],
    ) -> None:
        self.context, self.name, self.train, self.val = context, name, train, val
        self.known, self.branches = np.r_[train, val].astype(int), branches
        self.folder = context.run.work / name
        cohort, fabric = context.cohort, context.fabric
        self.basis, self.domain = self._spectra(self.folder / "spectra.safetensors")
        budget = Budget.of(fabric.device)
        self.pixels = cohort.acquisition.modality is not Modality.FEATURES
        reader = partial(
            Preprocessor,
            cohort.acquisition,
            context.settings.preprocessing,
            strip_values=budget.values,
            domain=self.domain if self.pixels else None,
        )
        self.pixel_limits = self._pixel_limits(reader().to(fabric.device), budget)
        preprocessor = reader(
            self.basis if "network" in branches else None, limits=self.pixel_limits
        )
        self.cache = Cache(
            self.folder / "cache", cohort.samples, preprocessor.to(fabric.device), budget
        )
        share = share_of(self.known.tolist(), fabric)
        if context.features:
            context.features.fill(share)
        for index in with_progress(
            share if self.pixels else [], "Caching slides", context.progress
        ):
            self.cache.fill(index)
        fabric.barrier()

    def fit(self, name: str, train: np.ndarray, *, keep_val: bool) -> Fitted:
        """Only the spectral network stops early, so the others learn from `val` too, if allowed."""
        context, wanted = self.context, self.branches
        known, val = (train, self.val) if keep_val else (np.r_[train, self.val], self.val[:0])
        labels, folds = context.cohort.labels[known], context.cohort.folds(known, PROBE_FOLDS)
        parts: dict[str, Any] = {}
        if "shape" in wanted:
            title = f"{name} shape" if "network" in wanted else name
            parts["shape"] = fit_shape(context, title, self.folder, self._features, known, val)
        if "network" in wanted:
            parts["network"] = self._fit_network(name, train)
        for branch, fit in (("mean_spectrum", fit_kernel), ("linear_spectrum", fit_linear)):
            if branch in wanted:
                parts[branch] = fit(
                    np.array(list(map(context.mean_spectrum, known))), labels, folds
                )
        if context.features and "linear_features" in wanted:
            means = torch.stack([self._features(index)[0].mean(0) for index in known])
            parts["linear_features"] = fit_linear(means.double().numpy(), labels, folds)
        return Fitted(**parts)

    def held_out(self, fitted: Fitted, indices: np.ndarray) -> tuple[HeldOut, list[Verdict]]:
        """Each branch's logits and the checks' verdicts, as diagnosis would give them."""
        context, model, verdicts, areas = self.context, self.model(fitted), [], []
        rows: dict[Branch, list] = {name: [] for name in get_args(Branch) if getattr(fitted, name)}
        for index in with_progress(indices.tolist(), "Scoring held-out slides", context.progress):
            slide = context.cohort.slides[index]
            features = context.features.whole(index) if context.features and fitted.shape else None
            read = partial(read_slide, slide, model, progress=silent, features=features)
            reading = within_memory(read, context.fabric.device)
            for name, output in reading.outputs.items():
                rows[name].append(output.logits)
            if fitted.linear_features and features is not None:
                rows["linear_features"].append(
                    fitted.linear_features.logits(features.mean(0).numpy())
                )
            if fitted.linear_spectrum:
                rows["linear_spectrum"].append(
                    fitted.linear_spectrum.logits(context.mean_spectrum(index))
                )
            mask, refusal = reading.mask, " ".join(reading.refusals)
            verdicts.append(Verdict(refusal, reading.hidden_area, mask.share(), mask.advice(slide)))
            areas.append(mask.areas.sum())
        classes = len(context.cohort.classes)
        logits = {name: np.array(row, float).reshape(-1, classes) for name, row in rows.items()}
        return HeldOut(indices, logits, np.array(areas, float)), verdicts

    def with_range(self, model: Model) -> Model:
        """The calibrated model, with its measured operating range."""
        cohort, order = self.context.cohort, np.r_[self.val, self.train].astype(int)
        kinds = [order[(cohort.labels[order] > 0) == diseased] for diseased in (False, True)]
        held_out = [[cohort.samples[index] for index in kind] for kind in kinds]
        known = list(zip((cohort.samples[i] for i in self.known), self._statistics, strict=False))
        return measure_range(model, held_out, known, self.cache.budget, self.context.progress)

    def model(self, fitted: Fitted) -> Model:
        """A model that is not calibrated yet, with every branch that could be kept."""
        names = [name for name in READS if getattr(fitted, name)]
        fusion = Fusion(weights=dict.fromkeys(names, 1 / len(names)))
        model = replace(
            self._empty_model,
            network=fitted.network,
            shape=fitted.shape,
            mean_spectrum=fitted.mean_spectrum,
        )
        return model.calibrated(fusion, model.card.calibrator)

    @cached_property
    def _empty_model(self) -> Model:
        context, known = self.context, self.known.tolist()
        cohort, settings, parent = context.cohort, context.settings, context.parent
        slides = [cohort.slides[index] for index in known]
        seen = {fingerprint for slide in slides for fingerprint in slide.fingerprints}
        card = ModelCard(
            # A path could name a person or a machine, and a model file is meant to be shared.
            settings=replace(
                settings, recipe=settings.recipe.model_copy(update={"start_from": None})
            ),
            classes=cohort.classes,
            optics=cohort.acquisition,
            limits=fit_checks([cohort.samples[index] for index in known], self._statistics)
            if self.pixels
            else {},
            pixel_limits=self.pixel_limits,
            pretrained=context.features.card if context.features else None,
            decision=Calibrator(biases=[0.0] * len(cohort.classes)),
            simulated=all(slide.simulated for slide in slides),
            trained_on=sorted(seen.union(parent.card.trained_on if parent else [])),
        )
        hashes = [slide.hashes.values[:, 0] for slide in slides]
        landmarks = [slide.landmarks for slide in slides]
        return Model(
            card,
            self.basis,
            self.domain,
            None,
            self.name,
            hashes=np.unique(np.vstack([parent.hashes if parent else NO_HASHES, *hashes]), axis=0),
            landmarks=joined([parent.landmarks, *landmarks] if parent else landmarks),
            feature_domain=self._feature_domain(),
        )

    @cached_property
    def _statistics(self) -> list[SlideStatistics]:
        known = self.known.tolist() * self.pixels
        return [SlideStatistics(*figures) for figures in self.cache.facts("figures", known)]

    def _features(self, index: int) -> torch.Tensor:
        """(view, tile, feature): a training slide's, without the tiles that cannot be assessed."""
        features, regions = self.context.features, self.cache.regions(index)
        assert features
        values = features.augmented(index)
        if not (regions and isinstance(features, CohortFeatures)):
            return values
        grids = map(features.cache.tiles.grid, self.context.cohort.samples[index].fields)
        spoilt = torch.cat(
            [
                spoilt_tiles(torch.from_numpy(regions.get(field, np.zeros((1, 1)))), grid)
                for field, grid in enumerate(grids)
            ]
        )
        return values if spoilt.all() else values[:, ~spoilt]

    def _feature_domain(self) -> FeatureDomain | None:
        if not (features := self.context.features):
            return None
        step = math.ceil(features.tile_count * features.views / FITTED_TILES)
        slides = [self._features(index)[:, ::step].contiguous() for index in self.known]
        return FeatureDomain.fit(slides, self.context.cohort.folds(self.known, CROSS_FITS))

    def _pixel_limits(self, reader: Preprocessor, budget: Budget) -> PixelLimits:
        context, path = self.context, self.folder / "limits.json"
        if not self.pixels:
            return PixelLimits()
        if context.fabric.is_global_zero and not path.exists():
            slides = [context.cohort.samples[index] for index in self.train]
            labels = context.cohort.labels[self.train]
            limits = fit_pixel_limits(slides, labels, reader, budget, context.progress)
            write_whole(path, limits.model_dump_json())
        context.fabric.barrier()
        return PixelLimits.model_validate_json(path.read_bytes())

    def _fit_network(self, name: str, train: np.ndarray) -> Network:
        context, labels = self.context, self.context.cohort.labels
        normal_means = np.array(self.cache.facts("mean", train[labels[train] == 0]))
        acquisition, settings = context.cohort.acquisition, context.settings.training
        picture, classes = acquisition.modality is Modality.PICTURE, len(context.cohort.classes)
        upright = picture and is_upright(np.array(self.cache.facts("slope", train)))
        augmenter = Augmenter(self.basis, acquisition, settings.drift, normal_means, upright)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            network = Network.spectral(context.settings, self.cache.components, classes)
        data = TrainingSet(self.cache, train, labels, augmenter, network.encoder.tile)
        if inherited := context.parent and context.parent.network:
            self._inherit(network, inherited)
        apply_probe(
            network, data, self.basis, acquisition.modality, seed=settings.seed, fresh=not inherited
        )
        pixels = context.fits * data.pixels_per_epoch
        work = pixels * network.encoder.cost if network.encoder.tile else 0
        probe_labels = data.tiles.probe_scores is not None and not picture
        schedule = Schedule(
            settings, len(train), work, probe_labels, pixels * bool(context.features)
        )
        trainer = Trainer(
            network, data, schedule, context.fabric, self.folder / f"{name}.safetensors"
        )

        def validate(network: Network) -> torch.Tensor:
            return predict(network, self.cache, self.val.tolist(), classes, context.fabric)

        return context.run_trainer(name, trainer, validate, labels[self.val]).cpu()

    def drop_cache(self) -> None:
        self.cache.fields.cache_clear()  # Windows cannot delete a mapped file
        self.context.fabric.barrier()
        if self.context.fabric.is_global_zero and self.cache.folder.exists():
            shutil.rmtree(self.cache.folder)

    def _spectra(self, path: Path) -> tuple[Basis, Domain]:
        context = self.context
        if context.fabric.is_global_zero and not path.exists():
            slides = [context.cohort.samples[index] for index in self.train]
            parts = fit_spectra(
                slides,
                context.cohort.acquisition,
                context.settings,
                context.parent,
                context.fabric.device,
                context.progress,
                search="network" in self.branches,
            )
            named = {k: np.ascontiguousarray(v) for part in parts for k, v in asdict(part).items()}
            write_whole(path, to_bytes({k: torch.tensor(v) for k, v in named.items()}, {}))
        context.fabric.barrier()
        arrays = {name: values.numpy() for name, values in read_work_file(path).items()}
        domain = Domain(arrays.pop("centre"), arrays.pop("whitening"))
        return Basis(**arrays), domain

    def _inherit(self, network: Network, parent: Network) -> None:
        fresh = network.state_dict()
        inherited = {k: v for k, v in parent.state_dict().items() if v.shape == fresh[k].shape}
        # The basis ends with the parent's channels, which pass straight through the bottleneck.
        if bottleneck := network.encoder.bottleneck:
            learnt, width = len(bottleneck.weight), len(bottleneck.matrix)
            through = F.pad(torch.eye(width), (self.cache.components - width, 0))
            inherited["encoder.bottleneck.weight"] = through[:learnt] + 0.02 * bottleneck.weight
            inherited["encoder.bottleneck.fixed"] = through[learnt:]
        network.load_state_dict(fresh | inherited)
