"""A rank's view of the job: its device, and the exchanges with the other ranks. Gloo and NCCL share every line."""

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

from lanseg.trainer.launch.channel import PREPARATION, Channel
from lanseg.trainer.plan.devices import Devices


class Group:
    def __init__(self, devices: Devices, rank: int, channel: Channel) -> None:
        self.devices, self.rank, self.channel = devices, rank, channel
        self.size = devices.ranks
        cv2.setNumThreads(0)  # The reader's own threads do the parallel work.
        paddle.set_device(f"gpu:{devices.gpus[devices.own_ranks.index(rank)]}" if devices.on_gpu else "cpu")
        if self.size > 1:
            channel.enter(PREPARATION[0], waiting=True, slow=True)
            if rank and devices.launched_rank is None:
                _wait_for_listener(int(os.environ["MASTER_PORT"]))
            dist.init_parallel_env()
            self.barrier("a first message", slow=True)

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def say(self, text: str) -> None:
        if self.is_leader:
            self.channel.say(text)

    def warn(self, text: str) -> None:
        if self.is_leader:
            self.channel.warn(text)

    def upload(self, array: np.ndarray) -> paddle.Tensor:
        """Queue a copy to the device. From pinned memory it does not wait for the work that is queued before it."""
        if self.devices.on_gpu:
            pinned = paddle.to_tensor(array, place=paddle.CUDAPinnedPlace())
            return pinned.cuda(self.devices.gpus[self.devices.own_ranks.index(self.rank)], blocking=False)
        return paddle.to_tensor(array)

    def add_up(self, tensor: paddle.Tensor, what: str) -> paddle.Tensor:
        """Sum over the ranks, in place and on the device."""
        if self.size > 1:
            with self.channel.exchanging(what):
                dist.all_reduce(tensor)
        return tensor

    def total(self, values: Any, what: str, *, slow: bool = False) -> np.ndarray:
        """Sum host numbers over the ranks. Float64 holds any count of pixels exactly."""
        array = np.asarray(values, np.float64)
        if self.size == 1:
            return array
        with self.channel.exchanging(what, slow=slow):
            tensor = paddle.to_tensor(array.ravel())
            dist.all_reduce(tensor)
            return tensor.numpy().reshape(array.shape)

    def barrier(self, what: str, *, slow: bool = False) -> None:
        self.total([0], what, slow=slow)

    def gather(self, value: Any, what: str, *, slow: bool = False) -> list[Any]:
        if self.size == 1:
            return [value]
        values: list[Any] = []
        with self.channel.exchanging(what, slow=slow):
            dist.all_gather_object(values, value)
        return values

    def copy_from_leader(self, tensor: paddle.Tensor, what: str) -> None:
        if self.size > 1:
            with self.channel.exchanging(what):
                dist.broadcast(tensor, src=0)


def _wait_for_listener(port: int) -> None:
    """Paddle sleeps for 3 seconds if rank 0 is not listening at its first try."""
    deadline = time.monotonic() + 3
    with contextlib.suppress(psutil.Error, OSError):
        while time.monotonic() < deadline:
            sockets = psutil.net_connections("tcp")
            if any(each.status == psutil.CONN_LISTEN and each.laddr[1:] == (port,) for each in sockets):
                return
            time.sleep(0.02)
