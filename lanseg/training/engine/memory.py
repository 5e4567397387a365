"""`--batch-per-device auto`: finding the largest batch that fits on every device."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable
from pathlib import Path

import paddle
import psutil
from paddle import nn

from lanseg.checkpoint import Metadata
from lanseg.config.schema import Stage
from lanseg.models.losses import Loss
from lanseg.system.errors import TrainingError, advice_on_memory, is_out_of_memory
from lanseg.training.engine.feed import blank_batch, upload
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.program import forward, make_variant
from lanseg.training.engine.self_test import check_program
from lanseg.training.engine.step import new_network
from lanseg.training.plan.batch import stages_of
from lanseg.training.plan.program import MIN_BATCH_FOR_LOCAL_NORM, ProgramPlan, choose_program
from lanseg.training.plan.run_plan import RunPlan

_MOST_SEARCHED = 64
_ADVICE = "Give a smaller --size or --model."


def fit_to_memory(plan: RunPlan, loss: Loss, group: ProcessGroup) -> RunPlan:
    if plan.capacity:
        return plan
    stages = stages_of(plan.config)
    source, (width, height) = new_network(plan.metadata), stages[0].size
    # Until it is measured, assume a batch that needs no synchronised norm.
    wanted = choose_program(plan.config, plan.devices, MIN_BATCH_FOR_LOCAL_NORM)
    # Run the self-test first, since what it turns off changes the memory that an image takes.
    with advice_on_memory(f"with one image of {width}×{height}", _ADVICE):
        program = check_program(source, wanted, group, (1, 3, height, width)).plan
    capacity = {stage.size: _search(source, program, loss, plan.metadata, stage, group) for stage in stages}
    return plan.with_capacity(capacity, min(capacity.values()))


def _search(
    source: nn.Layer, program: ProgramPlan, loss: Loss, metadata: Metadata, stage: Stage, group: ProcessGroup
) -> int:
    """The largest batch that fits every rank. Attempts use no collectives, so one rank can run out of memory alone."""
    size, wanted = stage.size, (stage.batch_size or 0) // group.size
    guard = None if group.devices.on_gpu else HostMemoryGuard(group.size)

    def attempt(count: int) -> None:
        group.monitor.beat()
        if guard:
            guard.admit(count)
        gc.collect()  # An earlier attempt's traceback, or its compiled network, still holds memory.
        batch = upload(blank_batch(metadata, size, count), metadata, group)
        # A new copy each time, because a compiled one holds on to memory for each shape that it has seen.
        network = make_variant(source, program, exchanges=False)
        target = batch.target()
        loss(forward(network, program, batch.inputs()), target, loss.counts(target), 1.0).backward()
        target.sum().numpy()  # A device reports its errors only when it is waited for.

    group.monitor.enter("searching for the largest batch", slow=True)
    count = min(group.all_gather(largest_batch(attempt, wanted or _MOST_SEARCHED), "the largest batch", slow=True))
    if group.devices.on_gpu:
        paddle.device.cuda.empty_cache()
    if not count:
        raise TrainingError(f"Memory runs out with one image of {size[0]}×{size[1]}. {_ADVICE}")
    return count


# Training also holds the optimizer's state and the gradient buckets, and memory fragments.
_HEADROOM = 0.85


def largest_batch(attempt: Callable[[int], None], most: int) -> int:
    """The largest count up to `most` for which `attempt` has memory to spare, or 0 if even 1 does not fit."""

    def fits(count: int) -> bool:
        try:
            attempt(count)
            return True
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        return False

    # Looking a little past `most` shows whether `most` itself has headroom.
    ceiling = int(most / _HEADROOM) + 1
    good, bad = 0, ceiling + 1
    while bad - good > 1:
        count = min(max(2 * good, 1), ceiling) if bad > ceiling else (good + bad) // 2
        good, bad = (count, bad) if fits(count) else (good, count)
    return min(max(int(good * _HEADROOM), min(good, 1)), most)


class HostMemoryGuard:
    """Stops a CPU search before memory runs out, since the system would then kill the process."""

    def __init__(self, ranks: int) -> None:
        self._budget = _available_bytes() / ranks
        self._start = psutil.Process().memory_info().rss
        self._largest_tried = 0

    def admit(self, count: int) -> None:
        """Raises MemoryError if `count` images would need too much, going by the attempts so far."""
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
