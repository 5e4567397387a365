"""Uploads from a ring of pinned buffers, which the reader fills in place.

A copy from pinned memory is queued behind the device's work, and the host goes on. So a buffer must not be written
again until its copy is done. CPU ranks use the same ring, in ordinary memory.
"""

from __future__ import annotations

import ctypes
import math
from collections import defaultdict, deque
from collections.abc import Callable

import numpy as np
import paddle
from numpy.typing import DTypeLike
from paddle import Tensor

_Kind = tuple[np.dtype, int]


def mark_queue(gpu: int | None) -> Callable[[], bool]:
    """A function that says, without waiting, whether the device has done all that is queued now."""
    if gpu is None:
        return lambda: True
    event = paddle.device.Event()
    event.record()
    return event.query


class PinnedRing:
    """For one thread. It never waits: while the oldest buffer's copy is still queued, the ring grows."""

    def __init__(self, gpu: int | None) -> None:
        self._gpu = gpu
        self._lent: dict[int, tuple[_Kind, Tensor]] = {}
        self._sent: dict[_Kind, deque[tuple[Tensor, Callable[[], bool]]]] = defaultdict(deque)

    def allocate(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> np.ndarray:
        """An array that `upload` sends with no copy on the host. It is the caller's until then."""
        count = math.prod(shape)
        # In powers of two, so that labels of any length share a few buffers.
        kind = np.dtype(dtype), 1 << (count - 1).bit_length()
        if (sent := self._sent[kind]) and sent[0][1]():
            buffer = sent.popleft()[0]
        else:
            place = paddle.CPUPlace() if self._gpu is None else paddle.CUDAPinnedPlace()
            buffer = paddle.to_tensor(np.zeros(kind[1], dtype), place=place)
        self._lent[buffer.data_ptr()] = kind, buffer
        memory = (ctypes.c_byte * (count * kind[0].itemsize)).from_address(buffer.data_ptr())
        # A reader's thread may still be writing when the ring is dropped, so the array keeps its memory alive.
        memory.owner = buffer  # type: ignore[attr-defined]
        return np.frombuffer(memoryview(memory), dtype).reshape(shape)

    def upload(self, array: np.ndarray) -> Tensor:
        if not array.size:
            return paddle.to_tensor(array, place=paddle.CPUPlace())
        if array.ctypes.data not in self._lent:
            array, source = self.allocate(array.shape, array.dtype), array
            array[...] = source
        kind, buffer = self._lent.pop(array.ctypes.data)
        # `Tensor._slice` and an ordinary slice would both move it to the device, and wait for that.
        used = paddle.base.core.eager.Tensor(buffer.get_tensor()._slice(0, array.size), buffer.place)
        copy = used.clone() if self._gpu is None else used.cuda(self._gpu, blocking=False)
        self._sent[kind].append((buffer, mark_queue(self._gpu)))
        return copy.reshape(list(array.shape))
