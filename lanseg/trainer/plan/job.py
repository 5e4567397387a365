"""Turning what the user asked for into a job: data found and checked, and every open choice made."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel

from lanseg.checkpoint import IMAGENET, ModelCard, Normalisation, find_checkpoint, read_checkpoint
from lanseg.config.data import DataConfig
from lanseg.config.schema import LENGTH_KEYS, Config
from lanseg.model import catalog
from lanseg.reader.check.framing import choose_geometry, suggest_crop
from lanseg.reader.check.survey import check_dataset
from lanseg.reader.dataset import Dataset, Survey
from lanseg.reader.formats import open_dataset
from lanseg.reader.loader.augment import NO_AUGMENTATION
from lanseg.reader.loader.sampler import Sampler, repeat_factors
from lanseg.reader.scenes import generated_folder
from lanseg.system.errors import LansegError
from lanseg.trainer.plan.batch import default_global_batch
from lanseg.trainer.plan.devices import Devices

Model = TypeVar("Model", bound=BaseModel)

_REFERENCE_BATCH = 8
_SGD_RATE = 0.02
_MUON_GAIN = 4
"""Its updates are orthogonal, and stay stable at this many times AdamW's rate."""
_DEFAULT_EPOCHS = {"gpu": 50, "cpu": 10}
_OVERFIT_STEPS = 300


@dataclass(frozen=True)
class Job:
    """What rank 0 tells every rank. Only rank 0 opens the paths, so machines need no shared disk."""

    card: ModelCard
    run: Path
    data_fingerprint: str
    encoder_file: Path | None = None
    weights_file: Path | None = None
    resume_file: Path | None = None

    @property
    def config(self) -> Config:
        return self.card.config


@dataclass(frozen=True)
class Data:
    dataset: Dataset
    survey: Survey

    def fingerprint(self) -> str:
        names = [sample.name for split in (self.dataset.train, self.dataset.val) for sample in split]
        text = "\n".join([str(len(self.dataset.train)), *self.dataset.classes.names, *names])
        return hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()[:16]

    def sampler(self, config: Config) -> Sampler:
        return Sampler(repeat_factors(self.survey.class_presence, config.data.repeat_threshold), config.train.seed)


@dataclass(frozen=True)
class Assignment:
    """What a supervisor gives its ranks. Under a launcher, all but rank 0 get only their machine's `--data`."""

    job: Job | None = None
    data: Data | None = None
    data_path: str | None = None


def changed(model: Model, /, **fields: Any) -> Model:
    return model.model_copy(update=fields)


def locate_data(config: DataConfig) -> DataConfig:
    """Make the paths absolute. With no path, take data/ if it holds anything; None then means generated scenes."""
    path = config.path
    if path is not None and not path.strip():
        raise LansegError("--data is empty. Give the data set's folder, or leave the flag out.")
    if path is None and any(entry.name != "README.md" and entry.name[0] != "." for entry in Path("data").glob("*")):
        path = "data"
    return changed(locate_colors(config), path=path and str(Path(path).expanduser().resolve()))


def locate_colors(config: DataConfig) -> DataConfig:
    if isinstance(config.colors, str) and Path(config.colors).is_file():
        return changed(config, colors=str(Path(config.colors).absolute()))
    return config


def load_data(config: Config, progress: Callable[[int, int], None]) -> Data:
    source = config.data if config.data.path else changed(config.data, path=str(generated_folder()), exclude=[])
    dataset = dataclasses.replace(open_dataset(source), test=())
    dataset, survey = check_dataset(dataset, skip_bad=source.skip_bad, progress=progress)
    if config.train.overfit:
        chosen = np.flatnonzero(survey.class_presence[:, 1:].any(axis=1))
        chosen = chosen[np.unique(np.linspace(0, len(chosen) - 1, config.train.overfit).astype(int))]
        few = [dataset.train[index] for index in chosen]
        dataset = dataclasses.replace(dataset, train=few, val=few)
        survey = dataclasses.replace(survey, class_presence=survey.class_presence[chosen])
    if not dataset.val:
        raise LansegError(f"{dataset.root} has no usable validation image. Add some, or try a few with --overfit N.")
    return Data(dataset, survey)


def settle_model(config: Config) -> tuple[Config, Path | None, ModelCard | None]:
    """Fix the network and what it starts from. Returns the config, a file of weights, and that file's card if it is
    a checkpoint and not an encoder. This is quick, so a misspelt name is reported before the data is checked."""
    model, given = config.model, config.model.model_fields_set
    if config.train.weights:
        file = find_checkpoint(Path(config.train.weights)).resolve()
        card = read_checkpoint(file).card
        source = card.config.model
        inherited = {key: getattr(source, key) for key in ("name", "encoder", "norm") if key not in given}
        if (model := changed(model, **inherited)).name != source.name or model.encoder not in (None, source.encoder):
            raise LansegError(
                f"{file} holds {source.name} ({source.encoder or 'no encoder'}), which is not the network asked for. "
                "Leave out --model and --encoder to fine-tune it."
            )
        model, train = catalog.resolve(changed(model, pretrained=False)), changed(config.train, weights=str(file))
        return changed(config, model=model, train=train), file, card
    model = catalog.resolve(model)
    if config.data.path is None and "pretrained" not in given:
        model = changed(model, pretrained=False)  # The first run must work with no network.
    encoder_file = catalog.pretrained_file(model)
    pretrained = str(encoder_file.resolve()) if encoder_file and model.pretrained is not True else bool(encoder_file)
    return changed(config, model=changed(model, pretrained=pretrained)), encoder_file, None


def describe_model(config: Config, data: Data, devices: Devices, start: ModelCard | None) -> ModelCard:
    """Make the choices that depend on the data and the devices, and record them in the card's config."""
    if start and _keeps_geometry(config, data.survey, start):
        config = changed(config, geometry=start.config.geometry)
    size = config.geometry.size or (config.stages[-1].size if config.stages else None)
    geometry = choose_geometry(changed(config.geometry, size=size), data.survey, devices.on_gpu)
    config = changed(
        config,
        geometry=changed(config.geometry, size=geometry.size, frame=geometry.frame, crop_top=geometry.crop_top),
        augment=NO_AUGMENTATION if config.train.overfit else config.augment,
    )
    for settle in (_settle_length, _settle_batch):
        config = settle(config, devices)
    config = _settle_optimizer(config)
    for term in config.loss:
        if isinstance(term.class_weights, list) and len(term.class_weights) != len(data.dataset.classes):
            raise LansegError(
                f"The {term.name} loss has {len(term.class_weights)} class_weights, and the data has "
                f"{len(data.dataset.classes)} classes: {', '.join(data.dataset.classes.names)}."
            )
    return ModelCard(
        config=config,
        classes=data.dataset.classes,
        geometry=geometry,
        normalisation=_normalisation(config, data.survey, start),
    )


def _keeps_geometry(config: Config, survey: Survey, start: ModelCard) -> bool:
    """Weights work best on the view that they learnt, unless the user asks for another or the camera differs."""
    if config.geometry.model_fields_set or config.stages:
        return False
    same_data = config.data.path == start.config.data.path
    loses_nothing = not start.geometry.birds_eye and start.geometry.crop_top <= suggest_crop(survey)
    return same_data or (survey.frame == start.geometry.frame and loses_nothing)


def _normalisation(config: Config, survey: Survey, start: ModelCard | None) -> Normalisation:
    choice = config.data.normalisation
    if choice == "auto" and start:
        return start.normalisation
    if choice == "imagenet" or (choice == "auto" and config.model.pretrained):
        return IMAGENET
    red, green, blue = (max(deviation, 0.01) for deviation in survey.std)
    return Normalisation(mean=survey.mean, std=(red, green, blue))


def _settle_length(config: Config, devices: Devices) -> Config:
    train = config.train
    if any(getattr(train, key) for key in LENGTH_KEYS):
        return config
    length = (
        {"steps": _OVERFIT_STEPS} if train.overfit else {"epochs": _DEFAULT_EPOCHS["gpu" if devices.on_gpu else "cpu"]}
    )
    return changed(config, train=changed(train, **length))


def _settle_batch(config: Config, devices: Devices) -> Config:
    """Record the global batch, so that a resume on other devices keeps it. The memory search records its own."""
    train = config.train
    if train.batch_size or train.batch_per_device == "auto":
        return config
    if isinstance(train.batch_per_device, int):
        return changed(config, train=changed(train, batch_size=train.batch_per_device * devices.ranks))
    assert config.geometry.size is not None
    return with_global_batch(config, default_global_batch(config.geometry.size, devices.ranks, devices.on_gpu))


def with_global_batch(config: Config, batch: int) -> Config:
    """Fill in `batch` wherever the config states none."""
    if config.train.batch_size or not config.stages:
        return changed(config, train=changed(config.train, batch_size=config.train.batch_size or batch))
    return changed(config, stages=[changed(stage, batch_size=stage.batch_size or batch) for stage in config.stages])


def _settle_optimizer(config: Config) -> Config:
    optimizer = changed(config.optimizer, name=config.optimizer.name or catalog.default_optimizer(config.model))
    is_sgd = optimizer.name == "sgd"
    if optimizer.lr is None:
        rate = (
            _SGD_RATE if is_sgd else catalog.default_lr(config.model) * (_MUON_GAIN if optimizer.name == "muon" else 1)
        )
        optimizer = changed(optimizer, lr=rate, reference_batch=optimizer.reference_batch or _REFERENCE_BATCH)
    if optimizer.weight_decay is None:
        optimizer = changed(optimizer, weight_decay=1e-4 if is_sgd else 0.05)
    return changed(config, optimizer=optimizer)
