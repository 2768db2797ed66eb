"""Spreading a slide's fields over threads, so that reading, transfer and compute overlap."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch

_STARTING = threading.Lock()


def in_parallel[T, R](
    work: Callable[[T], R], items: Sequence[T], workers: int, device: torch.device
) -> Iterator[R]:
    """The answers, in order. Only a few items are begun ahead of the one that is awaited.

    Whole fields side by side keep cores busier than torch's threads within each small operation.
    """
    workers = min(workers, len(items))
    if workers <= 1:
        yield from map(work, items)
        return
    pool = _started(workers, device)
    begun: deque[Future[R]] = deque()
    try:
        for item in items:
            begun.append(pool.submit(work, item))
            if len(begun) > 2 * workers:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _started(workers: int, device: torch.device) -> ThreadPoolExecutor:
    """Each worker gets its share of torch's threads and, on CUDA, a stream of its own."""
    with _STARTING:
        threads, ready = torch.get_num_threads(), threading.Barrier(workers + 1)
        streams = [
            torch.cuda.Stream(device) if device.type == "cuda" else None for _ in range(workers)
        ]

        def prepare(stream: torch.cuda.Stream | None) -> None:
            try:
                torch.get_num_threads()  # a thread's first call resets its count
                torch.set_num_threads(max(1, threads // workers))
                if stream:
                    torch.cuda.set_device(stream.device)
                    torch.cuda.set_stream(stream)
            finally:
                ready.wait()

        pool = ThreadPoolExecutor(workers, "mshan-field")
        for stream in streams:
            pool.submit(prepare, stream)
        ready.wait()
        torch.set_num_threads(threads)  # the last count set is also every new thread's default
    return pool
