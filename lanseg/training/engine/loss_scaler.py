"""Dynamic loss scaling for float16. Unlike Paddle's `GradScaler`, it never copies the overflow flag to the host."""

from __future__ import annotations

import paddle
from paddle import Tensor

from lanseg.training.engine.flat import overwrite

_FIRST_SCALE = 2.0**12
_SCALE_RANGE = 2.0**-10, 2.0**24
_GROWTH_INTERVAL = 1000


class LossScaler:
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self.scale = paddle.full([1], _FIRST_SCALE if enabled else 1.0)
        self.finite_steps = paddle.zeros([1])

    def update(self, is_finite: Tensor) -> None:
        """Halve the scale on an overflow, and double it after a long run without one."""
        if self._enabled:
            steps = (self.finite_steps + 1) * is_finite
            doubles = (steps >= _GROWTH_INTERVAL).astype("float32")
            overwrite(self.finite_steps, steps * (1 - doubles))
            overwrite(self.scale, (self.scale * (0.5 + 0.5 * is_finite + doubles)).clip(*_SCALE_RANGE))

    def accepts(self, stored_scale: float) -> bool:
        """A scale of 1 comes from a run in full precision, and means nothing to one in mixed precision."""
        return self._enabled and stored_scale != 1
