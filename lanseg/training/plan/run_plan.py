"""Resolves a config into a `RunPlan`. `make_plan` makes every automatic choice, and the engine sees only the plan."""

from __future__ import annotations

import dataclasses
import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from lanseg.checkpoint import Metadata, SeenFrames, with_set_paths
from lanseg.config.fields import Size
from lanseg.config.schema import Config
from lanseg.data.decisions import other_notes, self_contained
from lanseg.data.fingerprint import FINGERPRINT_BYTES
from lanseg.data.labels.class_names import are_generated
from lanseg.data.loader.batches import Sampler
from lanseg.data.view import choose_geometry, crop_notes, inherit_view, with_view
from lanseg.evaluation.evaluator import choose_score
from lanseg.system.errors import LansegError, command
from lanseg.training.monitor import Monitor
from lanseg.training.plan.batch import (
    StagePlan,
    fixed_batches,
    plan_stages,
    refuse_uneven,
    resolve_optimizer,
    stages_of,
    with_batch_and_length,
)
from lanseg.training.plan.data import Data, data_for_model, load_data, locate_data
from lanseg.training.plan.devices import Devices, default_workers
from lanseg.training.plan.program import ProgramPlan, choose_program, default_per_device, device_capacity
from lanseg.training.plan.resume import ResumePoint
from lanseg.training.plan.schedule import Schedule
from lanseg.training.plan.start import Start, choose_start, with_starter


@dataclass(frozen=True)
class RunPlan:
    """Everything that a run will do. Only rank 0 opens `run` and `start_file`, so machines need no shared disk."""

    metadata: Metadata
    run: Path
    data: Data
    devices: Devices
    start: Literal["random", "encoder", "weights", "resume"]
    start_file: Path
    pipeline: Literal["host", "device"]
    best_by: str
    """The key of the validation score that chooses best/."""
    capacity: Mapping[Size, int] = field(default_factory=dict)
    """The most images of each size on a device at once. For `auto`, it is empty until the devices have measured it."""
    reasons: Mapping[str, str] = field(default_factory=dict)
    """Why the "Batch" or the "Length" is not the usual one."""

    @property
    def config(self) -> Config:
        return self.metadata.config

    @property
    def resume_command(self) -> str:
        return command("train", "--resume", "--out", self.run, *["--trust-code"] * bool(self.config.code))

    @property
    def workers(self) -> int:
        return default_workers(self.devices) if self.config.data.workers is None else self.config.data.workers

    @cached_property
    def sampler(self) -> Sampler:
        return self.data.sampler(self.config.data.repeat_threshold, self.config.train.seed)

    @cached_property
    def stages(self) -> tuple[StagePlan, ...]:
        return plan_stages(self.config, self.devices.ranks, self.capacity)

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule.of(self.config, self.sampler.pass_length)

    @cached_property
    def program(self) -> ProgramPlan:
        return choose_program(self.config, self.devices, min(stage.batch.per_device for stage in self.stages))

    def is_preview_due(self, step: int) -> bool:
        every = self.config.train.preview_every
        return every is not None and step % every == 0

    def with_capacity(self, capacity: Mapping[Size, int], per_device: int) -> RunPlan:
        """The plan with this capacity, and with a global batch and a length unless the user gave them."""
        config, reasons = with_batch_and_length(self.config, self.devices, per_device, self.sampler.pass_length)
        metadata = self.metadata.model_copy(update={"config": config})
        return dataclasses.replace(self, metadata=metadata, capacity=capacity, reasons=reasons)


def make_plan(point: ResumePoint, run: Path, devices: Devices, monitor: Monitor, trust_code: bool = False) -> RunPlan:
    config = point.config
    if config.train.tensorboard and not importlib.util.find_spec("tensorboardX"):
        raise LansegError("train.tensorboard needs tensorboardX: pip install tensorboardX")
    if config.data.path is not None or point.metadata is None:
        config = config.replace(data=locate_data(config.data))
    unlabelled = [str(Path(each).expanduser().resolve()) for each in config.train.unlabelled]
    config = config.replace(train=config.train.replace(unlabelled=unlabelled))
    for batch in fixed_batches(config):
        refuse_uneven(batch, devices.ranks, resumed=bool(point.metadata))
    if config.data.path is None and not config.train.unlabelled:
        monitor.warn(
            "No --data was given and data/ is empty, so this trains on GENERATED road scenes. "
            "data/README.md says how to bring real ones."
        )
    start = Start(config.model, point.file) if point.metadata else choose_start(config, trust_code)
    data = load_data(config.data, config.train, monitor.checking)
    if point.metadata and are_generated(names := point.metadata.classes.names) and names != data.dataset.classes.names:
        # The run used generated class names, and a class table has been added since. Keep the run's names.
        config = config.replace(data=config.data.replace(classes=list(names)))
        data = load_data(config.data, config.train, monitor.checking)
    _print_data_summary(data, config, monitor)
    start = with_starter(start, config.model, data.whole_lanes)
    if point.metadata:
        metadata = _resumed_metadata(point.metadata, config, data)
    else:
        metadata = _new_metadata(config, data, devices, start)
    data, all_val = data_for_model(data, metadata), data.dataset.val
    if list(data.dataset.val) != list(all_val):
        _note(
            monitor,
            "The starting weights were trained on some of the validation images. "
            f"Validation uses {len(data.dataset.val):,} images that they were not trained on.",
        )
    point.refuse_other_data(data, run)
    config, pipeline = metadata.config, config.data.pipeline
    plan = RunPlan(
        metadata=_with_seen_frames(metadata, data),
        run=run,
        data=data,
        devices=devices,
        start="resume" if point.metadata else "weights" if start.metadata else "encoder" if start.file else "random",
        start_file=start.file or Path(),
        pipeline=("device" if devices.on_gpu else "host") if pipeline == "auto" else pipeline,
        best_by=choose_score(config.train, data.dataset),
    )
    if (given := config.train.batch_per_device) == "auto":
        return plan
    capacity = {stage.size: given or device_capacity(stage.size, config, devices) for stage in stages_of(config)}
    return plan.with_capacity(capacity, given or default_per_device(metadata.geometry.size, config, devices))


def _print_data_summary(data: Data, config: Config, monitor: Monitor) -> None:
    """Print only what a user might disagree with. config.yaml and `lanseg check` have the rest."""
    monitor.say(str(data))
    notes = other_notes(str(data).splitlines(), data.dataset.notes, data.dataset.prefixes(": "))
    if not config.train.overfit:
        notes += crop_notes(config, data.dataset, data.set_stats)
    for note in notes:
        _note(monitor, note)


def _note(monitor: Monitor, text: str) -> None:
    monitor.say(f"{'Note:':<10}{text}", "yellow")


def _new_metadata(asked: Config, data: Data, devices: Devices, start: Start) -> Metadata:
    """Make the choices that a resume must keep, and record them in the metadata."""
    classes = data.dataset.classes
    for term in asked.loss:
        if isinstance(weights := term.class_weights, list) and (len(weights) != len(classes) or not any(weights)):
            raise LansegError(
                f"The {term.name} loss has the class_weights {weights}, and the data has {len(classes)} classes: "
                f"{', '.join(classes.names)}. Give a weight for each, not all 0, or write class_weights: auto."
            )
    config, starter_size = asked, None
    if learnt := start.metadata:
        config = inherit_view(asked, learnt, data.set_stats[0])
        starter_size = learnt.geometry.size if learnt.geometry.any_camera else None
    geometry = choose_geometry(config, data.dataset, data.set_stats, devices.on_gpu, starter_size)
    return Metadata(
        config=with_view(config, geometry).replace(
            model=start.model,
            data=self_contained(config.data, data.dataset),
            optimizer=resolve_optimizer(config.optimizer, start.model),
            train=config.train.replace(weights=str(start.file)) if config.train.weights else config.train,
        ),
        classes=classes,
        geometry=geometry,
        normalisation=start.normalisation(config.data.normalisation, data.normalisation),
        whole_lanes=data.whole_lanes,
        near_end=max(each.near_end for each in data.set_stats),
        frames=SeenFrames.inherited_from(start.metadata, FINGERPRINT_BYTES),
    )


def _resumed_metadata(stored: Metadata, config: Config, data: Data) -> Metadata:
    """The stored metadata, updated with the current config and the data sets' current paths."""
    geometry = with_set_paths([each.path for each in data.dataset.parts], stored.geometry)
    update = {"config": config, "geometry": geometry, "score": None, "whole_lanes": data.whole_lanes}
    return stored.model_copy(update=update)


def _with_seen_frames(metadata: Metadata, data: Data) -> Metadata:
    earlier = metadata.frames or SeenFrames(bytes_each=FINGERPRINT_BYTES, is_complete=not metadata.config.train.weights)
    trained = np.concatenate([each.fingerprints["train"] for each in (data, data.unlabelled) if each])
    return metadata.model_copy(update={"frames": earlier.adding(trained=trained, validated=data.fingerprints["val"])})
