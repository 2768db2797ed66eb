"""From training and validation slides to a model's branches."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, get_args

import numpy as np

from napari_mshan.diagnosis.decision import Findings
from napari_mshan.diagnosis.reading import read_slide
from napari_mshan.io.cube import Modality
from napari_mshan.io.landmarks import joined
from napari_mshan.models.calibrator import Calibrator
from napari_mshan.models.devices import within_memory
from napari_mshan.models.feature_domain import CROSS_FITS, FITTED_TILES, FeatureDomain
from napari_mshan.models.fusion import READS, Branch, Fusion
from napari_mshan.models.mean_spectrum import KernelModel
from napari_mshan.models.model import NO_HASHES, Model, ModelCard
from napari_mshan.models.network import Network
from napari_mshan.models.shape import ShapeBranch
from napari_mshan.progress import silent, with_progress
from napari_mshan.training.context import RunContext
from napari_mshan.training.degradation import measure_range
from napari_mshan.training.fit_data import BagData, PixelData
from napari_mshan.training.kernel_fit import fit_kernel
from napari_mshan.training.linear_fit import LinearModel, fit_linear
from napari_mshan.training.network_fit import fit_network
from napari_mshan.training.shape_fit import PROBE_FOLDS, fit_shape
from napari_mshan.training.stacking import HeldOut

FINAL = "final"


class Fitted(NamedTuple):
    """The branches of one fit, by their names. Those that were not wanted are None."""

    network: Network | None = None
    shape: ShapeBranch | None = None
    mean_spectrum: KernelModel | None = None
    linear_spectrum: LinearModel | None = None
    linear_features: LinearModel | None = None


class ModelBuilder:
    """Trains the wanted `branches`, and makes a model of them."""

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
        pixels = partial(PixelData, context, self.folder, train, self.known)
        self.data: BagData | PixelData
        if context.cohort.acquisition.modality is Modality.FEATURES:
            self.data = BagData(context)
        elif "network" in branches:  # its cache is too large to keep
            self.data = pixels(projected=True)
        else:
            self.data = context.shared.get(("pixels", name), partial(pixels, projected=False))

    def fit(
        self, name: str, train: np.ndarray, *, keep_val: bool, held: np.ndarray | None = None
    ) -> Fitted:
        """Only the spectral network stops early, so the others learn from `val` too, if allowed.

        The curve of their instance AUC is then that of the `held` slides.
        """
        context, wanted = self.context, self.branches
        train, stopping = map(context.cohort.with_counterexamples, (train, self.val))
        known, val = (train, stopping) if keep_val else (np.r_[train, stopping], stopping[:0])
        parts: dict[str, Any] = {}
        if "shape" in wanted:
            title = f"{name} shape" if "network" in wanted else name
            parts["shape"] = fit_shape(
                context, title, self.folder, self.data, known, val, val if held is None else held
            )
        if "network" in wanted:
            assert isinstance(self.data, PixelData)
            parts["network"] = fit_network(context, name, self.folder, self.data, train, stopping)
        for branch in ("mean_spectrum", "linear_spectrum", "linear_features"):
            if branch in wanted:
                parts[branch] = context.shared.get(
                    (branch, name), partial(self._fit_means, branch, known)
                )
        return Fitted(**parts)

    def _fit_means(self, branch: Branch, known: np.ndarray) -> KernelModel | LinearModel:
        cohort = self.context.cohort
        if branch == "linear_features":
            means = [self.data.features(index)[0].mean(0).double().numpy() for index in known]
        else:
            means = list(map(self.context.mean_spectrum, known))
        fit = fit_kernel if branch == "mean_spectrum" else fit_linear
        return fit(np.array(means), cohort.labels[known], cohort.folds(known, PROBE_FOLDS))

    def held_out(self, fitted: Fitted, indices: np.ndarray) -> tuple[HeldOut, list[Findings]]:
        """Each branch's logits and the checks' findings, as diagnosis would give them.

        The slides' counterexamples follow them.
        """
        indices = self.context.cohort.with_counterexamples(indices)
        context, model, findings = self.context, self.model(fitted), []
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
            findings.append(reading.findings)
        classes = len(context.cohort.classes)
        logits = {name: np.array(row, float).reshape(-1, classes) for name, row in rows.items()}
        return HeldOut(indices, logits, np.array([slide.area for slide in findings])), findings

    def with_range(self, model: Model) -> Model:
        """The calibrated model, with its measured operating range."""
        cohort, order = self.context.cohort, np.r_[self.val, self.train].astype(int)
        kinds = [order[(cohort.labels[order] > 0) == diseased] for diseased in (False, True)]
        held_out = [[cohort.samples[index] for index in kind] for kind in kinds]
        budget, progress = self.context.budget, self.context.progress
        return measure_range(model, held_out, self.data.statistics, budget, progress)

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
                settings,
                recipe=settings.recipe.model_copy(update={"start_from": None}),
                cohort=settings.cohort.model_copy(update={"field_labels": None}),
            ),
            classes=cohort.classes,
            optics=cohort.acquisition,
            limits=self.data.limits,
            pixel_limits=self.data.pixel_limits,
            pretrained=context.features.card if context.features else None,
            decision=Calibrator(biases=[0.0] * len(cohort.classes)),
            simulated=all(slide.simulated for slide in slides),
            trained_on=sorted(seen.union(parent.card.trained_on if parent else [])),
        )
        hashes = [slide.hashes.values[:, 0] for slide in slides]
        landmarks = [slide.landmarks for slide in slides]
        return Model(
            card,
            self.data.basis,
            self.data.domain,
            None,
            self.name,
            hashes=np.unique(np.vstack([parent.hashes if parent else NO_HASHES, *hashes]), axis=0),
            landmarks=joined([parent.landmarks, *landmarks] if parent else landmarks),
            feature_domain=context.shared.get(("domain", self.name), self._feature_domain),
        )

    def _feature_domain(self) -> FeatureDomain | None:
        if not (features := self.context.features):
            return None
        step = math.ceil(features.tile_count * features.views / FITTED_TILES)
        slides = [self.data.features(index)[:, ::step].contiguous() for index in self.known]
        return FeatureDomain.fit(slides, self.context.cohort.folds(self.known, CROSS_FITS))
