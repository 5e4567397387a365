"""`--batch-per-device auto`: the one part of a plan that only the devices can settle."""

from __future__ import annotations

import paddle

from lanseg.config.fields import Size
from lanseg.model.losses import Loss
from lanseg.system.errors import TrainingError
from lanseg.trainer.engine.feed import blank_batch, upload
from lanseg.trainer.engine.memory import HostMemoryGuard, largest_batch
from lanseg.trainer.engine.process_group import ProcessGroup
from lanseg.trainer.engine.program import forward
from lanseg.trainer.engine.step import dry_run, new_network
from lanseg.trainer.plan.batch import stages_of
from lanseg.trainer.plan.run_plan import RunPlan

_MOST_SEARCHED = 64


def fit_to_memory(plan: RunPlan, group: ProcessGroup) -> RunPlan:
    if not plan.search_memory:
        return plan
    stages = stages_of(plan.card.config, plan.card.geometry.size)
    return plan.fitted(
        {each.size: _search(plan, group, each.size, (each.batch_size or 0) // group.size) for each in stages}
    )


def _search(plan: RunPlan, group: ProcessGroup, size: Size, share: int) -> int:
    """On a network of its own that exchanges nothing, so that a rank can run out of memory without the others."""
    network, loss = new_network(plan.card), Loss(plan.loss, plan.data.survey.class_pixels)
    guard = None if group.devices.on_gpu else HostMemoryGuard(group.size)

    def attempt(count: int) -> None:
        group.monitor.beat()
        if guard:
            guard.admit(count)
        batch = upload(blank_batch(plan.card, size, count), plan.card, group)
        dry_run(lambda inputs: forward(network, plan.program, inputs), loss, batch)

    group.monitor.enter("searching for the largest batch", slow=True)
    count = min(group.all_gather(largest_batch(attempt, share or _MOST_SEARCHED), "the largest batch", slow=True))
    if group.devices.on_gpu:
        paddle.device.cuda.empty_cache()
    if not count:
        raise TrainingError(f"Memory runs out with one image of {size[0]}×{size[1]}. Give a smaller --size or --model.")
    return count
