"""Everything that rank 0 writes and says about a run: the log, checkpoints, pictures and the report."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lanseg.checkpoint import Checkpoint, ModelCard
from lanseg.confusion import PixelScores
from lanseg.model.weights import weights_of
from lanseg.system.errors import TrainingError
from lanseg.trainer.engine.step import Learner
from lanseg.trainer.engine.validation import Validation
from lanseg.trainer.launch.channel import Channel
from lanseg.trainer.outputs.previews import Frame, discard_previews_after, write_preview
from lanseg.trainer.outputs.report import write_report
from lanseg.trainer.outputs.run_folder import MetricsLog, RunFolder
from lanseg.trainer.outputs.tensorboard import TensorBoardLog
from lanseg.trainer.plan.job import changed
from lanseg.trainer.plan.schedule import Progress


class Recorder:
    def __init__(self, run: RunFolder, card: ModelCard, step: int, facts: Mapping[str, str], channel: Channel) -> None:
        self.run, self._facts, self._channel = run, facts, channel
        self._keep = card.config.train.keep_checkpoints
        self.saved_step = step if run.last.exists() else None
        self._log = MetricsLog(run.log_file, step)
        self._tensorboard = TensorBoardLog(run.path, step + 1) if card.config.train.tensorboard else None
        # A job killed between its two saves has a best/ that is ahead of its last/.
        self._score_on_disk = run.best_score()
        self._latest: Validation | None = None
        discard_previews_after(run.path, step)

    @contextlib.contextmanager
    def _writing(self, phase: str | None = None) -> Iterator[None]:
        self._channel.beat(phase)
        try:
            yield
        except OSError as error:
            intact = "No checkpoint" if self.saved_step is None else f"The checkpoint of step {self.saved_step}"
            raise TrainingError(
                f"Cannot write in {self.run.path}: {error.strerror or error}. {intact} is on disk. "
                f"Make room, then go on with --resume --out {self.run.path}"
            ) from None

    def log(self, rows: Sequence[Mapping[str, Any]]) -> None:
        with self._writing():
            self._log.append(rows)
            if self._tensorboard:
                for row in rows:
                    self._tensorboard.write(row)

    def log_validation(self, validation: Validation, scores: PixelScores, step: int, is_best: bool) -> None:
        self._latest = validation
        record = {**scores.as_json(), "predicted_pixels": scores.predicted_pixels}
        with self._writing():
            self._log.add_to_last_row(val=record)
            if self._tensorboard:
                self._tensorboard.write({"step": step, "val": record})
        pixels = ", ".join(f"{name} {count:,}" for name, count in list(scores.predicted_pixels.items())[1:] if count)
        self._channel.say(
            f"step {step}: foreground mIoU {scores.foreground_miou:.3f}{' (best)' * is_best}, mIoU {scores.miou:.3f}; "
            f"predicted pixels: {pixels or 'background only'}"
        )

    def save(self, card: ModelCard, learner: Learner, progress: Progress) -> None:
        """`card.score` is set if these weights have just been validated."""
        weights, state = weights_of(learner.averaged), learner.optimizer.state()
        if not all(np.isfinite(tensor).all() for tensor in (*weights.values(), *state.values())):
            raise TrainingError(
                f"The weights are not finite at step {progress.step}, so they were not saved over the earlier "
                "checkpoint. Start a new run with a lower --lr."
            )
        card = changed(card, step=progress.step)
        with self._writing("saving a checkpoint"):
            self._log.sync()
            if card.score is not None and (self._score_on_disk is None or card.score > self._score_on_disk):
                self.run.save_best(Checkpoint(card, weights))
                self._score_on_disk = card.score
            self._channel.beat()
            self.run.save_last(Checkpoint(card, weights, state, progress.model_dump()), self.saved_step, self._keep)
        self.saved_step = progress.step

    def draw(self, card: ModelCard, step: int, frames: Sequence[Frame]) -> None:
        with self._writing("drawing pictures"):
            write_preview(self.run.path, step, frames, card.classes)
            self._channel.beat()
            confusion, worst = (self._latest.confusion, self._latest.worst) if self._latest else (None, [])
            write_report(
                self.run.path, card=changed(card, step=step), confusion=confusion, worst=worst, facts=self._facts
            )

    def close(self) -> None:
        if self._tensorboard:
            self._tensorboard.close()
