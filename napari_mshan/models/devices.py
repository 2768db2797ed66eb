"""Where a model runs, and how much of a slide is there at once."""

import ctypes
import logging
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import NamedTuple

import torch

from napari_mshan.errors import InputError
from napari_mshan.models import hardware

MOST_WORKERS = 8
CPU_PIXELS, CPU_VALUES = 100_000, 1_100_000
BYTES_A_PIXEL, BYTES_A_VALUE = 2000, 10
"""Upper estimates of a GPU's memory for an encoder's features, and for converting a strip."""
FULL = re.compile("out of memory|ALLOC(ATION)?_FAILED|Invalid buffer size")
UNFIT = re.compile("CUBLAS_STATUS|CUDNN_STATUS|no kernel image|implemented for the MPS device")

_ONE_JOB = threading.RLock()
"""Two threads on MPS at once abort the process."""


def avoid_triton() -> None:
    """Importing torch's compiler imports Triton, whose LLVM crashes beside that of Mesa's OpenGL.

    Nothing here is compiled, so in such a process torch is told that Triton is not installed.
    """
    if sys.platform == "linux" and hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        sys.modules.setdefault("triton", None)  # type: ignore[arg-type]


@cache
def cuda_fault(index: int) -> str:
    """Why a card that torch sees cannot compute, as when the build has no kernels for it; or ''."""
    try:
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except RuntimeError as error:
        return "" if is_full(error) else str(error).partition("\n")[0]
    return ""


def available_devices() -> Iterator[str]:
    """The best first: CUDA, then MPS, then the CPU. A card is tried only when it is reached."""
    for index in range(torch.cuda.device_count() * torch.cuda.is_available()):
        if not cuda_fault(index):
            yield f"cuda:{index}".removesuffix(":0")
    yield from ["mps"] * torch.backends.mps.is_available() + ["cpu"]


def pick_device(name: str | torch.device | None = None) -> torch.device:
    wanted = str(name or "auto").lower().removesuffix(":0")
    if wanted == "auto":
        return torch.device(next(available_devices()))
    if wanted != "cpu" and wanted not in available_devices():
        devices = ", ".join(available_devices())
        refusal = f"The device '{name}' is not available; this machine has {devices}."
        raise InputError(f"{refusal} {unused_gpu()}".strip())
    return torch.device(wanted)


def unused_gpu() -> str:
    """Why torch cannot use this machine's NVIDIA card, and what to do; or '' if there is none."""
    if not (cards := hardware.nvidia_cards()) or next(available_devices()).startswith("cuda"):
        return ""
    if not hardware.cuda_version():
        cause = "this build of torch is for the CPU alone"
    elif "CUDA_VISIBLE_DEVICES" in os.environ and not torch.cuda.device_count():
        return f"The {cards[0]} is not used: CUDA_VISIBLE_DEVICES hides it. Unset that variable."
    elif torch.cuda.is_available():
        cause = f"this build of torch cannot compute on it ({cuda_fault(0)})"
    else:
        cause = f"its driver does not support this torch's CUDA {hardware.cuda_version()}"
    return f"The {cards[0]} is not used: {cause}. {hardware.reinstall_advice()}"


def device_text(name: str | torch.device) -> str:
    """In words, as in 'the CPU'."""
    if (device := torch.device(name)).type == "cpu":
        return "the CPU"
    return f"the GPU ({device})"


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
        if device.type != "cuda":  # MPS cannot be used from several threads
            return cls(device, 1, 500_000, 2**24)
        each = torch.cuda.mem_get_info(device)[0] // (4 * workers)
        return cls(
            device,
            workers,
            min(each // BYTES_A_PIXEL, 2_000_000),
            min(each // BYTES_A_VALUE, 2**26),
        )


def is_full(error: RuntimeError) -> bool:
    """CUDA, its libraries and MPS each have their own way to say so."""
    return isinstance(error, torch.OutOfMemoryError) or bool(FULL.search(str(error)))


def within_memory[T](job: Callable[[Budget], T], device: torch.device) -> T:
    """Run a job. If a GPU is full or fails, try with the least memory, and then on the CPU."""
    if device.type != "cpu":
        for least in (False, True):
            try:
                with using(device):
                    return job(
                        Budget(device, 1, CPU_PIXELS, CPU_VALUES) if least else Budget.of(device)
                    )
            except RuntimeError as error:
                if not (
                    is_full(error)
                    or isinstance(error, torch.AcceleratorError)
                    or UNFIT.search(str(error))
                ):
                    raise
                logging.getLogger(__name__).warning("%s failed: %s", device, error)
    return job(Budget.of(torch.device("cpu")))


@contextmanager
def using(device: torch.device) -> Iterator[None]:
    """Afterwards, cached memory goes back, for napari's canvas and other programs."""
    with ExitStack() as stack:
        if device.type == "cuda":
            torch.backends.cudnn.allow_tf32 = False  # or convolutions would keep 10 bits of 23
            stack.enter_context(torch.cuda.device(device))
            stack.callback(torch.cuda.empty_cache)
        elif device.type != "cpu":
            stack.enter_context(_ONE_JOB)
            stack.callback(torch.get_device_module(device).empty_cache)
        yield
