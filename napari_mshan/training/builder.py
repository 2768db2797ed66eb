"""From training and validation slides to a model: basis, cache, fits and thresholds."""

import copy
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from lightning_fabric import Fabric
from torch.nn import functional as F

from napari_mshan.diagnosis.pipeline import score
from napari_mshan.evaluation.metrics import auc
from napari_mshan.io.cube import Modality
from napari_mshan.io.landmarks import joined
from napari_mshan.io.outputs import set_aside, write_outputs
from napari_mshan.io.tables import table_bytes
from napari_mshan.io.writing import write_whole
from napari_mshan.models.calibrator import Calibrator
from napari_mshan.models.devices import Budget
from napari_mshan.models.model import NO_HASHES, Model, ModelCard
from napari_mshan.models.network import Network
from napari_mshan.models.preprocessor import Preprocessor
from napari_mshan.models.tensor_files import read_work_file, to_bytes
from napari_mshan.progress import Progress, with_progress
from napari_mshan.runs import Run
from napari_mshan.settings.resolution import Settings
from napari_mshan.spectra.basis import Basis
from napari_mshan.spectra.domain import Domain, SlideStatistics
from napari_mshan.spectra.domain_checks import fit_checks
from napari_mshan.training.augmentation import Augmenter, is_upright
from napari_mshan.training.batches import TrainingSet
from napari_mshan.training.cache import Cache
from napari_mshan.training.loop import Trainer, predict
from napari_mshan.training.probe import apply_probe
from napari_mshan.training.processes import share_of
from napari_mshan.training.schedule import Epoch, Schedule
from napari_mshan.training.spectral_fit import fit_spectra
from napari_mshan.training.validated_cohort import ValidatedCohort

FINAL = "final"


@dataclass
class RunContext:
    """What the fits of one run share."""

    cohort: ValidatedCohort
    settings: Settings
    run: Run
    parent: Model | None
    fabric: Fabric
    progress: Progress
    fits: int
    """How many networks the run trains."""
    histories: dict[str, list[Epoch]] = field(default_factory=dict)

    def record(self, name: str, history: list[Epoch], epochs: int) -> None:
        self.histories[name] = history
        if self.fabric.is_global_zero:
            rows = [
                (fit, *epoch) for fit, epochs_run in self.histories.items() for epoch in epochs_run
            ]
            folder, table = self.run.folder, self.run.history.name
            set_aside(folder, table)
            write_outputs(folder, {table: table_bytes(("fit", *Epoch._fields), rows)})
        self.progress(
            "Training", (len(self.histories) - 1) * epochs + len(history), self.fits * epochs
        )


class ModelBuilder:
    """Fits a basis on `train` alone, caches `train` and `val` through it, and trains on that."""

    def __init__(self, context: RunContext, name: str, train: np.ndarray, val: np.ndarray) -> None:
        self.context, self.name, self.train, self.val = context, name, train, val
        self.known = np.r_[train, val].astype(int)
        self.folder = context.run.work / name
        cohort, fabric = context.cohort, context.fabric
        self.basis, self.domain = self._spectra(self.folder / "spectra.safetensors")
        budget = Budget.of(fabric.device)
        preprocessor = Preprocessor(
            cohort.acquisition, context.settings.preprocessing, self.basis, budget.values
        )
        self.cache = Cache(
            self.folder / "cache",
            cohort.samples,
            preprocessor.to(fabric.device),
            self.domain,
            budget,
        )
        for index in with_progress(
            share_of(self.known.tolist(), fabric), "Caching slides", context.progress
        ):
            self.cache.fill(index)
        fabric.barrier()

    def fit(self, name: str, train: np.ndarray) -> Network:
        context, labels = self.context, self.context.cohort.labels
        normal_means = np.array(self.cache.facts("mean", train[labels[train] == 0]))
        acquisition, settings = context.cohort.acquisition, context.settings.training
        picture = acquisition.modality is Modality.PICTURE
        upright = picture and is_upright(np.array(self.cache.facts("slope", train)))
        augmenter = Augmenter(self.basis, acquisition, settings.drift, normal_means, upright)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            network = Network(context.settings, self.cache.components, len(context.cohort.classes))
        data = TrainingSet(self.cache, train, labels, augmenter, network.encoder.tile)
        if context.parent:
            self._inherit(network, context.parent)
        apply_probe(
            network,
            data,
            self.basis,
            acquisition.modality,
            seed=settings.seed,
            fresh=not context.parent,
        )
        work = (
            context.fits * data.pixels_per_epoch * network.encoder.cost
            if network.encoder.tile
            else 0
        )
        probe_labels = data.tiles.probe_scores is not None and not picture
        schedule = Schedule(settings, len(train), work, probe_labels)
        fit = Trainer(network, data, schedule, context.fabric, self.folder / f"{name}.safetensors")
        if fit.checkpoint.exists():
            fit.state.restore(fit.checkpoint, context.settings.recipe.aggregator)
        return fit.run(
            lambda network: torch.from_numpy(self.logits(network, self.val)),
            labels[self.val],
            lambda history: context.record(name, history, fit.schedule.epochs),
        )

    def logits(self, network: Network, indices: np.ndarray) -> np.ndarray:
        return predict(
            network,
            self.cache,
            indices.tolist(),
            len(self.context.cohort.classes),
            self.context.fabric,
        ).numpy()

    def held_out(self, network: Network, indices: np.ndarray) -> np.ndarray:
        """Logits to calibrate on. A whole scan peaks higher than its sample, so it is read."""
        cohort, logits = self.context.cohort, self.logits(network, indices)
        sampled = [len(cohort.samples[i].fields) < len(cohort.slides[i].fields) for i in indices]
        if any(sampled):
            model = self.model(copy.deepcopy(network), logits, indices)
            for place in with_progress(
                np.flatnonzero(sampled).tolist(), "Calibrating", self.context.progress
            ):
                slide, device = cohort.slides[indices[place]], str(self.context.fabric.device)
                logits[place] = score(slide, model, device=device).logits
        return logits

    def model(self, network: Network, logits: np.ndarray, held_out: np.ndarray) -> Model:
        """The model of a network, calibrated on the `logits` of the slides `held_out`."""
        cohort, settings, parent = self.context.cohort, self.context.settings, self.context.parent
        labels = cohort.labels[held_out]
        calibrator = Calibrator.fit(
            logits, labels, cohort.owners(held_out), settings.calibration.sensitivity
        )
        separation = auc(labels > 0, 1 - calibrator.probabilities(logits)[:, 0])
        hashes = [cohort.slides[index].hashes.values[:, 0] for index in self.known]
        seen = {
            fingerprint for index in self.known for fingerprint in cohort.slides[index].fingerprints
        }
        card = ModelCard(
            # A path could name a person or a machine, and a model file is meant to be shared.
            settings=replace(
                settings, recipe=settings.recipe.model_copy(update={"start_from": None})
            ),
            classes=cohort.classes,
            optics=cohort.acquisition,
            limits=fit_checks(
                [cohort.samples[index] for index in self.known],
                [SlideStatistics(*values) for values in self.cache.facts("figures", self.known)],
            ),
            decision=calibrator,
            simulated=all(cohort.slides[index].simulated for index in self.known),
            trained_on=sorted(seen.union(parent.card.trained_on if parent else [])),
            validation={"slides": len(labels), "positives": int((labels > 0).sum())}
            | ({"auc": separation} if np.isfinite(separation) else {}),
        )
        known = np.unique(np.vstack([parent.hashes if parent else NO_HASHES, *hashes]), axis=0)
        landmarks = [cohort.slides[index].landmarks for index in self.known]
        return Model(
            card,
            self.basis,
            self.domain,
            network.cpu(),
            self.name,
            hashes=known,
            landmarks=joined([parent.landmarks, *landmarks] if parent else landmarks),
        )

    def drop_cache(self) -> None:
        self.cache.fields.cache_clear()  # Windows cannot delete a mapped file
        self.context.fabric.barrier()
        if self.context.fabric.is_global_zero:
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
            )
            named = {k: np.ascontiguousarray(v) for part in parts for k, v in vars(part).items()}
            write_whole(path, to_bytes({k: torch.tensor(v) for k, v in named.items()}, {}))
        context.fabric.barrier()
        arrays = {name: values.numpy() for name, values in read_work_file(path).items()}
        domain = Domain(arrays.pop("centre"), arrays.pop("whitening"))
        return Basis(**arrays), domain

    def _inherit(self, network: Network, parent: Model) -> None:
        fresh = network.state_dict()
        inherited = {
            k: v for k, v in parent.network.state_dict().items() if v.shape == fresh[k].shape
        }
        # The basis ends with the parent's channels, which pass straight through the bottleneck.
        if bottleneck := network.encoder.bottleneck:
            learnt, width = len(bottleneck.weight), len(bottleneck.matrix)
            through = F.pad(torch.eye(width), (self.cache.components - width, 0))
            inherited["encoder.bottleneck.weight"] = through[:learnt] + 0.02 * bottleneck.weight
            inherited["encoder.bottleneck.fixed"] = through[learnt:]
        network.load_state_dict(fresh | inherited)
