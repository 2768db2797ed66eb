"""The one training loop. It runs a network's phases and names no architecture."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from lightning_fabric import Fabric
from torch.nn import functional as F

from napari_mshan.errors import InputError
from napari_mshan.evaluation.metrics import auc
from napari_mshan.models.aggregator import Phase
from napari_mshan.models.devices import is_full
from napari_mshan.models.network import Network
from napari_mshan.models.outline_loss import OUTLINE_PHASE
from napari_mshan.models.pseudo_labels import PROBE_UNTIL
from napari_mshan.training.augmentation import draw_uniforms
from napari_mshan.training.batches import TileSource, embed
from napari_mshan.training.cache import Cache
from napari_mshan.training.checkpoint import State
from napari_mshan.training.processes import share_of, sum_gradients, summed
from napari_mshan.training.schedule import Epoch, Schedule

PROBE_WEIGHT = 0.5
"""The probe's weight in the pseudo-labels, once the network's scores count too."""
PROBE_PROGRESS = 0.43
"""With a probe, pseudo-labels start as confident as they would otherwise be at this share."""
TILE_BATCH_PIXELS, TILE_BATCH = 65_536, (16, 64)
OUTLINE_BATCH = (8, 16)


@torch.inference_mode()
def predict(
    network: Network, cache: Cache, indices: Sequence[int], classes: int, fabric: Fabric
) -> torch.Tensor:
    """Logits of whole cached slides, (slide, class)."""
    logits = torch.zeros(len(indices), classes)
    for place in share_of(range(len(indices)), fabric):
        instances = embed(network.eval(), cache.fields(indices[place]), cache.budget)
        logits[place] = network.slide_logits(instances)
    return summed(logits, fabric)


def best_scores(logits: torch.Tensor, counts: Sequence[int]) -> np.ndarray:
    """Each field's highest log-odds, from the logits of its `counts` parts, (part, class)."""
    scores = (logits[:, 1:] - logits[:, :1]).amax(1).cpu().numpy()
    return np.maximum.reduceat(scores, np.cumsum([0, *counts[:-1]]))


class Trainer:
    """Trains one network. Each epoch's randomness follows from the seed and its number alone."""

    def __init__(
        self,
        network: Network,
        data: TileSource,
        schedule: Schedule,
        fabric: Fabric,
        checkpoint: Path,
    ) -> None:
        self.network = network.to(fabric.device)
        self.data = data
        self.fabric = fabric
        self.checkpoint = checkpoint
        self.settings = settings = schedule.settings
        self.phases = network.aggregator.phases() + [OUTLINE_PHASE] * data.has_masks
        self.schedule = replace(schedule, last_phase=max(phase.span[0] for phase in self.phases))
        self.halvings = 0
        optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(self._trained(phase), weight_decay=settings.weight_decay, fused=True)
            for phase in self.phases
        ]
        self.state = State(network, optimisers, data.tiles.scores)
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
        instance_auc: Callable[[], float],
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
            history.append(Epoch(len(history) + 1, loss, *checks, seconds, instance_auc()))
            if self.schedule.best(history) == len(history) - 1:
                self.state.best = {
                    k: v.detach().clone() for k, v in self.network.state_dict().items()
                }
            if self.fabric.is_global_zero:
                self.state.save(self.checkpoint)
            on_epoch(history)
        self.network.load_state_dict(self.state.best)
        return self.network.eval()

    def _trained(self, phase: Phase) -> list[tuple[str, torch.nn.Parameter]]:
        frozen = set(phase.frozen.parameters()) if phase.frozen else set()
        trained = set((phase.trained or self.network).parameters()) - frozen
        return [pair for pair in self.network.named_parameters() if pair[1] in trained]

    def _epoch(self, number: int) -> float:
        """Run the phases that are due, and return the first one's loss."""
        history, losses = self.state.history, []
        progress = self.schedule.spent(history)
        before = self.schedule.spent(history[:-1]) if history else -1
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.settings.seed * 100_003 + number)
            rng = np.random.default_rng([self.settings.seed, number])
            due = [
                (p, o)
                for p, o in zip(self.phases, self.state.optimisers, strict=True)
                if p.span[0] <= progress < p.span[1]
            ]
            scorer = next((phase for phase, _ in due if phase.pseudo_labels), due[0][0])
            for phase, optimiser in due:
                if phase.prepare and before < phase.span[0]:
                    with torch.no_grad():
                        phase.prepare(self._training_bags(rng))
                if phase is scorer:
                    self._relabel(phase, number)
                losses.append(self._phase(phase, optimiser, number, rng))
        return losses[0]

    def _training_bags(
        self, rng: np.random.Generator
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for bag in self.data.sample_bags(self.data.bag_size, rng):
            batch = self.data.batch([bag], draw_uniforms(1, len(bag), rng), progress=0)
            yield self.network.eval().bags(batch)

    def _relabel(self, phase: Phase, epoch: int) -> None:
        tiles, progress = self.data.tiles, epoch / self.schedule.epochs
        probe = tiles.probe_scores if phase.uses_probe or not phase.pseudo_labels else None
        if probe is not None and progress < PROBE_UNTIL:
            tiles.scores.copy_(probe)
        elif epoch % self.settings.rescore_every == 0:
            self._rescore(phase, epoch)
        if phase.pseudo_labels:
            slides, scores = torch.from_numpy(tiles.slide[tiles.usable]), tiles.scores[tiles.usable]
            if probe is not None:  # a second opinion, which has memorised no tile
                scores = scores + PROBE_WEIGHT * scores.std(0) * probe[tiles.usable]
                progress = max(progress, PROBE_PROGRESS)
            labels = torch.from_numpy(tiles.slide_labels)[slides]
            tiles.pseudo_labels[tiles.usable] = phase.pseudo_labels(
                scores, labels, slides, progress
            )

    def _rescore(self, phase: Phase, epoch: int) -> None:
        data, scores = self.data, torch.zeros_like(self.data.tiles.scores)
        batches = data.batches_to_score(0 if phase.pseudo_labels else data.bag_size)
        for rows in share_of(batches, self.fabric):
            rng = np.random.default_rng([self.settings.seed, epoch, 1 + rows[0]])
            scores[rows] = data.score(self.network.eval(), rows, rng)
        momentum = self.settings.score_momentum * bool(epoch)
        data.tiles.scores.lerp_(summed(scores, self.fabric), 1 - momentum)

    def _phase(
        self, phase: Phase, optimiser: torch.optim.Optimizer, epoch: int, rng: np.random.Generator
    ) -> float:
        settings, fabric, data = self.settings, self.fabric, self.data
        parameters = optimiser.param_groups[0]["params"]
        if phase.batches == "tiles":
            sampled = np.concatenate(data.sample_bags(data.tiles_per_slide, rng))
            bags = list(rng.permutation(sampled)[:, None])
            size = int(np.clip(TILE_BATCH_PIXELS / data.tiles.mean_pixels, *TILE_BATCH))
            bags = bags[: len(bags) // size * size or None]  # a short batch would upset BatchNorm
        elif phase.batches == "outlines":
            bags = list(data.tiles.sample_outlined(data.tiles_per_slide, rng)[:, None])
            size = int(np.clip(TILE_BATCH_PIXELS / data.tiles.mean_pixels, *OUTLINE_BATCH))
        else:
            bags, size = (
                data.sample_bags(phase.bag_size or data.bag_size, rng),
                settings.batch_size,
            )
        self.network.train(phase.batch_statistics)
        total = torch.zeros((), device=fabric.device)
        for start in range(0, len(bags), size * settings.accumulation):
            step = bags[start : start + size * settings.accumulation]
            within = (start + len(step) / 2) / len(bags)
            uniforms = draw_uniforms(len(step), max(map(len, step)), rng)
            progress = (epoch + within) / self.schedule.epochs
            total += self._gradients(phase, step, uniforms, size, progress)
            sum_gradients(parameters, fabric)
            if settings.gradient_limit:
                torch.nn.utils.clip_grad_norm_(
                    parameters, settings.gradient_limit, foreach=fabric.device.type != "mps"
                )
            rate = self.schedule.rate(self.state.history, within)
            optimiser.param_groups[0]["lr"] = phase.rate * rate
            optimiser.step()
        return float(summed(total, fabric)) / len(bags)

    def _gradients(
        self, phase: Phase, step: list[np.ndarray], uniforms: np.ndarray, size: int, progress: float
    ) -> torch.Tensor:
        """Accumulate this process's share of a step, and return its summed loss.

        If a GPU's memory runs out, the step is taken again in smaller batches.
        """
        while True:
            fitting = max(1, size >> self.halvings)
            try:
                return self._accumulate(phase, step, uniforms, fitting, progress)
            except RuntimeError as error:
                if fitting == 1 or not is_full(error):
                    raise
            self.halvings += 1

    def _accumulate(
        self, phase: Phase, step: list[np.ndarray], uniforms: np.ndarray, size: int, progress: float
    ) -> torch.Tensor:
        self.network.zero_grad()
        share = share_of(range(len(step)), self.fabric)
        total = torch.zeros((), device=self.fabric.device)
        batch_of = self.data.outlined_batch if phase.batches == "outlines" else self.data.batch
        for part in (list(share[i : i + size]) for i in range(0, len(share), size)):
            batch = batch_of([step[i] for i in part], uniforms[part], progress)
            with torch.autocast("cuda", torch.bfloat16, enabled=self.half):
                loss = phase.loss(self.network, batch)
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
            auc(labels > 0, (logits[:, 1:].logsumexp(1) - logits[:, 0]).numpy()),
            float((logits.argmax(1).numpy() == labels).mean()),
        )
