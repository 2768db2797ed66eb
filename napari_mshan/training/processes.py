"""One process or many: the same code runs alone and under `torchrun`."""

import os
from collections.abc import Sequence
from datetime import timedelta

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning_fabric.strategies import DDPStrategy

from napari_mshan.models.devices import avoid_triton, pick_device


def launch(device: str | None) -> Fabric:
    avoid_triton()
    place = pick_device(device)
    if TorchElasticEnvironment.detect():
        local = int(os.environ["LOCAL_WORLD_SIZE"])
        # Other processes wait while the first reads a large cohort.
        nccl = place.type == "cuda" and torch.distributed.is_nccl_available()
        strategy = DDPStrategy(
            process_group_backend="nccl" if nccl else "gloo", timeout=timedelta(days=1)
        )
        nodes = int(os.environ["WORLD_SIZE"]) // local
        fabric = Fabric(accelerator=place.type, strategy=strategy, devices=local, num_nodes=nodes)
        fabric.launch()
        return fabric
    devices = [place.index or 0] if place.type == "cuda" else 1
    return Fabric(accelerator=place.type, devices=devices, plugins=[LightningEnvironment()])


def share_of[T](items: Sequence[T], fabric: Fabric) -> Sequence[T]:
    return items[fabric.global_rank :: fabric.world_size]


def summed(values: torch.Tensor, fabric: Fabric) -> torch.Tensor:
    """The sum over all processes."""
    if fabric.world_size == 1:
        return values
    total = fabric.all_reduce(values.to(fabric.device), reduce_op="sum")
    return torch.as_tensor(total).to(values.device)


def sum_gradients(parameters: Sequence[torch.nn.Parameter], fabric: Fabric) -> None:
    """In one message. Phases train different parameters, which DDP's wrapper does not expect."""
    if fabric.world_size > 1:
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        total = summed(torch.cat([gradient.reshape(-1) for gradient in gradients]), fabric)
        for parameter, part in zip(
            parameters, total.split([p.numel() for p in parameters]), strict=True
        ):
            parameter.grad = torch.empty_like(parameter).copy_(part.view(parameter.shape))
