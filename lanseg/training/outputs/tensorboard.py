"""The rows of metrics.jsonl as TensorBoard scalars."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lanseg.system.errors import LansegError

_TRAINING_TAGS = {"loss": "train/loss", "lr": "train/lr", "train_iou": "train/iou"}


class TensorBoardLog:
    """Writes to RUN/tensorboard. What an interrupted run logged from `first_step` on is hidden, not shown twice."""

    def __init__(self, run: Path, first_step: int) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError:
            raise LansegError(
                "train.tensorboard needs tensorboardX. Run `pip install tensorboardX`, or leave the key out."
            ) from None
        # tensorboardX takes a relative name with a colon in it for a bucket.
        self._writer = SummaryWriter(str(run.absolute() / "tensorboard"), purge_step=first_step, flush_secs=30)

    def write(self, row: Mapping[str, Any]) -> None:
        scalars = {tag: row.get(key) for key, tag in _TRAINING_TAGS.items()}
        if scores := row.get("val"):
            scalars |= {f"val/{key}": scores[key] for key in ("miou", "foreground_miou")}
            scalars |= {f"val_iou/{name}": value for name, value in scores["iou"].items()}
        for tag, value in scalars.items():
            if value is not None:
                self._writer.add_scalar(tag, value, row["step"])

    def close(self) -> None:
        self._writer.close()
