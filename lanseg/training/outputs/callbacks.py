"""What rank 0 writes and says about a run, as callbacks of the loop. A callback has any of these methods:

on_start(trainer)               before the first step
on_step(trainer, row)           for each step, with its row of the log, when the losses are next read from the device
on_sync(trainer)                after those rows, when the state may be saved
on_validation(trainer, scores)  after each validation
on_end(trainer)                 after the last step, or a request to stop
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.checkpoint import Checkpoint
from lanseg.data.check.decisions import decision_lines
from lanseg.models.custom import import_callable
from lanseg.report.history import SCORE_TITLES
from lanseg.system.errors import LansegError, TrainingError, explain_os_error
from lanseg.training.outputs.previews import discard_previews_after, write_preview
from lanseg.training.outputs.report import write_report
from lanseg.training.plan.schedule import HARMLESS_SKIPS, replaces_best
from lanseg.training.run_folder import MetricsLog, RunFolder

Trainer = Any
"""The engine's, which is a layer above this one."""

_PUBLIC_HOOKS = ("on_start", "on_step", "on_validation", "on_end")
_SAFETY_SAVE_SECONDS = 600.0
# More unsaved training than this is saved before a validation, which reads other files and may fail.
_MOST_RISKED_IN_VALIDATION = 120.0
_SECONDS_BETWEEN_REPORTS = 5.0


def standard_callbacks(trainer: Trainer) -> list[object]:
    """In this order, the log is never behind a checkpoint, and the report shows the newest preview."""
    run = RunFolder(trainer.plan.run)
    with _writing(trainer, run):
        log = Log(run, trainer)
    return [log, Console(), Checkpoints(run, trainer, log), Previews(run), Report(run, trainer)]


def user_callbacks(names: Iterable[str], objects: Iterable[object]) -> list[object]:
    """A name is of a class or function that makes the callback, from no arguments."""
    callbacks = [*(import_callable(name, "callback")() for name in names), *objects]
    for callback in callbacks:
        if isinstance(callback, type) or not any(hasattr(callback, hook) for hook in _PUBLIC_HOOKS):
            raise LansegError(f"The callback {callback!r} must be an object with any of {', '.join(_PUBLIC_HOOKS)}.")
    return callbacks


@contextlib.contextmanager
def _writing(trainer: Trainer, run: RunFolder, phase: str | None = None) -> Iterator[None]:
    # Saving and drawing cannot report progress, and the first drawing imports libraries and scans fonts.
    trainer.monitor.beat(phase, slow=phase is not None)
    try:
        yield
    except OSError as error:
        intact = "No checkpoint" if (step := run.last_step()) is None else f"The checkpoint of step {step}"
        raise TrainingError(
            f"Cannot write {explain_os_error(error, run.path)}\n{intact} is on disk. "
            f"Continue with: {trainer.plan.resume_command}"
        ) from None


class Log:
    def __init__(self, run: RunFolder, trainer: Trainer) -> None:
        step = trainer.progress.step
        self._run, self.file = run, MetricsLog(run.log_file, step)
        self._tensorboard = TensorBoardLog(run.path, step + 1) if trainer.plan.tensorboard else None

    def on_start(self, trainer: Trainer) -> None:
        with _writing(trainer, self._run):
            # Again, since the memory search may have chosen the batch.
            self._run.write_config(trainer.metadata.config, decision_lines(trainer.plan.data.dataset))

    def on_step(self, trainer: Trainer, row: Mapping[str, Any]) -> None:
        with _writing(trainer, self._run):
            self.file.append([row])
            if self._tensorboard:
                self._tensorboard.write(row)

    def on_validation(self, trainer: Trainer, scores: Mapping[str, Any]) -> None:
        with _writing(trainer, self._run):
            self.file.add_to_last_row(val=scores)
            if self._tensorboard:
                self._tensorboard.write({"step": trainer.progress.step, "val": scores})

    def on_end(self, trainer: Trainer) -> None:
        self.file.close()
        if self._tensorboard:
            self._tensorboard.close()


class Console:
    def on_start(self, trainer: Trainer) -> None:
        trainer.monitor.say("\n".join(f"{name + ':':<10}{fact}" for name, fact in trainer.facts.items()))

    def on_validation(self, trainer: Trainer, scores: Mapping[str, Any]) -> None:
        progress = trainer.progress
        pixels = ", ".join(f"{name} {count:,}" for name, count in list(scores["predicted_pixels"].items())[1:] if count)
        chosen = trainer.plan.best_by
        best = {chosen: " (best)"} if progress.best_step == progress.step else {}
        shown = {key: title for key, title in SCORE_TITLES.items() if key in scores}
        cells = (f"{title} {scores[key] or 0:.3f}{best.get(key, '')}" for key, title in shown.items())
        trainer.monitor.say(
            f"step {progress.step}: {', '.join(cells)}, mIoU {scores['miou']:.3f}; "
            f"predicted pixels: {pixels or 'background only'}"
        )
        if by_data := scores.get("by_data"):
            cells = (f"{name} {each[chosen] or 0:.3f}" for name, each in by_data.items())
            trainer.monitor.say(f"  {shown[chosen]} by data set: {', '.join(cells)}")
        trainer.meter.validation = f"  val {shown[chosen].removeprefix('foreground ')} {trainer.validation.score:.3f}"
        if progress.validated_fraction > 0.3 and not pixels:
            trainer.monitor.warn(
                "The model predicts only background. Train for longer, raise --size so that markings cover more "
                "pixels, or --set loss.0.class_weights=auto. `--overfit 4` tests whether it can learn at all."
            )


class Checkpoints:
    def __init__(self, run: RunFolder, trainer: Trainer, log: Log) -> None:
        self._run, self._log, self._saved_seconds = run, log, trainer.progress.seconds
        self._saved_step = trainer.progress.step if run.last.exists() else None
        # A job killed between its two saves has a best/ that is ahead of its last/.
        on_disk = run.best_score()
        self._top_score = None if on_disk is None else max(on_disk, trainer.progress.top_score or 0.0)

    def on_sync(self, trainer: Trainer) -> None:
        limit = _MOST_RISKED_IN_VALIDATION if trainer.progress.validation_due else _SAFETY_SAVE_SECONDS
        # With last/ always older than best/, a best/ that stands alone shows that last/ was removed.
        is_first = trainer.progress.validation_due and self._saved_step is None
        if trainer.stopping or is_first or trainer.progress.seconds - self._saved_seconds > limit:
            self._save(trainer, None)

    def on_validation(self, trainer: Trainer, scores: Mapping[str, Any]) -> None:
        self._save(trainer, trainer.validation.score)

    def _save(self, trainer: Trainer, score: float | None) -> None:
        self._saved_seconds = trainer.progress.seconds
        if trainer.progress.skipped_in_a_row > HARMLESS_SKIPS:
            return
        checkpoint = trainer.checkpoint(score)
        if not all(np.isfinite(tensor).all() for tensor in (*checkpoint.weights.values(), *checkpoint.state.values())):
            raise TrainingError(
                f"The weights are not finite at step {checkpoint.metadata.step}, so they were not saved over the "
                "earlier checkpoint. Start a new run with a lower --lr."
            )
        with _writing(trainer, self._run, "saving a checkpoint"):
            self._log.file.sync()
            if score is not None and replaces_best(score, self._top_score, trainer.validation.margin):
                self._run.save_best(Checkpoint(checkpoint.metadata, checkpoint.weights))
                self._top_score = max(score, self._top_score or 0.0)
            trainer.monitor.beat()
            self._run.save_last(checkpoint, self._saved_step, trainer.plan.keep_checkpoints)
        self._saved_step = checkpoint.metadata.step


class Previews:
    """Drawn after each validation, or at each `preview_every`."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run

    def on_start(self, trainer: Trainer) -> None:
        discard_previews_after(self._run.path, trainer.progress.step)

    def on_sync(self, trainer: Trainer) -> None:
        if trainer.is_preview_due and not (trainer.stopping or trainer.progress.validation_due):
            self._draw(trainer)

    def on_validation(self, trainer: Trainer, scores: Mapping[str, Any]) -> None:
        if trainer.is_preview_due or trainer.is_over or not trainer.plan.preview_every:
            self._draw(trainer)

    def _draw(self, trainer: Trainer) -> None:
        with _writing(trainer, self._run, "drawing pictures"):
            write_preview(self._run.path, trainer.progress.step, trainer.preview_frames(), trainer.metadata.classes)


class Report:
    """Drawn again after each validation or preview, but not so often that drawing slows training."""

    def __init__(self, run: RunFolder, trainer: Trainer) -> None:
        self._run, self._is_stale, self._drawn_at = run, False, trainer.monitor.now()

    def on_sync(self, trainer: Trainer) -> None:
        self._is_stale |= trainer.is_preview_due
        if not (trainer.stopping or trainer.progress.validation_due):
            self._draw(trainer, _SECONDS_BETWEEN_REPORTS)

    def on_validation(self, trainer: Trainer, scores: Mapping[str, Any]) -> None:
        self._is_stale = True
        self._draw(trainer, 0 if trainer.is_over else _SECONDS_BETWEEN_REPORTS)

    def on_end(self, trainer: Trainer) -> None:
        if trainer.ending != "interrupted":
            self._draw(trainer, 0)

    def _draw(self, trainer: Trainer, least_seconds: float) -> None:
        if not self._is_stale or trainer.monitor.now() - self._drawn_at < least_seconds:
            return
        latest, metadata = trainer.validation, trainer.metadata.model_copy(update={"step": trainer.progress.step})
        confusion, worst = (latest.confusion, latest.worst) if latest else (None, [])
        with _writing(trainer, self._run, "drawing pictures"):
            write_report(
                self._run.path,
                metadata=metadata,
                confusion=confusion,
                worst=worst,
                facts=trainer.facts,
                best_by=trainer.plan.best_by,
                best_step=trainer.progress.best_step,
            )
        self._is_stale, self._drawn_at = False, trainer.monitor.now()


_TRAINING_TAGS = {"loss": "train/loss", "lr": "train/lr", "train_iou": "train/iou"}


class TensorBoardLog:
    """Writes to RUN/tensorboard. What an interrupted run logged from `first_step` on is hidden, not shown twice."""

    def __init__(self, run: Path, first_step: int) -> None:
        from tensorboardX import SummaryWriter

        # tensorboardX takes a relative name with a colon in it for a bucket.
        self._writer = SummaryWriter(str(run.absolute() / "tensorboard"), purge_step=first_step, flush_secs=30)

    def write(self, row: Mapping[str, Any]) -> None:
        scalars = {tag: row.get(key) for key, tag in _TRAINING_TAGS.items()}
        if scores := row.get("val"):
            scalars |= {f"val/{key}": scores.get(key) for key in ("miou", *SCORE_TITLES)}
            scalars |= {f"val_iou/{name}": value for name, value in scores["iou"].items()}
        for tag, value in scalars.items():
            if value is not None:
                self._writer.add_scalar(tag, value, row["step"])

    def close(self) -> None:
        self._writer.close()
