"""What a launched rank does: get the plan, and run a Trainer."""

from __future__ import annotations

import dataclasses
from typing import Any

from lanseg.system.errors import LansegError
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.trainer import Trainer
from lanseg.training.plan.data import load_data
from lanseg.training.plan.run_plan import RunPlan


def work(group: ProcessGroup, given: RunPlan | str | list[str] | None) -> dict[str, Any]:
    """Under a launcher, the ranks after the first are given only their machine's `--data`, if that."""
    plan: Any = given
    if group.devices.launched_rank is not None:
        own = (dataclasses.replace(plan, data=None), plan.data.fingerprint()) if group.is_leader else None
        shared, fingerprint = group.all_gather(own, "the plan", slow=True)[0]
        group.monitor.enter("opening the data", slow=True)
        if not group.is_leader:
            config = shared.card.config
            data = load_data(config.data.replace(path=given or config.data.path), config.train, group.monitor.checking)
            if data.fingerprint() != fingerprint:
                raise LansegError(f"{data.dataset.root} does not hold the same samples as rank 0's copy of the data.")
            plan = dataclasses.replace(shared, data=data, devices=group.devices)
        group.barrier("word that the data is checked", slow=True)
    return dataclasses.asdict(Trainer(plan, group).fit())
