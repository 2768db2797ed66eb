"""Where a model runs, and how much of a slide is there at once."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import torch

from napari_mshan.errors import InputError

MOST_WORKERS = 8
CPU_PIXELS, CPU_VALUES = 100_000, 1_100_000
BYTES_A_PIXEL, BYTES_A_VALUE = 2000, 10
"""Upper estimates of a GPU's memory for an encoder's features, and for converting a strip."""


def avoid_triton() -> None:
    """Importing torch's compiler imports Triton, whose LLVM crashes beside that of Mesa's OpenGL.

    Nothing here is compiled, so in such a process torch is told that Triton is not installed.
    """
    if sys.platform == "linux" and hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        sys.modules.setdefault("triton", None)  # type: ignore[arg-type]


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


class Budget(NamedTuple):
    """How much work is under way at once."""

    device: torch.device
    workers: int
    pixels: int
    """Binned pixels in each worker's batch of small fields."""
    values: int
    """Stored values that it converts at a time: on a CPU, few enough to stay in the cache."""

    @property
    def colour_pixels(self) -> int:
        """In each worker's batch for a pretrained encoder, which shrinks its input at once."""
        return 2 * self.pixels

    @classmethod
    def of(cls, device: torch.device) -> Budget:
        workers = min(torch.get_num_threads(), MOST_WORKERS)
        if device.type == "cpu":
            return cls(device, workers, CPU_PIXELS, CPU_VALUES)
        if device.type == "mps":  # which cannot be used from several threads
            return cls(device, 1, 500_000, 2**24)
        each = torch.cuda.mem_get_info(device)[0] // (4 * workers)
        return cls(
            device,
            workers,
            min(each // BYTES_A_PIXEL, 2_000_000),
            min(each // BYTES_A_VALUE, 2**26),
        )


def within_memory[T](job: Callable[[Budget], T], device: torch.device) -> T:
    """Run a job. If a GPU's memory runs out, try with the least, and then on the CPU."""
    if device.type == "cuda":
        for budget in (Budget.of(device), Budget(device, 1, CPU_PIXELS, CPU_VALUES)):
            with suppress(torch.OutOfMemoryError), releasing():
                return job(budget)
        device = torch.device("cpu")
    with releasing():
        return job(Budget.of(device))


@contextmanager
def releasing() -> Iterator[None]:
    """Hand a GPU's cached memory back afterwards, for napari's canvas and other programs."""
    try:
        yield
    finally:
        torch.cuda.empty_cache()
