"""From what was asked to what will be done. `make_plan` makes every open choice, and the engine sees only the plan."""

from __future__ import annotations

import dataclasses
import importlib.util
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lanseg.checkpoint import ModelCard
from lanseg.config.fields import Size
from lanseg.config.schema import LENGTH_KEYS, AugmentConfig, Config, LossTerm
from lanseg.data.check.decisions import other_notes, self_contained
from lanseg.data.labels.class_names import are_made_up
from lanseg.data.loader.augment import NO_AUGMENTATION
from lanseg.data.loader.sampler import Sampler
from lanseg.system.errors import LansegError, quoted
from lanseg.training.monitor import Monitor
from lanseg.training.plan.batch import (
    OptimizerPlan,
    StagePlan,
    plan_stages,
    settle_loss,
    settle_optimizer,
    with_global_batch,
)
from lanseg.training.plan.data import Data, load_data, locate_data
from lanseg.training.plan.devices import Devices, choose_pipeline, choose_workers
from lanseg.training.plan.program import ProgramPlan, choose_program, default_global_batch, device_capacity
from lanseg.training.plan.resume import ResumePoint
from lanseg.training.plan.schedule import Schedule
from lanseg.training.plan.start import Start, choose_start
from lanseg.training.plan.views import choose_view, crop_notes, moved_to

_DEFAULT_LENGTH = {"gpu": (50, 16_000), "cpu": (10, 3000)}
"""Epochs, and the fewest samples: a few passes over twenty frames would end before the network has learnt."""
_OVERFIT_STEPS = 300


@dataclass(frozen=True)
class RunPlan:
    """A count of 0 turns its feature off. Only rank 0 opens `run` and `start_file`, so machines share no disk."""

    card: ModelCard
    """What checkpoints will say of the model. Its config is the run's record, from which the engine decides nothing."""
    run: Path
    data: Data
    devices: Devices
    start: Literal["random", "encoder", "weights", "resume"]
    start_file: Path
    seed: int
    stages: tuple[StagePlan, ...]
    search_memory: bool
    """Only the devices can say what fits. They then call `fitted` before the engine sees the plan."""
    schedule: Schedule
    optimizer: OptimizerPlan
    program: ProgramPlan
    loss: tuple[LossTerm, ...]
    augment: AugmentConfig
    repeat_threshold: float
    pipeline: Literal["host", "device"]
    workers: int
    cache: bool
    best_by: Literal["miou", "lane_f1"]
    patience: int
    max_skipped_steps: int
    preview_every: int
    keep_checkpoints: int
    tensorboard: bool
    callbacks: tuple[str, ...]
    runs_user_code: bool

    def sampler(self) -> Sampler:
        return self.data.sampler(self.repeat_threshold, self.seed)

    @property
    def resume_flags(self) -> str:
        return f"--resume --out {quoted(self.run)}{' --trust-code' if self.card.config.code else ''}"

    def fitted(self, capacity: Mapping[Size, int]) -> RunPlan:
        """The plan for devices that were found to take this many images of each size at once."""
        ranks = self.devices.ranks
        config = with_global_batch(self.card.config, min(capacity.values()) * ranks)
        stages = plan_stages(config, ranks, capacity.__getitem__)
        card = self.card.model_copy(update={"config": config})
        return dataclasses.replace(self, card=card, stages=stages, search_memory=False)


def make_plan(point: ResumePoint, run: Path, devices: Devices, monitor: Monitor, trust_code: bool = False) -> RunPlan:
    config = point.config
    if config.train.tensorboard and not importlib.util.find_spec("tensorboardX"):
        raise LansegError("train.tensorboard needs tensorboardX: pip install tensorboardX")
    if config.data.path is not None or point.card is None:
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
    start = Start(config.model, point.file) if point.card else choose_start(config, trust_code)
    data = load_data(config.data, config.train, monitor.checking)
    if point.card and (names := point.card.classes.names) != data.dataset.classes.names and are_made_up(names):
        config = config.replace(data=config.data.replace(classes=list(names)))
        data = load_data(config.data, config.train, monitor.checking)
    monitor.say(str(data))
    notes = other_notes(str(data).splitlines(), data.dataset.notes, data.dataset.sets)
    if not config.train.overfit:
        notes += crop_notes(config.geometry, config.data, data)
    for note in notes:
        monitor.say(f"{'Note:':<10}{note}", "yellow")
    point.refuse_other_data(data, run)
    if point.card:
        geometry = moved_to(point.card.geometry, data)
        card = point.card.model_copy(update={"config": config, "geometry": geometry, "score": None, "lanes": None})
    else:
        card = _new_card(config, data, devices, start)
    config, train = card.config, card.config.train
    return RunPlan(
        card=card,
        run=run,
        data=data,
        devices=devices,
        start="resume" if point.card else "weights" if start.card else "encoder" if start.file else "random",
        start_file=start.file or Path(),
        seed=train.seed,
        stages=plan_stages(config, devices.ranks, _capacity(config, devices), resumed=bool(point.card)),
        search_memory=train.batch_per_device == "auto",
        schedule=Schedule.of(config, data.sampler(config.data.repeat_threshold, train.seed).pass_length),
        optimizer=OptimizerPlan.of(config.optimizer),
        program=choose_program(config, devices),
        loss=tuple(config.loss),
        augment=config.augment,
        repeat_threshold=config.data.repeat_threshold,
        pipeline=choose_pipeline(config.data, devices),
        workers=choose_workers(config.data, devices),
        cache=config.data.cache,
        best_by=train.best_by,
        patience=train.patience or 0,
        max_skipped_steps=train.max_skipped_steps,
        preview_every=train.preview_every or 0,
        keep_checkpoints=train.keep_checkpoints,
        tensorboard=train.tensorboard,
        callbacks=tuple(config.callbacks),
        runs_user_code=bool(config.code - {*config.callbacks}),
    )


def _new_card(asked: Config, data: Data, devices: Devices, start: Start) -> ModelCard:
    """Make the choices that a resume must keep, and record them in the card's config."""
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
    if not any(getattr(train, key) for key in LENGTH_KEYS):
        epochs, fewest_samples = _DEFAULT_LENGTH["gpu" if devices.on_gpu else "cpu"]
        epochs = max(epochs, math.ceil(fewest_samples / len(data.dataset.train))) if asked.data.path else epochs
        train = train.replace(steps=_OVERFIT_STEPS) if train.overfit else train.replace(epochs=epochs)
    config = asked.replace(
        model=start.model,
        data=self_contained(asked.data, data.dataset),
        geometry=view,
        augment=NO_AUGMENTATION if train.overfit else asked.augment,
        loss=settle_loss(asked, start.model),
        optimizer=settle_optimizer(asked.optimizer, start.model),
        train=train.replace(weights=str(start.file)) if train.weights else train,
    )
    if isinstance(train.batch_per_device, int):
        config = config.replace(
            train=config.train.replace(batch_size=train.batch_size or train.batch_per_device * devices.ranks)
        )
    elif train.batch_per_device is None:
        config = with_global_batch(config, default_global_batch(geometry.size, config, devices))
    normalisation = start.normalisation(asked.data.normalisation, data.survey)
    return ModelCard(config=config, classes=classes, geometry=geometry, normalisation=normalisation)


def _capacity(config: Config, devices: Devices) -> Callable[[Size], int]:
    given = config.train.batch_per_device
    return lambda size: given if isinstance(given, int) else device_capacity(size, config, devices)
