"""The one training loop. It runs a network's phases and names no architecture."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from lightning_fabric import Fabric
from torch.nn import functional as F

from napari_mshan.errors import InputError
from napari_mshan.evaluation.metrics import auc
from napari_mshan.models.network import Network, Phase, log_odds
from napari_mshan.training.batches import TrainingSet, embed
from napari_mshan.training.cache import Cache
from napari_mshan.training.checkpoint import State
from napari_mshan.training.processes import share_of, sum_gradients, summed
from napari_mshan.training.schedule import Epoch, Schedule

RESCORE_EVERY = 2
TILE_BATCH_PIXELS, TILE_BATCH = 65_536, (16, 64)
GRADIENT_LIMIT = 2.0


@torch.inference_mode()
def predict(
    network: Network, cache: Cache, indices: Sequence[int], classes: int, fabric: Fabric
) -> torch.Tensor:
    """Logits of whole cached slides, (slide, class)."""
    logits = torch.zeros(len(indices), classes)
    for place in share_of(range(len(indices)), fabric):
        logits[place] = network.eval().slide_logits(embed(network, cache.fields(indices[place])))
    return summed(logits, fabric)


class Fit:
    """Trains one network. Each epoch's randomness follows from the seed and its number alone."""

    def __init__(
        self,
        network: Network,
        data: TrainingSet,
        schedule: Schedule,
        fabric: Fabric,
        checkpoint: Path,
    ) -> None:
        self.network, self.data, self.fabric, self.checkpoint = (
            network.to(fabric.device),
            data,
            fabric,
            checkpoint,
        )
        self.settings = settings = network.settings
        self.schedule = schedule
        self.phases = network.phases()
        optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(phase.parameters, weight_decay=settings.weight_decay, fused=True)
            for phase in self.phases
        ]
        self.state = State(network, optimisers, data.scores)
        if checkpoint.exists():
            self.state.restore(checkpoint)
        cuda = fabric.device.type == "cuda"
        self.half = (
            settings.mixed_precision
            and cuda
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )

    def run(
        self,
        validate: Callable[[Network], torch.Tensor],
        labels: np.ndarray,
        on_epoch: Callable[[list[Epoch]], None],
    ) -> Network:
        """Train to the end, and return the network at its best epoch."""
        history = self.state.history
        self.fabric.barrier()  # every process has read the checkpoint before the first rewrites it
        on_epoch(history)
        while not self.schedule.finished(history):
            start = time.perf_counter()
            loss = self._epoch(len(history))
            if not np.isfinite(loss):
                raise InputError(
                    "Training diverged: the loss is not finite. Lower the learning rate."
                )
            checks = self._validation(validate(self.network), labels)
            seconds = self.fabric.broadcast(time.perf_counter() - start)
            history.append(Epoch(len(history) + 1, loss, *checks, seconds))
            if self.schedule.best(history) == len(history) - 1:
                self.state.best = {
                    k: v.detach().clone() for k, v in self.network.state_dict().items()
                }
            if self.fabric.is_global_zero:
                self.state.save(self.checkpoint)
            on_epoch(history)
        self.network.load_state_dict(self.state.best)
        return self.network.eval()

    def _epoch(self, number: int) -> float:
        """Run the phases that are due, and return the first one's loss."""
        progress, losses = number / self.schedule.epochs, []
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.settings.seed * 100_003 + number)
            rng = np.random.default_rng([self.settings.seed, number, 1 + self.fabric.global_rank])
            due = [
                (p, o)
                for p, o in zip(self.phases, self.state.optimisers, strict=True)
                if p.span[0] <= progress < p.span[1]
            ]
            # The paper relabels after every pass of the teacher; otherwise scores may age a little.
            fresh = self.settings.preset == "paper" or number % RESCORE_EVERY == 0
            scorer = next((phase for phase, _ in due if phase.targets), due[0][0])
            for phase, optimiser in due:
                if phase is scorer and fresh:
                    self._rescore(phase, first=number == 0, rng=rng)
                if phase.targets:
                    slides = torch.from_numpy(self.data.slide_of)
                    labels = torch.from_numpy(self.data.labels)[slides]
                    self.data.targets = phase.targets(self.data.scores, labels, slides, progress)
                losses.append(self._phase(phase, optimiser, number, rng))
        return losses[0]

    def _rescore(self, phase: Phase, first: bool, rng: np.random.Generator) -> None:
        data = self.data
        slides = data.larger_than(0 if phase.targets else data.room).tolist()
        if slides:
            scores = summed(
                data.score(self.network.eval(), share_of(slides, self.fabric), rng), self.fabric
            )
            data.scores.lerp_(scores, 1 if first or self.settings.preset == "paper" else 0.6)

    def _phase(
        self, phase: Phase, optimiser: torch.optim.Optimizer, epoch: int, rng: np.random.Generator
    ) -> float:
        settings, fabric, data = self.settings, self.fabric, self.data
        shared = np.random.default_rng([settings.seed, epoch])
        bags, size = data.bags(phase.bag_size or data.room, shared), settings.batch_size
        if phase.batches == "tiles":
            bags = list(shared.permutation(np.concatenate(bags))[:, None])
            size = int(np.clip(TILE_BATCH_PIXELS / data.piece_pixels, *TILE_BATCH))
            bags = bags[: len(bags) // size * size or None]  # a short batch would upset BatchNorm
        self.network.train(phase.own_statistics)
        total = torch.zeros((), device=fabric.device)
        for start in range(0, len(bags), size * settings.accumulation):
            step = bags[start : start + size * settings.accumulation]
            within = (start + len(step) / 2) / len(bags)
            own = share_of(step, fabric)
            self.network.zero_grad()
            for part in (own[i : i + size] for i in range(0, len(own), size)):
                batch = self.data.batch(
                    part, (epoch + within) / self.schedule.epochs, fabric.device, rng
                )
                with torch.autocast("cuda", torch.bfloat16, enabled=self.half):
                    loss = phase.loss(batch)
                fabric.backward(loss * len(part) / len(step))
                total += loss.detach() * len(part)
            sum_gradients(phase.parameters, fabric)
            torch.nn.utils.clip_grad_norm_(
                phase.parameters, GRADIENT_LIMIT, foreach=fabric.device.type != "mps"
            )
            optimiser.param_groups[0]["lr"] = phase.rate * self.schedule.rate(
                self.state.history, within
            )
            optimiser.step()
        return float(summed(total, fabric)) / len(bags)

    def _validation(self, logits: torch.Tensor, labels: np.ndarray) -> tuple[float, float, float]:
        """The loss, with the classes weighted evenly, the AUC and the accuracy."""
        if not len(labels):
            return np.nan, np.nan, np.nan
        weights = torch.tensor(
            1 / np.bincount(labels, minlength=logits.shape[1]).clip(1), dtype=logits.dtype
        )
        loss = F.cross_entropy(logits, torch.from_numpy(labels), weights)
        return (
            float(loss),
            float(auc(labels > 0, log_odds(logits).numpy())),
            float((logits.argmax(1).numpy() == labels).mean()),
        )
