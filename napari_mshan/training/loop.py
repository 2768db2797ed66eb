"""The one training loop. It runs a network's phases and names no architecture."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from lightning_fabric import Fabric
from torch.nn import functional as F

from napari_mshan.errors import InputError
from napari_mshan.evaluation.metrics import auc
from napari_mshan.models.network import Network, Phase, log_odds
from napari_mshan.training.augmentation import roll
from napari_mshan.training.batches import TrainingSet, embed
from napari_mshan.training.cache import Cache
from napari_mshan.training.checkpoint import State
from napari_mshan.training.processes import share_of, sum_gradients, summed
from napari_mshan.training.schedule import Epoch, Schedule

RESCORE_EVERY = 2
PRIOR_UNTIL, PRIOR_WEIGHT = 0.3, 0.5
"""A prior alone labels tiles for this share of training; then it has this weight."""
PRIOR_RIPE = 0.43
"""With a prior, pseudo-labels start as sure as they would otherwise be at this share."""
TILE_BATCH_PIXELS, TILE_BATCH = 65_536, (16, 64)
GRADIENT_LIMIT = 2.0


@torch.inference_mode()
def predict(
    network: Network, cache: Cache, indices: Sequence[int], classes: int, fabric: Fabric
) -> torch.Tensor:
    """Logits of whole cached slides, (slide, class)."""
    logits = torch.zeros(len(indices), classes)
    for place in share_of(range(len(indices)), fabric):
        tiles = embed(network.eval(), cache.fields(indices[place]), cache.budget)
        logits[place] = network.slide_logits(tiles)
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
        self.network = network.to(fabric.device)
        self.data = data
        self.fabric = fabric
        self.checkpoint = checkpoint
        self.settings = settings = network.settings
        self.schedule, self.halvings = schedule, 0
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
            rng = np.random.default_rng([self.settings.seed, number])
            due = [
                (p, o)
                for p, o in zip(self.phases, self.state.optimisers, strict=True)
                if p.span[0] <= progress < p.span[1]
            ]
            scorer = next((phase for phase, _ in due if phase.targets), due[0][0])
            for phase, optimiser in due:
                if phase is scorer:
                    self._relabel(phase, number)
                losses.append(self._phase(phase, optimiser, number, rng))
        return losses[0]

    def _relabel(self, phase: Phase, epoch: int) -> None:
        data, progress = self.data, epoch / self.schedule.epochs
        if data.prior is not None and progress < PRIOR_UNTIL:
            data.scores.copy_(data.prior)
        # The paper relabels after every pass of the teacher; otherwise scores may age a little.
        elif self.settings.preset == "paper" or epoch % RESCORE_EVERY == 0:
            self._rescore(phase, epoch)
        if phase.targets:
            slides = torch.from_numpy(data.slide_of)
            labels, scores = torch.from_numpy(data.labels)[slides], data.scores
            if data.prior is not None:  # a second opinion, which has learnt no tile by heart
                scores = scores + PRIOR_WEIGHT * scores.std(0) * data.prior
                progress = max(progress, PRIOR_RIPE)
            data.targets = phase.targets(scores, labels, slides, progress)

    def _rescore(self, phase: Phase, epoch: int) -> None:
        data, scores = self.data, torch.zeros_like(self.data.scores)
        for numbers in share_of(
            data.batches_to_score(0 if phase.targets else data.room), self.fabric
        ):
            rng = np.random.default_rng([self.settings.seed, epoch, 1 + numbers[0]])
            scores[numbers] = data.score(self.network.eval(), numbers, rng)
        memory = 0.4 * bool(epoch and self.settings.preset != "paper")
        data.scores.lerp_(summed(scores, self.fabric), 1 - memory)

    def _phase(
        self, phase: Phase, optimiser: torch.optim.Optimizer, epoch: int, rng: np.random.Generator
    ) -> float:
        settings, fabric, data = self.settings, self.fabric, self.data
        if phase.batches == "tiles":
            bags = list(rng.permutation(np.concatenate(data.bags(data.tile_room, rng)))[:, None])
            size = int(np.clip(TILE_BATCH_PIXELS / data.piece_pixels, *TILE_BATCH))
            bags = bags[: len(bags) // size * size or None]  # a short batch would upset BatchNorm
        else:
            bags, size = data.bags(phase.bag_size or data.room, rng), settings.batch_size
        self.network.train(phase.own_statistics)
        total = torch.zeros((), device=fabric.device)
        for start in range(0, len(bags), size * settings.accumulation):
            step = bags[start : start + size * settings.accumulation]
            within = (start + len(step) / 2) / len(bags)
            dice = roll(len(step), max(map(len, step)), rng)
            progress = (epoch + within) / self.schedule.epochs
            total += self._gradients(phase, step, dice, size, progress)
            sum_gradients(phase.parameters, fabric)
            torch.nn.utils.clip_grad_norm_(
                phase.parameters, GRADIENT_LIMIT, foreach=fabric.device.type != "mps"
            )
            rate = self.schedule.rate(self.state.history, within)
            optimiser.param_groups[0]["lr"] = phase.rate * rate
            optimiser.step()
        return float(summed(total, fabric)) / len(bags)

    def _gradients(
        self, phase: Phase, step: list[np.ndarray], dice: np.ndarray, size: int, progress: float
    ) -> torch.Tensor:
        """Accumulate this process's share of a step, and return its summed loss.

        If a GPU's memory runs out, the step is taken again in smaller batches.
        """
        while True:
            fitting = max(1, size >> self.halvings)
            with suppress(torch.OutOfMemoryError):
                return self._accumulate(phase, step, dice, fitting, progress)
            if fitting == 1:
                raise InputError(
                    "The GPU has too little free memory for a slide. Train on the CPU."
                )
            self.halvings += 1

    def _accumulate(
        self, phase: Phase, step: list[np.ndarray], dice: np.ndarray, size: int, progress: float
    ) -> torch.Tensor:
        self.network.zero_grad()
        own = share_of(range(len(step)), self.fabric)
        total = torch.zeros((), device=self.fabric.device)
        for part in (list(own[i : i + size]) for i in range(0, len(own), size)):
            batch = self.data.batch([step[i] for i in part], dice[part], progress)
            with torch.autocast("cuda", torch.bfloat16, enabled=self.half):
                loss = phase.loss(batch)
            self.fabric.backward(loss * len(part) / len(step))
            total += loss.detach() * len(part)
        return total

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
