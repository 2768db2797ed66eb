"""What the benchmarks share."""

import os
import subprocess
import sys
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
    peak, done, process = SimpleNamespace(gigabytes=0.0), threading.Event(), psutil.Process()

    def watch():
        while not done.wait(0.005):
            memory = process.memory_info()
            private = memory.rss - getattr(memory, "shared", 0)
            peak.gigabytes = max(peak.gigabytes, private / 1e9)

    thread, start = threading.Thread(target=watch), time.perf_counter()
    thread.start()
    try:
        yield peak
    finally:
        peak.seconds = time.perf_counter() - start
        done.set()
        thread.join()


def evict(folder):
    """Drop a folder's files from the page cache. It needs Linux, and no open map of them."""
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def python(*arguments):
    """What a module prints when it is run."""
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def show(job, seconds, ratio=None, gigabytes=None, note=""):
    """One row of a table."""
    time_text = f"{seconds:.2f} s" if seconds >= 0.2 else f"{1000 * seconds:.0f} ms"
    cells = (
        time_text,
        f"{ratio:.0f}x" if ratio else "",
        f"{gigabytes:.2f} GB" if gigabytes else "",
    )
    print(f"{job:62}{''.join(f'{cell:>10}' for cell in cells)}  {note}".rstrip(), flush=True)
