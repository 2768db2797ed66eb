"""Fitting an aggregator together with its learnt, spectral encoder."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from napari_mshan.io.cube import Modality
from napari_mshan.models.chunks import row_blocks
from napari_mshan.models.network import Network
from napari_mshan.training.augmentation import Augmenter, is_upright
from napari_mshan.training.batches import TrainingSet, embed
from napari_mshan.training.context import RunContext
from napari_mshan.training.fit_data import PixelData
from napari_mshan.training.loop import Trainer, best_scores, predict
from napari_mshan.training.probe import apply_probe
from napari_mshan.training.schedule import Schedule


def fit_network(
    context: RunContext,
    name: str,
    folder: Path,
    pixels: PixelData,
    train: np.ndarray,
    val: np.ndarray,
) -> Network:
    labels, cache, basis = context.cohort.labels, pixels.cache, pixels.basis
    normal = [index for index in train.tolist() if labels[index] == 0]
    normal_means = np.array(cache.facts("mean", normal))
    acquisition, settings = context.cohort.acquisition, context.settings.training
    picture, classes = acquisition.modality is Modality.PICTURE, len(context.cohort.classes)
    upright = picture and is_upright(np.array(cache.facts("slope", train)))
    augmenter = Augmenter(basis, acquisition, settings, normal_means, upright)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        network = Network.spectral(context.settings, cache.components, classes)
    masks = list(map(pixels.masks, train.tolist()))
    data = TrainingSet(cache, train, labels, augmenter, network.encoder.tile, masks, settings)
    if inherited := context.parent and context.parent.network:
        _inherit(network, inherited, cache.components)
    if settings.linear_probe:
        apply_probe(
            network, data, basis, acquisition.modality, seed=settings.seed, fresh=not inherited
        )
    seen = context.fits * data.pixels_per_epoch
    work = seen * network.encoder.cost if network.encoder.tile else 0
    probe_labels = data.tiles.probe_scores is not None and not picture
    schedule = Schedule(settings, len(train), work, probe_labels, seen * bool(context.features))
    trainer = Trainer(network, data, schedule, context.fabric, folder / f"{name}.safetensors")

    def validate(network: Network) -> torch.Tensor:
        return predict(network, cache, val.tolist(), classes, context.fabric)

    def field_scores(index: int) -> np.ndarray:
        logits = network.aggregator.field_logits(
            *embed(network.eval(), cache.fields(index), cache.budget)
        )
        return best_scores(logits, [len(row_blocks(*shape)) for shape in cache.shapes(index)])

    monitor = context.instance_monitor(val, field_scores)
    return context.run_trainer(name, trainer, validate, labels[val], monitor).cpu()


def _inherit(network: Network, parent: Network, components: int) -> None:
    fresh = network.state_dict()
    inherited = {k: v for k, v in parent.state_dict().items() if v.shape == fresh[k].shape}
    # The basis ends with the parent's channels, which pass straight through the bottleneck.
    if bottleneck := network.encoder.bottleneck:
        learnt, width = len(bottleneck.weight), len(bottleneck.matrix)
        through = F.pad(torch.eye(width), (components - width, 0))
        inherited["encoder.bottleneck.weight"] = through[:learnt] + 0.02 * bottleneck.weight
        inherited["encoder.bottleneck.fixed"] = through[learnt:]
    network.load_state_dict(fresh | inherited)
