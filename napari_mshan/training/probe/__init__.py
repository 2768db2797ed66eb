"""A linear probe of the training slides, which initialises the network and its pseudo-labels.

Gradients reach a slide's best tile only. From random weights that is rarely the nest, so a faint
signature or texture can take hundreds of steps to be found, or never be.
"""

import torch

from napari_mshan.io.cube import Modality
from napari_mshan.models.network import Network
from napari_mshan.spectra.basis import Basis
from napari_mshan.training.batches import TrainingSet
from napari_mshan.training.probe.matched_filters import filter_scores, fit_filters
from napari_mshan.training.probe.ridge import ridge_scores


@torch.no_grad()
def apply_probe(
    network: Network, data: TrainingSet, basis: Basis, modality: Modality, *, seed: int, fresh: bool
) -> None:
    """Initialise a `fresh` network, and fill in the tile table's `probe_scores` if needed."""
    labelling = any(phase.uses_probe for phase in network.aggregator.phases())
    bank = fit_filters(data, basis) if network.encoder.bottleneck and (fresh or labelling) else None
    if bank and fresh:
        network.initialise(bank)
    if not labelling:
        return
    if modality is Modality.PICTURE:
        scores = ridge_scores(data, seed)
    else:
        scores = filter_scores(data, bank.filters) if bank else None
    if scores is not None:
        usable = scores[data.tiles.usable]
        data.tiles.probe_scores = (scores - usable.mean(0)) / (usable.std(0) + 1e-12)
