"""The public functions. Each is a thin door to the same code that the command line uses."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lanseg import model
from lanseg.config.load import TRAIN_FLAGS, load_config, load_training_config
from lanseg.config.schema import Config
from lanseg.reader import formats
from lanseg.reader.check.framing import choose_geometry
from lanseg.reader.check.survey import check_dataset
from lanseg.reader.dataset import Dataset
from lanseg.reader.loader.augment import NO_AUGMENTATION
from lanseg.reader.loader.batches import Batch, Stream
from lanseg.reader.loader.sampler import Sampler, repeat_factors
from lanseg.system.errors import LansegError, unknown_name
from lanseg.system.pool import usable_cores
from lanseg.system.runtime import import_paddle
from lanseg.trainer import run

if TYPE_CHECKING:
    from paddle import nn

PathLike = str | os.PathLike[str]


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def train(
    *,
    config: PathLike | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    settings: Mapping[str, Any] | None = None,
    **flags: Any,
) -> Path:
    """`lanseg train`, with its flags as keywords and `settings` for `--set`. Returns the run folder."""
    for name in flags.keys() - TRAIN_FLAGS.keys():
        raise unknown_name("argument", name, [*TRAIN_FLAGS, "config", "out", "resume", "settings"])
    assignments = [f"{key}={json.dumps(value, default=os.fspath)}" for key, value in (settings or {}).items()]

    def request(base: Config | None) -> Config:
        return load_training_config(_plain(config), {key: _plain(v) for key, v in flags.items()}, assignments, base)

    return run.train(request, None if out is None else Path(out), resume)


def open_dataset(path: PathLike, **options: Any) -> Dataset:
    """Detect a data set's format and check every file. `options` are the keys of the config's `data` section."""
    config = load_config(flags={f"data.{key}": _plain(value) for key, value in {"path": path, **options}.items()}).data
    return check_dataset(formats.open_dataset(config), skip_bad=config.skip_bad)[0]


def batches(
    dataset: Dataset,
    batch_size: int,
    *,
    split: str = "train",
    size: tuple[int, int] | None = None,
    crop_top: int | str = "auto",
    augment: bool | None = None,
    seed: int = 0,
) -> Iterator[Batch]:
    """Pairs of uint8 arrays: images N×H×W×3, and labels N×C×H×W, each class's share (0–255) of each pixel.

    The training split is shuffled, augmented and endless. The validation split comes once, in order.
    """
    if split not in ("train", "val"):
        raise unknown_name("split", split, ("train", "val"))
    if batch_size < 1:
        raise LansegError(f"A batch holds at least one image, not {batch_size}.")
    config = load_config(flags={"geometry.size": size, "geometry.crop_top": crop_top, "train.seed": seed})
    survey = check_dataset(dataset, skip_bad=False)[1]
    geometry = choose_geometry(config.geometry, survey, on_gpu=False)
    augmentation = config.augment if (split == "train" if augment is None else augment) else NO_AUGMENTATION
    positions: Iterator[range]
    if split == "train":
        sampler = Sampler(repeat_factors(survey.class_presence, 0.0), seed)
        stream = Stream(dataset, lambda position: dataset.train[sampler[position]], geometry, augmentation, seed)
        positions = (range(first, first + batch_size) for first in itertools.count(0, batch_size))
    else:
        stream = Stream(dataset, dataset.val.__getitem__, geometry, augmentation, seed)
        everything = range(len(dataset.val))
        positions = (everything[first : first + batch_size] for first in everything[::batch_size])
    workers = min(usable_cores(), 8)
    return stream.batches(positions, workers=workers, ahead=2 * max(batch_size, workers))


def build_model(name: str, class_count: int, *, encoder: str | None = None, norm: str = "batch") -> nn.Layer:
    """A network with random weights that maps normalised N×3×H×W images, of any size, to N×C×H×W logits."""
    import_paddle()
    return model.build_model(name, class_count, encoder=encoder, norm=norm)
