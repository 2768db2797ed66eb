"""A model's parameters, operations and memory, by the size of the bag."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from napari_mshan.io.outputs import write_outputs
from napari_mshan.io.tables import table_bytes
from napari_mshan.models.bags import Instances
from napari_mshan.models.model import Model, load_model
from napari_mshan.models.network import Network
from napari_mshan.models.pretrained import pooled
from napari_mshan.progress import silent
from napari_mshan.runs import Run
from napari_mshan.training.tile_table import LARGEST_TILE

BAG_SIZES = (64, 256, 1024, 4096)
COLUMNS = (
    "branch",
    "tile_pixels",
    "bag_size",
    "parameters",
    "encoder_gflops",
    "aggregator_gflops",
    "memory_mb",
)


type Cost = tuple[int, int, float, float, float]
"""The last five of those."""


class _PeakMemory(TorchDispatchMode):
    """The most bytes that tensors made within it hold at once."""

    def __init__(self) -> None:
        super().__init__()
        self.peak, self._live = 0, dict[int, int]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        given = {a.untyped_storage().data_ptr() for a in args if isinstance(a, Tensor)}
        for part in result if isinstance(result, tuple | list) else [result]:
            if (
                isinstance(part, Tensor)
                and (storage := part.untyped_storage()).data_ptr() not in given
            ):
                self._live[storage.data_ptr()] = storage.nbytes()
                weakref.finalize(storage, self._live.pop, storage.data_ptr(), None)
        self.peak = max(self.peak, sum(self._live.values()))
        return result


def write_cost(run: Run) -> None:
    if not run.cost.exists():
        write_outputs(run.folder, {run.cost.name: table_bytes(COLUMNS, cost(load_model(run)))})


def cost(model: Model) -> list[tuple[Any, ...]]:
    """Rows of `COLUMNS` for each network, in inference, with its tiles encoded one at a time."""
    rows: list[tuple[Any, ...]] = []
    if network := model.network:
        binning = model.card.settings.preprocessing.binning
        side = network.encoder.tile or LARGEST_TILE // binning
        measured = network_cost(network, side, model.basis.projection.shape[1])
        rows += [("network", side * binning, *row) for row in measured]
    if (shape := model.shape) and (card := model.card.pretrained):
        encoder, tile = card.load(silent), torch.zeros(1, 3, card.tile, card.tile)
        measured = _by_bag_size(
            shape.network,
            [encoder, shape],
            lambda: shape.instances(shape.project(pooled(encoder(tile)))),
        )
        rows += [("shape", card.tile, *row) for row in measured]
    elif shape:
        tile = torch.zeros(1, len(shape.projection))
        measured = _by_bag_size(
            shape.network, [shape], lambda: shape.instances(shape.project(tile))
        )
        rows += [("shape", None, *row) for row in measured]
    return rows


def network_cost(network: Network, side: int, components: int) -> list[Cost]:
    tile = torch.zeros(1, side, side, components)
    return _by_bag_size(network, [network], partial(network.instances, tile))


@torch.no_grad()
def _by_bag_size(
    network: Network, modules: list[nn.Module], encode: Callable[[], Tensor]
) -> list[Cost]:
    parameters = sum(part.numel() for module in modules for part in module.parameters())
    weights = sum(part.nbytes for module in modules for part in module.state_dict().values())
    (tile_flops, tile_bytes), rows = _measured(encode), []
    for size in BAG_SIZES:
        bag = Instances.padded([encode().expand(size, -1, -1)])
        flops, pooling_bytes = _measured(partial(network.slide_logits, bag))
        memory = weights + bag.values.nbytes + max(tile_bytes, pooling_bytes)
        rows.append((size, parameters, size * tile_flops / 1e9, flops / 1e9, memory / 1e6))
    return rows


def _measured(compute: Callable[[], Tensor]) -> tuple[int, int]:
    """Operations and peak bytes. Fused attention hides its operations from the counter."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        compute()
    with _PeakMemory() as memory:
        compute()
    return counter.get_total_flops(), memory.peak
