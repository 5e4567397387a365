"""What training needs of a user's own network. Each breach would otherwise fail later, and far from its cause."""

from __future__ import annotations

import copy
import random

import numpy as np
import paddle
from paddle import Tensor, nn

from lanseg.data.discovery.source import some_of
from lanseg.system.errors import LansegError
from lanseg.training.engine.memory import is_out_of_memory


def check_network(network: nn.Layer, name: str, inputs: Tensor, class_count: int) -> None:
    """Runs a copy of the network, which leaves its batch statistics as they are."""
    try:
        breach = _breach(copy.deepcopy(network), inputs, [inputs.shape[0], class_count, *inputs.shape[2:]])
    except Exception as error:  # The user's code may raise anything.
        if is_out_of_memory(error):
            raise
        breach = f"fails on an input of shape {list(inputs.shape)}: {type(error).__name__}: {error}"
    if breach:
        raise LansegError(f"The model {name!r} {breach}")


def _breach(network: nn.Layer, inputs: Tensor, shape: list[int]) -> str | None:
    if others := [name for name, tensor in network.state_dict().items() if tensor.dtype != paddle.float32]:
        return f"has state that is not float32: {some_of(others)}. Convert it, or register it with persistable=False."
    learnt = {name: tensor for name, tensor in network.named_parameters() if not tensor.stop_gradient}
    if not learnt:
        return "has no parameter to train."
    for mode, enter in (("evaluation", network.eval), ("training", network.train)):
        enter()
        logits = network(inputs)
        if not isinstance(logits, Tensor):
            return f"returns a {type(logits).__name__} in {mode} mode. It must return one tensor, the logits."
        if list(logits.shape) != shape:
            return (
                f"returns the shape {list(logits.shape)} in {mode} mode, not {shape}. The logits are "
                "N×class_count×H×W, at the input's height and width."
            )
        if logits.dtype != paddle.float32:
            return f"returns the type {logits.dtype}. The logits must be float32."
    if not logits.stop_gradient:
        logits.sum().backward()
    if unused := [name for name, tensor in learnt.items() if tensor.grad is None]:
        return f"has unused parameters, which get no gradient: {some_of(unused)}. Remove them, or set stop_gradient."
    return None


def seed_step(seed: int, step: int, rank: int) -> None:
    """What dropout and its like draw then depends on the step alone, so a resume needs no stored random state."""
    number = int(np.random.SeedSequence([seed, 2, step, rank]).generate_state(1)[0]) % 2**31
    paddle.seed(number)
    np.random.seed(number)
    random.seed(number)
