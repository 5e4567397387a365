"""A lazy, ordered map over a few threads. OpenCV and NumPy release the GIL, so they work beside the network."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ahead(function: Callable[[_Item], _Result], items: Iterable[_Item], workers: int) -> Iterator[_Result]:
    """Holds at most `workers` + 1 results. Works in the calling thread where the system allows no more."""
    with ThreadPoolExecutor(workers, "lanseg-predict") as pool:
        if not _start_all(pool, workers):
            yield from map(function, items)
            return
        pending: deque[Future[_Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _start_all(pool: ThreadPoolExecutor, workers: int) -> bool:
    """A pool starts its threads as work arrives, so a limit on threads would otherwise strike midway."""
    gate = threading.Event()
    try:
        for _ in range(workers):
            pool.submit(gate.wait)
    except RuntimeError:
        return False
    finally:
        gate.set()
    return True
