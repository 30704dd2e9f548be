"""Measures a case in a process of its own, whose peak memory belongs to that case alone."""

import multiprocessing
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import psutil


def isolated(case: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(case, *arguments).result()


def _own_bytes(process: psutil.Process) -> int:
    """Resident memory, less mapped files where the system tells them apart."""
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)


@contextmanager
def peak_memory() -> Iterator[dict[str, float]]:
    """Yield a dict whose ``megabytes`` is the most that the process held during the block, sampled."""
    process, stop = psutil.Process(), threading.Event()
    peak = {"before": _own_bytes(process) / 1e6, "megabytes": 0.0}

    def watch() -> None:
        while True:
            peak["megabytes"] = max(peak["megabytes"], _own_bytes(process) / 1e6)
            if stop.wait(0.02):
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        stop.set()
        watcher.join()
