"""What the benchmarks share."""

import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import psutil


def best_of(job, repeats=3):
    """The shortest of several timings, in seconds."""
    timings = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        timings.append(time.perf_counter() - start)
    return min(timings)


@contextmanager
def watched():
    """Yields `.seconds` and `.gigabytes`: the process's peak memory beyond its mapped files."""
    found, done, process = SimpleNamespace(gigabytes=0.0), threading.Event(), psutil.Process()

    def watch():
        while not done.wait(0.005):
            memory = process.memory_info()
            own = memory.rss - getattr(memory, "shared", 0)
            found.gigabytes = max(found.gigabytes, own / 1e9)

    thread, start = threading.Thread(target=watch), time.perf_counter()
    thread.start()
    try:
        yield found
    finally:
        found.seconds = time.perf_counter() - start
        done.set()
        thread.join()
