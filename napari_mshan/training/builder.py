"""From training and validation slides to a model: basis, cache, fits and cuts."""

import copy
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from lightning_fabric import Fabric
from torch.nn import functional as F

from napari_mshan.diagnosis.pipeline import score
from napari_mshan.evaluation.metrics import auc
from napari_mshan.io.tables import write_table
from napari_mshan.io.writing import write_whole
from napari_mshan.models.architectures import build_network
from napari_mshan.models.decision import Decision
from napari_mshan.models.devices import Budget
from napari_mshan.models.model import NO_HASHES, Card, Model
from napari_mshan.models.network import Network
from napari_mshan.models.projector import Projector
from napari_mshan.models.tensor_files import read_work_file, to_bytes
from napari_mshan.progress import Progress, counted
from napari_mshan.runs import Run
from napari_mshan.settings import Settings
from napari_mshan.spectra.basis import Basis
from napari_mshan.spectra.domain import Domain, Figures, Limits
from napari_mshan.training.augmentation import Augmenter, is_upright
from napari_mshan.training.batches import TrainingSet
from napari_mshan.training.cache import Cache
from napari_mshan.training.first_scores import first_scores
from napari_mshan.training.loop import Fit, predict
from napari_mshan.training.processes import share_of
from napari_mshan.training.schedule import Epoch, Schedule
from napari_mshan.training.spectral_fit import fit_spectra
from napari_mshan.training.study import Study
from napari_mshan.training.survey import lead_scores, survey

FINAL = "final"


@dataclass
class Job:
    """What the fits of one run share."""

    study: Study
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
            rows = [(fit, *epoch) for fit, own in self.histories.items() for epoch in own]
            write_table(self.run.history, ("fit", *Epoch._fields), rows)
        self.progress(
            "Training", (len(self.histories) - 1) * epochs + len(history), self.fits * epochs
        )


class Builder:
    """Fits a basis on `train` alone, caches `train` and `val` through it, and trains on that."""

    def __init__(self, job: Job, name: str, train: np.ndarray, val: np.ndarray) -> None:
        self.job, self.name, self.train, self.val = job, name, train, val
        self.known = np.r_[train, val].astype(int)
        self.folder = job.run.work / name
        study, fabric = job.study, job.fabric
        self.basis, self.domain = self._spectra(self.folder / "spectra.safetensors")
        budget = Budget.of(fabric.device)
        projector = Projector(study.optics, job.settings, self.basis, budget.values)
        self.cache = Cache(
            self.folder / "cache", study.samples, projector.to(fabric.device), self.domain, budget
        )
        for index in counted(share_of(self.known.tolist(), fabric), "Caching slides", job.progress):
            self.cache.fill(index)
        fabric.barrier()

    def fit(self, name: str, train: np.ndarray) -> Network:
        job, labels = self.job, self.job.study.labels
        normal_means = np.array(self.cache.facts("mean", train[labels[train] == 0]))
        upright = job.study.optics.pictures and is_upright(
            np.array(self.cache.facts("slope", train))
        )
        augmenter = Augmenter(self.basis, job.study.optics, job.settings, normal_means, upright)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(job.settings.seed)
            network = build_network(job.settings, self.cache.components, len(job.study.classes))
        data = TrainingSet(self.cache, train, labels, augmenter, network.tile)
        wants_prior = any(phase.prior for phase in network.phases())
        surveyed = network.stem and (wants_prior or not job.parent)
        hints = survey(data, self.basis) if surveyed else None
        if job.parent:
            self._inherit(network, job.parent)
        elif hints:
            network.prime(hints)
        if wants_prior:
            if job.study.optics.pictures:
                data.start_from(first_scores(data, job.settings.seed))
            elif hints:
                data.start_from(lead_scores(data, hints.leads))
        pixels = job.fits * data.pixels_per_epoch if network.tile else 0
        led = data.prior is not None and not job.study.optics.pictures
        schedule = Schedule(job.settings, len(train), pixels, led)
        fit = Fit(network, data, schedule, job.fabric, self.folder / f"{name}.safetensors")
        return fit.run(
            lambda network: torch.from_numpy(self.logits(network, self.val)),
            labels[self.val],
            lambda history: job.record(name, history, fit.schedule.epochs),
        )

    def logits(self, network: Network, indices: np.ndarray) -> np.ndarray:
        return predict(
            network, self.cache, indices.tolist(), len(self.job.study.classes), self.job.fabric
        ).numpy()

    def held_out(self, network: Network, indices: np.ndarray) -> np.ndarray:
        """Logits to calibrate on. A whole scan peaks higher than its sample, so it is read."""
        study, logits = self.job.study, self.logits(network, indices)
        sampled = [len(study.samples[i].fields) < len(study.slides[i].fields) for i in indices]
        if any(sampled):
            model = self.model(copy.deepcopy(network), logits, indices)
            for place in counted(
                np.flatnonzero(sampled).tolist(), "Calibrating", self.job.progress
            ):
                slide, device = study.slides[indices[place]], str(self.job.fabric.device)
                logits[place] = score(slide, model, device=device).logits
        return logits

    def model(self, network: Network, logits: np.ndarray, held_out: np.ndarray) -> Model:
        """The model of a network, calibrated on the `logits` of the slides `held_out`."""
        study, settings, parent = self.job.study, self.job.settings, self.job.parent
        labels = study.labels[held_out]
        decision = Decision.fit(logits, labels, study.owners(held_out), settings.sensitivity)
        separation = auc(labels > 0, 1 - decision.probabilities(logits)[:, 0])
        hashes = [study.slides[index].hashes.values[:, 0] for index in self.known]
        seen = {own for index in self.known for own in study.slides[index].fingerprints}
        card = Card(
            # A path could name a person or a machine, and a model file is meant to be shared.
            settings=settings.model_copy(update={"start_from": None}),
            classes=study.classes,
            optics=study.optics,
            limits=Limits.around(
                [Figures(*own) for own in self.cache.facts("figures", self.known)]
            ),
            decision=decision,
            simulated=all(study.slides[index].simulated for index in self.known),
            trained_on=sorted(seen.union(parent.card.trained_on if parent else [])),
            validation={"slides": len(labels), "positives": int((labels > 0).sum())}
            | ({"auc": separation} if np.isfinite(separation) else {}),
        )
        known = np.unique(np.vstack([parent.hashes if parent else NO_HASHES, *hashes]), axis=0)
        return Model(card, self.basis, self.domain, network.cpu(), self.name, hashes=known)

    def drop_cache(self) -> None:
        self.cache.fields.cache_clear()  # Windows cannot delete a mapped file
        self.job.fabric.barrier()
        if self.job.fabric.is_global_zero:
            shutil.rmtree(self.cache.folder)

    def _spectra(self, path: Path) -> tuple[Basis, Domain]:
        job = self.job
        if job.fabric.is_global_zero and not path.exists():
            slides = [job.study.samples[index] for index in self.train]
            parts = fit_spectra(
                slides, job.study.optics, job.settings, job.parent, job.fabric.device, job.progress
            )
            named = {k: np.ascontiguousarray(v) for part in parts for k, v in vars(part).items()}
            write_whole(path, to_bytes({k: torch.tensor(v) for k, v in named.items()}, {}))
        job.fabric.barrier()
        arrays = {name: values.numpy() for name, values in read_work_file(path).items()}
        domain = Domain(arrays.pop("centre"), arrays.pop("whitening"))
        return Basis(**arrays), domain

    def _inherit(self, network: Network, parent: Model) -> None:
        own = network.state_dict()
        inherited = {
            k: v for k, v in parent.network.state_dict().items() if v.shape == own[k].shape
        }
        if network.stem:  # the basis ends with the parent's channels: pass them straight through
            learnt, width = len(network.stem.weight), len(network.stem.matrix)
            through = F.pad(torch.eye(width), (self.cache.components - width, 0))
            inherited["stem.weight"] = through[:learnt] + 0.02 * own["stem.weight"]
            inherited["stem.fixed"] = through[learnt:]
        network.load_state_dict(own | inherited)
