"""A rank's device, and its collective operations with the other ranks. Gloo and NCCL use the same code."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any

import cv2
import numpy as np
import paddle
import paddle.distributed as dist
import psutil

from lanseg.training.monitor import PREPARATION, Monitor
from lanseg.training.plan.devices import Devices


class ProcessGroup:
    def __init__(self, devices: Devices, rank: int, monitor: Monitor) -> None:
        self.devices, self.rank, self.monitor = devices, rank, monitor
        self.size = devices.ranks
        cv2.setNumThreads(0)  # The reader's own threads do the parallel work.
        self.gpu = devices.gpus[devices.own_ranks.index(rank)] if devices.on_gpu else None
        paddle.set_device("cpu" if self.gpu is None else f"gpu:{self.gpu}")
        if self.size > 1:
            monitor.enter(PREPARATION[0], waiting=True, slow=True)
            if rank and devices.launched_rank is None:
                _wait_for_listener(int(os.environ["MASTER_PORT"]))
            dist.init_parallel_env()
            self.barrier("a first message", slow=True)

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def say(self, text: str) -> None:
        if self.is_leader:
            self.monitor.say(text)

    def warn(self, text: str) -> None:
        if self.is_leader:
            self.monitor.warn(text)

    def all_reduce(self, tensor: paddle.Tensor, what: str) -> paddle.Tensor:
        """Sum over the ranks, in place and on the device."""
        if self.size > 1:
            with self.monitor.exchanging(what):
                dist.all_reduce(tensor)
        return tensor

    def all_reduce_host(self, values: Any, what: str, *, slow: bool = False) -> np.ndarray:
        """Sum host numbers over the ranks. Float64 holds any count of pixels exactly."""
        array = np.asarray(values, np.float64)
        if self.size == 1:
            return array
        with self.monitor.exchanging(what, slow=slow):
            tensor = paddle.to_tensor(array.ravel())
            dist.all_reduce(tensor)
            return tensor.numpy().reshape(array.shape)

    def barrier(self, what: str, *, slow: bool = False) -> None:
        self.all_reduce_host([0], what, slow=slow)

    def all_gather(self, value: Any, what: str, *, slow: bool = False) -> list[Any]:
        if self.size == 1:
            return [value]
        values: list[Any] = []
        with self.monitor.exchanging(what, slow=slow):
            dist.all_gather_object(values, value)
        return values

    def broadcast(self, tensor: paddle.Tensor, what: str) -> None:
        if self.size > 1:
            with self.monitor.exchanging(what):
                dist.broadcast(tensor, src=0)


def _wait_for_listener(port: int) -> None:
    """Wait for rank 0's port to open. Paddle sleeps for 3 seconds if its first connection fails."""
    deadline = time.monotonic() + 3
    with contextlib.suppress(psutil.Error, OSError):
        while time.monotonic() < deadline:
            sockets = psutil.net_connections("tcp")
            if any(each.status == psutil.CONN_LISTEN and each.laddr[1:] == (port,) for each in sockets):
                return
            time.sleep(0.02)
