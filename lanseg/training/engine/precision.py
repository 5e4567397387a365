"""Mixed precision: which operations run in half precision. The weights stay in float32 (Paddle's level O1)."""

from __future__ import annotations

import contextlib
import functools

import paddle
from paddle.static.amp import fp16_lists, fp16_utils

# Paddle would leave these in float32, with a float32 copy of each map that they read and write.
_ALSO_HALF = frozenset({"depthwise_conv2d", "conv2d_transpose", "group_norm"})


def autocast(precision: str) -> contextlib.AbstractContextManager[None]:
    """For a forward pass, compiled or eager, in training or evaluation."""
    if precision == "float32":
        return contextlib.nullcontext()
    if is_paddle_2():
        _extend_static_rules()
    return paddle.amp.auto_cast(custom_white_list=set(_ALSO_HALF), level="O1", dtype=precision)


def is_paddle_2() -> bool:
    return paddle.__version__.startswith("2.")


@functools.cache
def _extend_static_rules() -> None:
    """Compiling on Paddle 2.6 puts every operation that is on none of its lists in float32.

    On the grey list, one follows its input's type. A synchronised norm must then keep its weights and statistics in
    float32, as its kernel expects, and Paddle makes that exception by name, for the plain norm only.
    """
    fp16_lists.gray_list.update(("sync_batch_norm", "pixel_shuffle"))
    keeps_input, keeps_output = fp16_utils._keep_fp32_input, fp16_utils._keep_fp32_output
    fp16_utils._keep_fp32_input = lambda op, name: (
        name != "X" if op.type == "sync_batch_norm" else keeps_input(op, name)
    )
    fp16_utils._keep_fp32_output = lambda op, name: (
        name != "Y" if op.type in ("sync_batch_norm", "group_norm") else keeps_output(op, name)
    )
