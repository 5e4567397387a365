"""What rank 0 writes and says about a run: the start-up lines, the log, the checkpoints and the pictures."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from lanseg.checkpoint import Checkpoint, Metadata, write_checkpoint
from lanseg.classes import IGNORE
from lanseg.config.schema import LENGTH_KEYS
from lanseg.confusion import PixelScores, confusion_matrix
from lanseg.data.decisions import decision_lines
from lanseg.models import catalog
from lanseg.report.history import SCORE_TITLES
from lanseg.report.run_page import discard_previews_after, write_preview, write_report
from lanseg.system.errors import TrainingError, explain_os_error
from lanseg.system.progress import duration
from lanseg.training.engine.step import StepResult, TrainStep
from lanseg.training.engine.validation import Validation, Validator
from lanseg.training.monitor import Monitor
from lanseg.training.plan.run_plan import RunPlan
from lanseg.training.plan.schedule import HARMLESS_SKIPS, Progress, replaces_best
from lanseg.training.run_folder import MetricsLog, RunFolder

_SAFETY_SAVE_SECONDS = 600.0
# More unsaved training than this is saved before a validation, which reads other files and may fail.
_MOST_RISKED_IN_VALIDATION = 120.0
# Drawing the report more often would slow training.
_SECONDS_BETWEEN_REPORTS = 5.0


class Recorder:
    """Records a run as the trainer advances `progress`. Each `metadata` argument has the current stage's size."""

    def __init__(
        self, plan: RunPlan, step: TrainStep, validator: Validator, progress: Progress, monitor: Monitor
    ) -> None:
        self._plan, self._state, self._validator = plan, step.state, validator
        self._progress, self._monitor, self._run = progress, monitor, RunFolder(plan.run)
        self._summary, self._meter = describe(plan, step), Meter(plan.metadata.classes.names)
        self._validation: Validation | None = None
        self._saved_seconds = progress.seconds
        self._saved_step = progress.step if self._run.last.exists() else None
        # A job killed between its two saves has a best/ that is ahead of its last/.
        on_disk = self._run.best_score()
        self._top_score = None if on_disk is None else max(on_disk, progress.top_score or 0.0)
        self._is_report_stale, self._reported_at = False, monitor.now()
        with self._writing():
            self._log = MetricsLog(self._run.log_file, progress.step)
            self._tensorboard = TensorBoardLog(plan.run, progress.step + 1) if plan.config.train.tensorboard else None
            # Again, since the memory search may have chosen the batch.
            self._run.write_config(plan.config, decision_lines(plan.data.dataset))
            discard_previews_after(plan.run, progress.step)
        monitor.say("\n".join(f"{name + ':':<10}{fact}" for name, fact in self._summary.items()))

    def log_steps(self, rows: list[dict[str, Any]], latest: StepResult, batch: int, waited: float) -> None:
        """Log the steps since the last call. `waited` is the seconds that they waited for data."""
        progress, schedule, meter = self._progress, self._plan.schedule, self._meter
        meter.add(rows, progress.step_seconds * len(rows), batch * len(rows), waited)
        meter.add_image(latest.target[0], latest.logits[0])
        rows[-1] |= {"train_iou": round(meter.iou, 4), "data_wait": round(meter.data_wait, 3)}
        line = f"step {progress.step}  {meter}  {duration(schedule.seconds_left(progress, batch))} left"
        if self._validation:
            title = SCORE_TITLES[self._plan.best_by].removeprefix("foreground ")
            line += f"  val {title} {self._validation.score:.3f}"
        self._monitor.progress(schedule.fraction_done(progress), line)
        with self._writing():
            self._log.append(rows)
            if self._tensorboard:
                self._tensorboard.write(*rows)

    def after_steps(self, metadata: Metadata, *, is_stopping: bool) -> None:
        """Save and draw, if that is due."""
        progress = self._progress
        limit = _MOST_RISKED_IN_VALIDATION if progress.validation_due else _SAFETY_SAVE_SECONDS
        # Write the first last/ before any best/, so that a best/ with no last/ means that last/ was deleted.
        is_first = progress.validation_due and self._saved_step is None
        if is_stopping or is_first or progress.seconds - self._saved_seconds > limit:
            self._save(metadata, None)
        if not (is_stopping or progress.validation_due):
            if self._plan.is_preview_due(progress.step):
                self._draw_preview(metadata)
            self.draw_report(metadata, _SECONDS_BETWEEN_REPORTS)

    def after_validation(self, metadata: Metadata, validation: Validation, *, is_last: bool) -> None:
        """Log, save and draw, in that order: the log never lags a checkpoint, and the report has the preview."""
        self._validation, self._is_report_stale = validation, True
        with self._writing():
            self._log.add_to_last_row(val=validation.scores)
            if self._tensorboard:
                self._tensorboard.write({"step": self._progress.step, "val": validation.scores})
        self._say_scores(validation.scores)
        self._save(metadata, validation)
        if is_last or not self._plan.config.train.preview_every or self._plan.is_preview_due(self._progress.step):
            self._draw_preview(metadata)
        self.draw_report(metadata, 0 if is_last else _SECONDS_BETWEEN_REPORTS)

    def draw_report(self, metadata: Metadata, least_seconds: float = 0) -> None:
        """Draw the report if there is anything new, and `least_seconds` have passed since it was last drawn."""
        if not self._is_report_stale or self._monitor.now() - self._reported_at < least_seconds:
            return
        with self._writing("drawing pictures"):
            write_report(
                self._run.path,
                metadata=metadata,
                confusion=self._validation.confusion if self._validation else None,
                worst=self._validation.worst if self._validation else [],
                facts=self._summary,
                best_by=self._plan.best_by,
                best_step=self._progress.best_step,
            )
        self._is_report_stale, self._reported_at = False, self._monitor.now()

    def close(self) -> None:
        self._log.close()
        if self._tensorboard:
            self._tensorboard.close()

    def _say_scores(self, scores: Mapping[str, Any]) -> None:
        progress, monitor, chosen = self._progress, self._monitor, self._plan.best_by
        pixels = ", ".join(f"{name} {count:,}" for name, count in list(scores["predicted_pixels"].items())[1:] if count)
        best = {chosen: " (best)"} if progress.best_step == progress.step else {}
        shown = {key: title for key, title in SCORE_TITLES.items() if key in scores}
        cells = (f"{title} {scores[key] or 0:.3f}{best.get(key, '')}" for key, title in shown.items())
        monitor.say(
            f"step {progress.step}: {', '.join(cells)}, mIoU {scores['miou']:.3f}; "
            f"predicted pixels: {pixels or 'background only'}"
        )
        if by_data := scores.get("by_data"):
            cells = (f"{name} {each[chosen] or 0:.3f}" for name, each in by_data.items())
            monitor.say(f"  {shown[chosen]} by data set: {', '.join(cells)}")
        if progress.validated_fraction > 0.3 and not pixels:
            monitor.warn(
                "The model predicts only background. Train for longer, raise --size so that markings cover more "
                "pixels, or --set loss.0.class_weights=auto. `--overfit 4` tests whether it can learn at all."
            )

    def _save(self, metadata: Metadata, validation: Validation | None) -> None:
        progress = self._progress
        self._saved_seconds = progress.seconds
        if progress.skipped_in_a_row > HARMLESS_SKIPS:
            return
        weights, state = self._state.averaged_weights(), self._state.state_dict()
        if not all(np.isfinite(tensor).all() for tensor in (*weights.values(), *state.values())):
            raise TrainingError(
                f"The weights are not finite at step {progress.step}, so they were not saved over the "
                "earlier checkpoint. Start a new run with a lower --lr."
            )
        metadata = metadata.model_copy(update={"step": progress.step, "score": validation and validation.score})
        with self._writing("saving a checkpoint"):
            self._log.sync()
            if validation and replaces_best(validation.score, self._top_score, validation.margin):
                write_checkpoint(self._run.best, Checkpoint(metadata, weights))
                self._top_score = max(validation.score, self._top_score or 0.0)
            self._monitor.beat()
            last = Checkpoint(metadata, weights, state, progress.model_dump())
            self._run.save_last(last, self._saved_step, self._plan.config.train.keep_checkpoints)
        self._saved_step = progress.step

    def _draw_preview(self, metadata: Metadata) -> None:
        self._is_report_stale = True
        with self._writing("drawing pictures"):
            frames = self._validator.preview_frames(metadata)
            write_preview(self._run.path, self._progress.step, frames, metadata.classes)

    @contextlib.contextmanager
    def _writing(self, phase: str | None = None) -> Iterator[None]:
        # Saving and drawing cannot report progress, and the first drawing imports libraries and scans fonts.
        self._monitor.beat(phase)
        try:
            yield
        except OSError as error:
            intact = "No checkpoint" if (step := self._run.last_step()) is None else f"The checkpoint of step {step}"
            raise TrainingError(
                f"Cannot write {explain_os_error(error, self._run.path)}\n{intact} is on disk. "
                f"Continue with: {self._plan.resume_command}"
            ) from None


def describe(plan: RunPlan, step: TrainStep) -> dict[str, str]:
    """The run's settings as text, for the start-up lines and the report. The report gets shared, so it has no path."""
    geometry, stages, config = plan.metadata.geometry, plan.stages, plan.config
    model, train, optimizer = config.model, config.train, config.optimizer
    count = sum(map(math.prod, step.state.flat.weights.shapes.values()))
    starter = "from the starter" if model.encoder == "deep" else "from starter-paint"
    pretrained = starter if catalog.fits_starter(model) else "from ImageNet weights"
    start = "from --weights" if train.weights else pretrained if model.pretrained else "from random weights"
    sets, total = list(plan.data.dataset.sets), sum(plan.data.weights)
    view = "; ".join(f"{name}{geometry.of_set(at)}" for at, name in enumerate(plan.data.dataset.prefixes(" ")))
    mix = ", ".join(f"{name} {weight / total:.0%}" for name, weight in zip(sets, plan.data.weights, strict=False))
    unit = next(key for key in LENGTH_KEYS if getattr(train, key))
    length = f"{getattr(train, unit):,.10g} {unit[:-1] if getattr(train, unit) == 1 else unit}"
    if len(stages) == 1 and not train.steps and (steps := plan.schedule.total_steps(stages[0].batch.global_batch)):
        length += f" = {steps:,} steps"
    sizes = ", then ".join(f"{stage.size[0]}×{stage.size[1]}" for stage in stages)
    lrs = ", then ".join(dict.fromkeys(stage.lr_formula for stage in stages))
    loss = " + ".join(term.name for term in config.loss)
    network = f"{model.name} ({model.encoder})" if model.encoder else model.name
    facts = {
        "Model": f"{network}, {count / 1e6:.2f} M parameters, {start}",
        "Input": f"{view}{'; all' if sets else ','} resized to {sizes}",
        **({"Samples": mix} if sets else {}),
        "Devices": f"{plan.devices}, {step}{', augmentation on the device' if plan.pipeline == 'device' else ''}",
        "Batch": ", then ".join(dict.fromkeys(str(stage.batch) for stage in stages)),
        "Length": length,
        "Training": f"{loss} loss, {optimizer.name} at learning rate {lrs}, {optimizer.schedule} schedule",
    }
    return {name: f"{fact} ({plan.reasons[name]})" if name in plan.reasons else fact for name, fact in facts.items()}


_PIXELS_COUNTED = 16384
_MEMORY = 0.8
_LOSS_MEMORY = 0.95


class Meter:
    """The smoothed figures on the progress bar. Each is a ratio of exponential sums, so it has no start-up bias."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self._names = class_names
        self._loss = np.zeros(2)
        self._pace = np.zeros(3)
        self._confusion = np.zeros((len(class_names), len(class_names)))

    def add(self, rows: Sequence[Mapping[str, Any]], seconds: float, images: int, waited: float) -> None:
        self._pace = self._pace * _MEMORY + (seconds, images, waited)
        for row in rows:
            if row["loss"] is not None:
                self._loss = self._loss * _LOSS_MEMORY + (row["loss"], 1)

    def add_image(self, target: paddle.Tensor, logits: paddle.Tensor) -> None:
        """Add one C×H×W target and its logits to the IoU. The device idles meanwhile, so pixels are subsampled."""
        stride = math.ceil(math.sqrt(math.prod(target.shape[1:]) / _PIXELS_COUNTED))
        coverage, scores = target[:, ::stride, ::stride], logits[:, ::stride, ::stride]
        # Reduced on the device first: numpy() on a view would copy the whole batch behind it.
        is_labelled = (coverage.sum(axis=0) > 0).astype("int64")
        truth, predicted, labelled = paddle.stack([coverage.argmax(axis=0), scores.argmax(axis=0), is_labelled]).numpy()
        truth = np.where(labelled, truth, IGNORE)
        counts = confusion_matrix(truth.astype(np.uint8), predicted.astype(np.uint8), len(self._names))
        self._confusion = self._confusion * _LOSS_MEMORY + counts

    @property
    def iou(self) -> float:
        return PixelScores(np.rint(self._confusion).astype(np.int64), self._names).foreground_miou

    @property
    def data_wait(self) -> float:
        return float(self._pace[2] / self._pace[0])

    def __str__(self) -> str:
        loss, speed = self._loss[0] / self._loss[1] if self._loss[1] else math.nan, self._pace[1] / self._pace[0]
        return f"loss {loss:.3f}  IoU {self.iou:.2f}  {speed:.1f} img/s  data wait {self.data_wait:.0%}"


_TRAINING_TAGS = {"loss": "train/loss", "lr": "train/lr", "train_iou": "train/iou"}


class TensorBoardLog:
    """Writes to RUN/tensorboard. What an interrupted run logged from `first_step` on is hidden, not shown twice."""

    def __init__(self, run: Path, first_step: int) -> None:
        from tensorboardX import SummaryWriter

        # tensorboardX takes a relative name with a colon in it for a bucket.
        self._writer = SummaryWriter(str(run.absolute() / "tensorboard"), purge_step=first_step, flush_secs=30)

    def write(self, *rows: Mapping[str, Any]) -> None:
        for row in rows:
            scalars = {tag: row.get(key) for key, tag in _TRAINING_TAGS.items()}
            if scores := row.get("val"):
                scalars |= {f"val/{key}": scores.get(key) for key in ("miou", *SCORE_TITLES)}
                scalars |= {f"val_iou/{name}": value for name, value in scores["iou"].items()}
            for tag, value in scalars.items():
                if value is not None:
                    self._writer.add_scalar(tag, value, row["step"])

    def close(self) -> None:
        self._writer.close()
