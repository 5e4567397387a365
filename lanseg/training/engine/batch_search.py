"""`--batch-per-device auto`: the one part of a plan that only the devices can settle."""

from __future__ import annotations

import dataclasses
import functools

import paddle
from paddle import nn

from lanseg.config.fields import Size
from lanseg.models.losses import Loss
from lanseg.system.errors import TrainingError
from lanseg.training.engine.feed import blank_batch, upload
from lanseg.training.engine.memory import HostMemoryGuard, advice_on_memory, largest_batch
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.program_proof import available, settle
from lanseg.training.engine.step import dry_run, new_network
from lanseg.training.engine.variants import forward, make_variant
from lanseg.training.plan.batch import stages_of
from lanseg.training.plan.run_plan import RunPlan

_MOST_SEARCHED = 64
_ADVICE = "Give a smaller --size or --model."


def fit_to_memory(plan: RunPlan, group: ProcessGroup) -> RunPlan:
    if not plan.search_memory:
        return plan
    stages = stages_of(plan.card.config)
    source, (width, height) = new_network(plan.card), stages[0].size
    # What the proof drops changes the memory that an image takes, so it comes first.
    with advice_on_memory(f"with one image of {width}×{height}", _ADVICE):
        program = settle(source, available(source, plan.program, group), group, (1, 3, height, width))[0]
    plan = dataclasses.replace(plan, program=program)
    return plan.fitted(
        {each.size: _search(source, plan, group, each.size, (each.batch_size or 0) // group.size) for each in stages}
    )


def _search(source: nn.Layer, plan: RunPlan, group: ProcessGroup, size: Size, share: int) -> int:
    """With the program that will train, less its exchanges, so that a rank can run out of memory without the others."""
    loss = Loss(plan.loss, plan.data.survey.class_pixels)
    guard = None if group.devices.on_gpu else HostMemoryGuard(group.size)

    def attempt(count: int) -> None:
        group.monitor.beat()
        if guard:
            guard.admit(count)
        batch = upload(blank_batch(plan.card, size, count), plan.card, group)
        # A new copy each time, because a compiled one holds on to memory for each shape that it has seen.
        network = make_variant(source, plan.program, exchanges=False)
        dry_run(functools.partial(forward, network, plan.program), loss, batch)

    group.monitor.enter("searching for the largest batch", slow=True)
    count = min(group.all_gather(largest_batch(attempt, share or _MOST_SEARCHED), "the largest batch", slow=True))
    if group.devices.on_gpu:
        paddle.device.cuda.empty_cache()
    if not count:
        raise TrainingError(f"Memory runs out with one image of {size[0]}×{size[1]}. {_ADVICE}")
    return count
