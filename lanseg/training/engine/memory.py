"""Finding the largest batch that fits, and saying what to do when one does not."""

from __future__ import annotations

import contextlib
import gc
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from lanseg.system.errors import TrainingError

_OUT_OF_MEMORY = re.compile(
    r"out of memory|ResourceExhausted|bad_alloc|fail to alloc|insufficient memory|ALLOC_FAILED", re.IGNORECASE
)
# Training also holds the optimizer's state and the gradient buckets, and memory fragments.
_HEADROOM = 0.85


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


@contextlib.contextmanager
def advice_on_memory(doing: str, advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise TrainingError(f"Memory ran out {doing}. {advice}") from None


def largest_batch(attempt: Callable[[int], None], most: int) -> int:
    """The largest count up to `most` for which `attempt` has memory to spare, or 0 if even 1 does not fit."""

    def fits(count: int) -> bool:
        try:
            attempt(count)
            return True
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        gc.collect()  # The traceback held the activations.
        return False

    # Looking a little past `most` shows whether `most` itself has headroom.
    ceiling = int(most / _HEADROOM) + 1
    good, bad = 0, ceiling + 1
    while bad - good > 1:
        count = min(max(2 * good, 1), ceiling) if bad > ceiling else (good + bad) // 2
        good, bad = (count, bad) if fits(count) else (good, count)
    return min(max(int(good * _HEADROOM), min(good, 1)), most)


class HostMemoryGuard:
    """A system that runs out of memory kills a process instead of refusing it, so a CPU search must stop short."""

    def __init__(self, ranks: int) -> None:
        self._budget = _available_bytes() / ranks
        self._start = psutil.Process().memory_info().rss
        self._largest_tried = 0

    def admit(self, count: int) -> None:
        """Raises MemoryError if `count` images would pass this rank's share, going by the attempts so far."""
        # A rank's allocator keeps its pages, so what is resident now is the peak.
        used = psutil.Process().memory_info().rss - self._start
        if self._largest_tried and used * count / self._largest_tried > self._budget:
            raise MemoryError
        self._largest_tried = max(self._largest_tried, count)


def _available_bytes() -> int:
    available = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):
        return min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return available
