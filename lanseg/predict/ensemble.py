"""Runs one or more models on a batch of frames, each at one or more scales."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

import numpy as np

from lanseg.geometry import Geometry
from lanseg.lanes import Views
from lanseg.predict.backends import Backend, OnnxBackend

TTA_SCALES = (1.0, 0.75, 1.25)
_MAX_BATCH = 16
# A CPU gains from a batch only while it stays in the cache.
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 1 << 17, 1 << 22
_SMALL_GRID = 1 << 18

Inputs = list[list[tuple[Geometry, np.ndarray]]]
"""One frame on the network's grid, for each model and each of its scales."""


class Ensemble:
    def __init__(self, backends: Sequence[Backend], tta: bool) -> None:
        self._backends, self._tta = backends, tta
        self._scales = [TTA_SCALES if tta and each.any_size else TTA_SCALES[:1] for each in backends]
        self._seconds, self._frames = 0.0, 0
        models = zip(backends, self._scales, strict=True)
        pixels = max(math.prod(_scaled(each.metadata.geometry, max(scales)).size) for each, scales in models)
        room = _GPU_BATCH_PIXELS if all(each.on_gpu for each in backends) else _CPU_BATCH_PIXELS
        self.batch_size = max(1, min(_MAX_BATCH, room // pixels))
        # A small network cannot fill the cores with one frame, and ONNX Runtime takes several callers at once.
        is_onnx_on_cpu = all(isinstance(each, OnnxBackend) and not each.on_gpu for each in backends)
        self.runs_in_workers = is_onnx_on_cpu and pixels <= _SMALL_GRID

    @property
    def seconds_per_frame(self) -> float:
        """The mean time that the networks have taken so far."""
        return self._seconds / max(self._frames, 1)

    def prepare(self, image: np.ndarray, geometries: Sequence[Geometry], is_video: bool) -> Inputs:
        """`geometries` has one for each model."""
        to_network = Geometry.to_network_quickly if is_video else Geometry.to_network
        scaled = ([_scaled(each, at) for at in scales] for each, scales in zip(geometries, self._scales, strict=True))
        return [[(each, to_network(each, image)) for each in of_model] for of_model in scaled]

    def __call__(self, frames: Sequence[Inputs]) -> list[Views]:
        """For each frame, the probabilities to average, each with its geometry."""
        by_view, start = [], time.perf_counter()
        for model, (backend, scales) in enumerate(zip(self._backends, self._scales, strict=True)):
            for at in range(len(scales)):
                geometries, images = zip(*(frame[model][at] for frame in frames), strict=True)
                view = list(zip(geometries, self._probabilities(backend, np.stack(images)), strict=True))
                # Every model counts the same, though an export has only one scale.
                by_view += [view] * (max(map(len, self._scales)) // len(scales))
        self._seconds += time.perf_counter() - start
        self._frames += len(frames)
        return list(zip(*by_view, strict=True))

    def _probabilities(self, backend: Backend, batch: np.ndarray) -> np.ndarray:
        scores = backend(batch)
        if self._tta:
            # Mirroring the grid, not the frame, is undone exactly even for a lopsided bird's-eye view.
            mirrored = backend(np.ascontiguousarray(batch[:, :, ::-1]))
            scores = (scores + mirrored[:, backend.metadata.classes.mirror_order, :, ::-1]) / 2
        return np.ascontiguousarray(scores)


def _scaled(geometry: Geometry, scale: float) -> Geometry:
    if scale == 1:
        return geometry
    width, height = (max(16, round(side * scale / 8) * 8) for side in geometry.size)
    return geometry.resized((width, height))
