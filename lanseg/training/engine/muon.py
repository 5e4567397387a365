"""Muon's orthogonalised updates (arXiv 2502.16982), for the kernels in a flat buffer."""

from __future__ import annotations

import math

import numpy as np
import paddle
from paddle import Tensor

from lanseg.training.engine.flat import FlatBuffer, overwrite
from lanseg.training.engine.process_group import ProcessGroup

HEAD = "classifier."
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ROUNDS = 4
_ADAMW_UPDATE_SIZE = 0.2
_WORTH_SHARING = 2e8
"""CPU ranks share the matrices out if a product of each with its transpose takes this many multiplications in all."""


class Matrices:
    """The kernels that mix channels, which Muon takes. It leaves the rest, and the last layer, to AdamW."""

    def __init__(self, weights: FlatBuffer, block_rows: int, group: ProcessGroup | None) -> None:
        shapes = {
            name: _as_matrices(shape, block_rows)
            for name, shape in weights.shapes.items()
            if len(shape) > 1 and min(shape[:2]) > 1 and not name.startswith(HEAD)
        }
        costs = {name: math.prod(shape) * min(shape[-2:]) for name, shape in shapes.items()}
        is_worth_it = group and group.size > 1 and not group.devices.on_gpu and sum(costs.values()) >= _WORTH_SHARING
        self._group = group if is_worth_it else None
        own = _share_of(self._group.rank, self._group.size, costs) if self._group else set(shapes)
        self._buffer = paddle.zeros_like(weights.data)
        views = {name: self._buffer._slice(*weights.spans[name]) for name in shapes}
        self._own = [(view, shapes[name]) for name, view in views.items() if name in own]
        self._others = [view for name, view in views.items() if name not in own]
        mask = np.zeros(weights.data.shape, bool)
        for name in shapes:
            mask[slice(*weights.spans[name])] = True
        self.mask = paddle.to_tensor(mask, place=weights.data.place)

    def orthogonalize(self, values: Tensor) -> Tensor:
        """Only what `mask` covers has a meaning in the result, and the next call overwrites it."""
        overwrite(self._buffer, values)
        for view, shape in self._own:
            method = orthogonalize if len(shape) == 2 else orthogonalize_blocks
            overwrite(view, method(view.reshape(shape)).flatten())
        if self._group:
            # Adding zeros rounds nothing, so sharing leaves the result as it is.
            for view in self._others:
                view.scale_(0.0)
            self._group.all_reduce(self._buffer, "Muon's updates")
        return self._buffer


def _as_matrices(kernel: tuple[int, ...], block_rows: int) -> list[int]:
    rows, columns = kernel[0], math.prod(kernel[1:])
    if block_rows and rows > block_rows and rows % block_rows == 0:
        return [rows // block_rows, block_rows, columns]
    return [rows, columns]


def _share_of(rank: int, ranks: int, costs: dict[str, int]) -> set[str]:
    """The dearest matrix goes first, each to the rank that has least to do."""
    loads, own = [0] * ranks, set()
    for name in sorted(costs, key=lambda name: -costs[name]):
        idlest = loads.index(min(loads))
        loads[idlest] += costs[name]
        if idlest == rank:
            own.add(name)
    return own


def orthogonalize(matrix: Tensor) -> Tensor:
    """All singular values brought near one another, at the size of AdamW's update."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.t() if is_tall else matrix
    x = x / (x.square().sum().sqrt() + 1e-12)
    linear, cubic, quintic = _NEWTON_SCHULZ
    for _ in range(_NEWTON_SCHULZ_ROUNDS):
        gram = paddle.matmul(x, x, transpose_y=True)
        x = paddle.addmm(x, paddle.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return (x.t() if is_tall else x) * (_ADAMW_UPDATE_SIZE * max(matrix.shape) ** 0.5)


def orthogonalize_blocks(blocks: Tensor) -> Tensor:
    """`orthogonalize` for each of a stack of matrices. A wide matrix cut into n blocks of rows costs 1/n as much."""
    x = blocks / (blocks.square().sum(axis=[1, 2], keepdim=True).sqrt() + 1e-12)
    linear, cubic, quintic = _NEWTON_SCHULZ
    identity = paddle.eye(blocks.shape[1]) * linear
    for _ in range(_NEWTON_SCHULZ_ROUNDS):
        gram = paddle.matmul(x, x, transpose_y=True)
        x = paddle.matmul(paddle.matmul(gram, gram) * quintic + gram * cubic + identity, x)
    return x * (_ADAMW_UPDATE_SIZE * max(blocks.shape[1:]) ** 0.5)
