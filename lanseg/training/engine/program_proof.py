"""Settling the program at the start of a run: a choice stays only if it agrees with the plain one on every rank."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import paddle
from paddle import nn

from lanseg.models.blocks import Network
from lanseg.training.engine import sync_norm
from lanseg.training.engine.memory import is_out_of_memory
from lanseg.training.engine.precision import is_paddle_2
from lanseg.training.engine.process_group import ProcessGroup
from lanseg.training.engine.reference import Reference
from lanseg.training.engine.variants import configure_cudnn, forward, make_variant
from lanseg.training.plan.program import ProgramPlan

PLAIN = ProgramPlan()
# In the order in which they are taken up again after a failure: each one's name, and the flag that leaves it out.
_CHOICES = {
    "compile": ("Compiling", "--no-compile"),
    "precision": ("Mixed precision", "--precision float32"),
    "sync_norm": ("Synchronised batch norm", "--no-sync-norm"),
    "channels_last": ("The NHWC layout", "--layout nchw"),
    "cudnn_search": ("cuDNN's search", "--no-cudnn-search"),
    "cinn": ("CINN", "--no-cinn"),
}
_CAUSE_CHARACTERS = 400


def settle(
    source: nn.Layer, plan: ProgramPlan, group: ProcessGroup, shape: tuple[int, ...]
) -> tuple[ProgramPlan, nn.Layer]:
    """The part of an `available` plan that holds on every rank, and its variant of `source` for inputs of `shape`."""
    network = None
    if plan != PLAIN:
        group.monitor.enter("running the plain program", slow=True)
        if plan.sync_norm != "off":  # Only rank 0 has read the starting weights.
            for weight in source.parameters():
                group.broadcast(weight, "the weights for a proof")
        configure_cudnn(PLAIN)
        reference = Reference(source, shape)
        network, _ = _prove(source, plan, group, reference)
        if network is None:
            plan, network = _salvage(source, plan, group, reference)
    configure_cudnn(plan)
    if network is None:
        return plan, make_variant(source, plan)
    # The proof left gradients, and moved the batch statistics.
    network.clear_gradients()
    network.set_state_dict(source.state_dict())
    return plan, network


def available(source: nn.Layer, plan: ProgramPlan, group: ProcessGroup) -> ProgramPlan:
    """`plan` without what this Paddle or this network is known not to do."""
    for notice in plan.notices:
        group.warn(notice)
    if plan.sync_norm != "off" and not sync_norm.layers_to_synchronise(source):
        plan = dataclasses.replace(plan, sync_norm="off")
    if plan.sync_norm == "native" and not sync_norm.native_works(group):
        plan = dataclasses.replace(plan, sync_norm="portable" if plan.needs_sync_norm else "off")
    for choice, reason in _obstacles(source, plan):
        if getattr(plan, choice):
            group.warn(f"{_CHOICES[choice][0]} is left out: {reason}.")
            plan = dataclasses.replace(plan, **{choice: getattr(PLAIN, choice)})
    return dataclasses.replace(plan, needs_sync_norm=False, notices=())


def _obstacles(source: nn.Layer, plan: ProgramPlan) -> Iterator[tuple[str, str]]:
    compiles = plan.compile
    if plan.sync_norm == "portable":
        compiles = False
        yield "compile", "here batch norm can be synchronised only by lanseg's own layer, which cannot be compiled"
    if plan.precision == "bfloat16" and is_paddle_2():
        compiles = False
        yield "compile", "Paddle 2.6 would compile bfloat16 as float16"
    if not compiles:
        yield "cinn", "it is a part of compiling"
    if is_paddle_2() or not paddle.is_compiled_with_cinn():
        yield "cinn", "this build of Paddle does not have it"
    homes = {type(layer).__module__.partition(".")[0] for layer in source.sublayers(include_self=True)}
    if not isinstance(source, Network) or not homes <= {"lanseg", "paddle"}:
        yield "channels_last", "only lanseg's own networks can change their layout"


def _prove(
    source: nn.Layer, plan: ProgramPlan, group: ProcessGroup, reference: Reference
) -> tuple[nn.Layer | None, str | None]:
    """The variant, or else what went wrong on the first rank where something did."""
    group.monitor.enter(
        "compiling" if plan.compile else "proving the program", slow=True, waiting=plan.sync_norm != "off"
    )
    network = None
    try:
        configure_cudnn(plan)
        network = make_variant(source, plan)
        fault = reference.disagreement(network, functools.partial(forward, network, plan), _rounding(plan, group))
    except Exception as error:
        if is_out_of_memory(error):
            raise
        fault = f"{type(error).__name__}: {_shortened(' '.join(str(error).split()))}"
    faults = group.all_gather(fault, "the result of a proof", slow=True)
    first = next((f"on rank {rank}: {each}" for rank, each in enumerate(faults) if each), None)
    return (None, first) if first else (network, None)


def _rounding(plan: ProgramPlan, group: ProcessGroup) -> float:
    """A card may multiply float32 with float16's mantissa (TF32). The CPU only adds in another order."""
    return 2.0**-8 if plan.precision == "bfloat16" else 2.0**-11 if group.devices.on_gpu else 2.0**-16


def _salvage(
    source: nn.Layer, wanted: ProgramPlan, group: ProcessGroup, reference: Reference
) -> tuple[ProgramPlan, nn.Layer | None]:
    """Add the choices to the plain program one by one, so that only those at fault are lost."""
    kept, network = PLAIN, None
    for choice, (name, flag) in _CHOICES.items():
        change: dict[str, Any] = {choice: getattr(wanted, choice)}
        candidate = dataclasses.replace(kept, **change)
        # NHWC is quicker only in half precision.
        lacks_its_base = {"cinn": not kept.compile, "channels_last": kept.precision != wanted.precision}.get(choice)
        if candidate == kept or lacks_its_base:
            continue
        proved, fault = _prove(source, candidate, group, reference)
        if fault:
            group.warn(f"{name} is left out on all ranks, because it failed {fault}. {flag} skips this trial.")
        else:
            kept, network = candidate, proved
    return kept, network


def _shortened(text: str) -> str:
    """Paddle names a missing library first, and a failed line of a traced network last."""
    half = _CAUSE_CHARACTERS // 2
    return text if len(text) <= _CAUSE_CHARACTERS else f"{text[:half]} … {text[-half:]}"
