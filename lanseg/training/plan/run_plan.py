"""From what was asked to what will be done. `make_plan` makes every open choice, and the engine sees only the plan."""

from __future__ import annotations

import dataclasses
import importlib.util
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from lanseg.checkpoint import Metadata, SeenFrames
from lanseg.config.fields import Size
from lanseg.config.schema import AugmentConfig, Config, LossTerm, OptimizerConfig
from lanseg.data.check.decisions import other_notes, self_contained
from lanseg.data.fingerprint import FINGERPRINT_BYTES
from lanseg.data.labels.class_names import are_made_up
from lanseg.data.loader.sampler import Sampler
from lanseg.evaluation.evaluator import choose_score
from lanseg.system.errors import LansegError
from lanseg.training.monitor import Monitor
from lanseg.training.plan.batch import (
    StagePlan,
    plan_stages,
    resolve_optimizer,
    with_batch_and_length,
)
from lanseg.training.plan.data import Data, load_data, locate_data
from lanseg.training.plan.devices import Devices, choose_pipeline, choose_workers
from lanseg.training.plan.program import (
    FEWEST_IMAGES_FOR_OWN_NORM,
    ProgramPlan,
    choose_program,
    default_per_device,
    device_capacity,
)
from lanseg.training.plan.resume import ResumePoint
from lanseg.training.plan.schedule import Schedule
from lanseg.training.plan.start import Start, choose_start, with_starter, with_unseen_validation
from lanseg.training.plan.views import choose_view, crop_notes, moved_to

_ROUTINE_LINE = re.compile(
    r" +((Format|Class names|Background|Ignored|Shapes):|Split: the data's own|.*: none$|Class kinds(?!.*not traced))"
)


@dataclass(frozen=True)
class RunPlan:
    """A count of 0 turns its feature off. Only rank 0 opens `run` and `start_file`, so machines share no disk."""

    metadata: Metadata
    """The metadata for checkpoints. Its config is only a record: the engine decides nothing from it."""
    run: Path
    data: Data
    devices: Devices
    start: Literal["random", "encoder", "weights", "resume"]
    start_file: Path
    seed: int
    stages: tuple[StagePlan, ...]
    search_memory: bool
    """Only the devices can say what fits. They then call `with_capacity` before the engine sees the plan."""
    schedule: Schedule
    reasons: Mapping[str, str]
    """Why the "Batch" or the "Length" is not the usual one."""
    optimizer: OptimizerConfig
    program: ProgramPlan
    loss: tuple[LossTerm, ...]
    augment: AugmentConfig
    repeat_threshold: float
    pipeline: Literal["host", "device"]
    workers: int
    cache: bool
    best_by: str
    """The key of the validation score that chooses best/."""
    patience: int
    max_skipped_steps: int
    preview_every: int
    keep_checkpoints: int
    tensorboard: bool
    callbacks: tuple[str, ...]
    runs_user_code: bool
    resume_command: str = ""

    def sampler(self) -> Sampler:
        return self.data.sampler(self.repeat_threshold, self.seed)

    def with_capacity(self, capacity: Mapping[Size, int]) -> RunPlan:
        """The plan for devices that were found to take this many images of each size at once."""
        config, reasons = with_batch_and_length(
            self.metadata.config, self.devices, min(capacity.values()), self.sampler().pass_length
        )
        stages = plan_stages(config, self.devices.ranks, capacity.__getitem__)
        return dataclasses.replace(
            self,
            metadata=self.metadata.model_copy(update={"config": config}),
            stages=stages,
            search_memory=False,
            schedule=Schedule.of(config, self.sampler().pass_length),
            program=choose_program(config, self.devices, min(stage.batch.per_device for stage in stages)),
            reasons=reasons,
        )


def make_plan(point: ResumePoint, run: Path, devices: Devices, monitor: Monitor, trust_code: bool = False) -> RunPlan:
    config = point.config
    if config.train.tensorboard and not importlib.util.find_spec("tensorboardX"):
        raise LansegError("train.tensorboard needs tensorboardX: pip install tensorboardX")
    if config.data.path is not None or point.metadata is None:
        config = config.replace(data=locate_data(config.data))
    config = config.replace(
        train=config.train.replace(
            unlabelled=[str(Path(each).expanduser().resolve()) for each in config.train.unlabelled]
        )
    )
    if config.data.path is None and not config.train.unlabelled:
        monitor.warn(
            "No --data was given and data/ is empty, so this trains on GENERATED road scenes. "
            "data/README.md says how to bring real ones."
        )
    start = Start(config.model, point.file) if point.metadata else choose_start(config, trust_code)
    data = load_data(config.data, config.train, monitor.checking)
    if point.metadata and (names := point.metadata.classes.names) != data.dataset.classes.names and are_made_up(names):
        config = config.replace(data=config.data.replace(classes=list(names)))
        data = load_data(config.data, config.train, monitor.checking)
    _say_how_it_was_read(data, config, monitor)
    start = with_starter(start, config.model, data.whole_lanes)
    metadata = (
        _resumed_metadata(point.metadata, config, data)
        if point.metadata
        else _new_metadata(config, data, devices, start)
    )
    data = _data_to_use(data, metadata, monitor)
    point.refuse_other_data(data, run)
    config, train, reasons = metadata.config, metadata.config.train, dict[str, str]()
    epoch_length = data.sampler(config.data.repeat_threshold, train.seed).pass_length
    search_memory = train.batch_per_device == "auto"
    if not search_memory:
        given = train.batch_per_device
        per_device = given if isinstance(given, int) else default_per_device(metadata.geometry.size, config, devices)
        config, reasons = with_batch_and_length(config, devices, per_device, epoch_length)
    metadata = metadata.model_copy(update={"config": config, "frames": _seen_frames(data, metadata.frames)})
    stages = plan_stages(config, devices.ranks, _capacity(config, devices), resumed=bool(point.metadata))
    # Until the search has measured it, assume a batch that needs no synchronised norm.
    fewest = FEWEST_IMAGES_FOR_OWN_NORM if search_memory else min(stage.batch.per_device for stage in stages)
    return RunPlan(
        metadata=metadata,
        run=run,
        data=data,
        devices=devices,
        start="resume" if point.metadata else "weights" if start.metadata else "encoder" if start.file else "random",
        start_file=start.file or Path(),
        seed=train.seed,
        stages=stages,
        search_memory=search_memory,
        schedule=Schedule.of(config, epoch_length),
        reasons=reasons,
        optimizer=config.optimizer,
        program=choose_program(config, devices, fewest),
        loss=tuple(config.loss),
        augment=config.augment,
        repeat_threshold=config.data.repeat_threshold,
        pipeline=choose_pipeline(config.data, devices),
        workers=choose_workers(config.data, devices),
        cache=config.data.cache,
        best_by=choose_score(train, data.dataset),
        patience=train.patience or 0,
        max_skipped_steps=train.max_skipped_steps,
        preview_every=train.preview_every or 0,
        keep_checkpoints=train.keep_checkpoints,
        tensorboard=train.tensorboard,
        callbacks=tuple(config.callbacks),
        runs_user_code=bool(config.code - {*config.callbacks}),
    )


def _say_how_it_was_read(data: Data, config: Config, monitor: Monitor) -> None:
    """Only what a user might disagree with. config.yaml and `lanseg check` have the rest."""
    lines = [line for line in str(data).splitlines() if not _ROUTINE_LINE.match(line)]
    monitor.say("\n".join(lines))
    notes = other_notes(lines, data.dataset.notes, data.dataset.sets)
    if not config.train.overfit:
        notes += crop_notes(config.geometry, config.data, data)
    for note in notes:
        monitor.say(f"{'Note:':<10}{note}", "yellow")


def _new_metadata(asked: Config, data: Data, devices: Devices, start: Start) -> Metadata:
    """Make the choices that a resume must keep, and record them in the metadata."""
    asked = asked.replace(data=start.with_crops(asked))
    classes, train, view = data.dataset.classes, asked.train, start.geometry(asked, data.survey)
    for term in asked.loss:
        if isinstance(term.class_weights, list) and len(term.class_weights) != len(classes):
            raise LansegError(
                f"The {term.name} loss has {len(term.class_weights)} class_weights, and the data has "
                f"{len(classes)} classes: {', '.join(classes.names)}."
            )
    size = view.size or (asked.stages[-1].size if asked.stages else None)
    geometry, view = choose_view(view, asked.data, data, size, devices.on_gpu, start.starter_size)
    config = asked.replace(
        model=start.model,
        data=self_contained(asked.data, data.dataset),
        geometry=view,
        optimizer=resolve_optimizer(asked.optimizer, start.model),
        train=train.replace(weights=str(start.file)) if train.weights else train,
    )
    normalisation = start.normalisation(asked.data.normalisation, data.survey)
    frames = SeenFrames.inherited_from(start.metadata, FINGERPRINT_BYTES)
    return Metadata(
        config=config,
        classes=classes,
        geometry=geometry,
        normalisation=normalisation,
        whole_lanes=data.whole_lanes,
        frames=frames,
    )


def _resumed_metadata(stored: Metadata, config: Config, data: Data) -> Metadata:
    is_fine_tuned = bool(config.train.weights)
    frames = stored.frames or SeenFrames(bytes_each=FINGERPRINT_BYTES, is_complete=not is_fine_tuned)
    geometry = moved_to(stored.geometry, data)
    return stored.model_copy(
        update={
            "config": config,
            "geometry": geometry,
            "frames": frames,
            "score": None,
            "whole_lanes": data.whole_lanes,
        }
    )


def data_for_model(data: Data, metadata: Metadata) -> Data:
    """With the model's own kinds of classes, and no validation image that its starting weights were trained on."""
    if metadata.classes.names == data.dataset.classes.names:
        data = dataclasses.replace(data, dataset=dataclasses.replace(data.dataset, classes=metadata.classes))
    return with_unseen_validation(data, metadata)


def _data_to_use(data: Data, metadata: Metadata, monitor: Monitor) -> Data:
    used = data_for_model(data, metadata)
    if list(used.dataset.val) != list(data.dataset.val):
        monitor.say(
            f"{'Note:':<10}The starting weights were trained on some of the validation images. "
            f"Validation uses {len(used.dataset.val):,} images that they were not trained on.",
            "yellow",
        )
    return used


def _seen_frames(data: Data, earlier: SeenFrames | None) -> SeenFrames:
    assert earlier
    trained = [each.fingerprints["train"] for each in (data, data.unlabelled) if each]
    return earlier.adding(trained=np.concatenate(trained), validated=data.fingerprints["val"])


def _capacity(config: Config, devices: Devices) -> Callable[[Size], int]:
    given = config.train.batch_per_device
    return lambda size: given if isinstance(given, int) else device_capacity(size, config, devices)
