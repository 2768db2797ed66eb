"""Choosing where a model runs."""

import torch

from napari_mshan.errors import InputError


def available_devices() -> list[str]:
    """The best first: CUDA, then MPS, then the CPU."""
    cuda = ["cuda", *(f"cuda:{i}" for i in range(1, torch.cuda.device_count()))]
    return cuda * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available() + ["cpu"]


def pick_device(name: str | torch.device | None = None) -> torch.device:
    devices = available_devices()
    wanted = str(name or "auto").lower().removesuffix(":0")
    if wanted != "auto" and wanted not in devices:
        raise InputError(
            f"The device '{name}' is not available; this machine has {', '.join(devices)}"
        )
    return torch.device(devices[0] if wanted == "auto" else wanted)
