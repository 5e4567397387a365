"""What can be said of models apart from their scores: settings, size, speed and curves."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.checkpoint import CHECKPOINT_FILE, find_checkpoint, read_checkpoint
from lanseg.config.load import leaves
from lanseg.evaluation.scored_split import validation_list
from lanseg.predict.backends import Backend, is_paddle_export
from lanseg.predict.predictor import Predictor
from lanseg.report.history import read_history

_TIMED_ROUNDS, _TIMED_SECONDS = 25, 2.0


class Model:
    def __init__(self, path: Path, **options: Any) -> None:
        self.name = str(path)
        self.predictor = Predictor(None if _means_the_starter(path) else path, **options)
        self.path = path = self.predictor.paths[0]
        self.backend: Backend = self.predictor.ensemble.backends[0]
        self.metadata = self.backend.metadata
        self.kind = "checkpoint" if self.backend.any_size else "paddle" if is_paddle_export(path) else "onnx"
        self.val_list = validation_list(path) if self.kind == "checkpoint" else None

    def weight_bytes(self) -> int:
        """A checkpoint may also hold the optimizer's state, which is no part of the model."""
        if self.kind == "checkpoint":
            return sum(tensor.nbytes for tensor in read_checkpoint(find_checkpoint(self.path)).weights.values())
        return sum(file.stat().st_size for file in (self.path, *self.path.glob("*")) if file.is_file())

    def settings(self) -> dict[str, Any]:
        """The geometry is the one in use, where the config may say `auto`."""
        tree = self.metadata.config.model_dump(mode="json") | {
            "geometry": self.metadata.geometry.model_dump(mode="json")
        }
        stated = {key: value for section in tree.items() for key, value in leaves(*section)}
        return {"file": self.kind, "step": self.metadata.step, "classes": list(self.metadata.classes.names), **stated}

    def curves(self) -> dict[str, list[list[float]]] | None:
        """Of the run that the model is in, as [x, y] points. An export has none."""
        if not self.val_list:
            return None
        log = self.val_list.with_name("metrics.jsonl")
        by_samples, by_time = read_history(log, "samples"), read_history(log, "seconds")
        series = {
            "foreground_miou_by_samples": by_samples.foreground_miou,
            "foreground_miou_by_seconds": by_time.foreground_miou,
            "train_iou_by_samples": by_samples.train_iou,
            "loss_by_samples": by_samples.loss,
        }
        return {name: np.column_stack(each.points()).tolist() for name, each in series.items()}


def _means_the_starter(path: Path) -> bool:
    """A model of the user's that has this name comes first."""
    return str(path) == "starter" and not (is_paddle_export(path) or any(path.rglob(CHECKPOINT_FILE)))


def differing_settings(models: Sequence[Model]) -> dict[str, list[Any]]:
    """Each key with each model's value."""
    stated = [model.settings() for model in models]
    values = {key: [each.get(key) for each in stated] for keys in stated for key in keys}
    return {key: row for key, row in values.items() if any(value != row[0] for value in row)}


def milliseconds(models: Sequence[Model], image: np.ndarray) -> list[float]:
    """Each network's median time for one frame. They take turns, so that a busy machine slows all alike."""
    inputs = [model.metadata.geometry.to_network(image)[None] for model in models]
    times: list[list[float]] = [[] for _ in models]
    while len(times[0]) < 3 or (len(times[0]) < _TIMED_ROUNDS and sum(map(sum, times)) < _TIMED_SECONDS):
        for model, batch, taken in zip(models, inputs, times, strict=True):
            started = time.perf_counter()
            model.backend(batch)
            taken.append(time.perf_counter() - started)
    return [1000 * statistics.median(taken) for taken in times]
