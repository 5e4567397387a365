"""A bounded pool of threads. OpenCV releases the GIL, so they read in parallel with no fork and no shared memory."""

from __future__ import annotations

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """The cores that this process may use, within a scheduler's affinity mask and a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return cores


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int, ahead: int | None = None
) -> Generator[Result, None, None]:
    """Like `map`, with at most `ahead` results pending. With no workers it runs in the caller's thread."""
    pool = _start_pool(workers)
    if pool is None:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (ahead or 2 * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _start_pool(workers: int) -> ThreadPoolExecutor | None:
    """Start every thread now, so that no later submission can fail. None if the system refuses one."""
    if workers < 1:
        return None
    pool, started = ThreadPoolExecutor(workers, thread_name_prefix="reader"), threading.Event()
    try:
        for _ in range(workers):
            pool.submit(started.wait)
    except RuntimeError:
        pool.shutdown(wait=False)
        return None
    finally:
        started.set()
    return pool
