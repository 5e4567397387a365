"""The public functions. Each calls the same code as the command line."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lanseg import models
from lanseg.config.load import load_config
from lanseg.config.request import TRAIN_FLAGS, Request, as_assignments
from lanseg.data.dataset import Dataset
from lanseg.data.examine import accept, examine_and_split, examine_dataset
from lanseg.data.loader.augment import NO_AUGMENTATION
from lanseg.data.loader.batches import Batch, Sampler, Stream
from lanseg.data.sets import join, read_sets
from lanseg.data.view import choose_geometry
from lanseg.models.custom import OBJECT_PREFIX, name_of
from lanseg.system.errors import LansegError, unknown_name
from lanseg.system.names import PathLike
from lanseg.system.pool import usable_cores
from lanseg.system.runtime import import_paddle
from lanseg.training import run

if TYPE_CHECKING:
    from paddle import nn


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _request(config: PathLike | None, settings: Mapping[str, Any], flags: Mapping[str, Any]) -> Request:
    for name in flags.keys() - TRAIN_FLAGS.keys():
        raise unknown_name("argument", name, [*TRAIN_FLAGS, "config", "out", "resume", "settings", "trust_code"])
    try:
        assignments = as_assignments(settings)
    except TypeError as error:
        raise LansegError(
            f"`settings` cannot hold Python objects ({error}). Give loss and callback objects to lanseg.Trainer."
        ) from None
    flags = {
        key: name_of(value) if key == "model" and callable(value) else _plain(value) for key, value in flags.items()
    }
    return Request(_plain(config), flags, assignments)


def train(
    *,
    config: PathLike | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    settings: Mapping[str, Any] | None = None,
    trust_code: bool = False,
    **flags: Any,
) -> Path:
    """Train on every visible GPU, as `lanseg train` does, and return the run folder.

    The command's flags are keywords, such as `model="lanelite"`, `batch_size=8` and `pretrained=False`. `settings` maps
    config keys to values, as `--set` does. It prints its progress, and needs no `if __name__ == "__main__"` guard.
    """
    return run.train(_request(config, settings or {}, flags), None if out is None else Path(out), resume, trust_code)


class Trainer:
    """Train in this process, on one device. It takes the arguments of `train`, and also Python objects.

    `loss` is a function of `logits` and `target`, a loss's name, a term of the config as a dict, or a list of those.
    Give it again when you resume. `callbacks` are objects with methods such as `on_step`. `verbose` prints progress.
    """

    def __init__(
        self,
        *,
        config: PathLike | None = None,
        out: PathLike | None = None,
        resume: bool = False,
        settings: Mapping[str, Any] | None = None,
        trust_code: bool = False,
        loss: Any = None,
        callbacks: Sequence[object] = (),
        verbose: bool = False,
        **flags: Any,
    ) -> None:
        settings, losses = dict(settings or {}), {}
        if loss is not None:
            settings["loss"] = []
            for index, given in enumerate(loss if isinstance(loss, list | tuple) else [loss]):
                term = dict(given) if isinstance(given, Mapping) else {"name": given}
                if callable(function := term.get("name")):
                    term["name"] = f"{OBJECT_PREFIX}{getattr(function, '__name__', type(function).__name__)}.{index}"
                    losses[term["name"]] = function
                settings["loss"].append(term)
        if names := [each for each in callbacks if isinstance(each, str)]:
            settings["callbacks"] = names
        self._fit = functools.partial(
            run.train_in_process,
            _request(config, settings, flags),
            None if out is None else Path(out),
            resume=resume,
            trust_code=trust_code,
            losses=losses,
            callbacks=[each for each in callbacks if not isinstance(each, str)],
            verbose=verbose,
        )

    def fit(self) -> dict[str, Any]:
        """Train to the end. Returns `run` (the folder), `steps`, `seconds`, `best_score`, `best_step` and `iou`.

        Its `ending` is "finished", "stopped" by a callback, or "no progress" after early stopping.
        """
        return self._fit()


def open_dataset(path: PathLike | Sequence[PathLike], **options: Any) -> Dataset:
    """Open and check one data set or several. `options` are the keys of the config's `data` section.

    The result has `classes.names`, `format`, `notes`, and the samples in `train` and `val`. Each sample has a `name`,
    and the paths of its `image` and `label`.
    """
    config = load_config(flags={f"data.{key}": _plain(value) for key, value in {"path": path, **options}.items()}).data
    return join([accept(each, skip_bad=config.skip_bad) for each in examine_and_split(read_sets(config))])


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
    """Yield `(images, labels)` as uint8 arrays. "train" is shuffled, augmented and endless. "val" comes once, in order.

    Images are RGB, N×H×W×3. Labels are N×C×H×W: how much of each pixel each class covers, from 0 to 255. An ignored
    pixel is 0 in every class. For class numbers, take `labels.argmax(axis=1)` where `labels.any(axis=1)`.
    """
    if split not in ("train", "val"):
        raise unknown_name("split", split, ("train", "val"))
    if batch_size < 1:
        raise LansegError(f"batch_size is {batch_size}. It must be at least 1.")
    config = load_config(flags={"geometry.size": size, "geometry.crop_top": crop_top, "train.seed": seed})
    set_stats = [examine_dataset(each).stats() for each in dataset.parts]
    geometry = choose_geometry(config, dataset, set_stats, on_gpu=False)
    augmentation = config.augment if (split == "train" if augment is None else augment) else NO_AUGMENTATION
    workers, sampler = min(usable_cores(), 8), Sampler(np.ones(len(dataset.train)), seed)
    stream = Stream(
        dataset, dataset.val.__getitem__, geometry, augmentation, seed, workers, 2 * max(batch_size, workers)
    )
    if split == "val":
        everything = range(len(dataset.val))
        return stream.batches(everything[first : first + batch_size] for first in everything[::batch_size])
    stream = dataclasses.replace(stream, sample_at=lambda position: dataset.train[sampler[position]])
    return stream.batches(range(first, first + batch_size) for first in itertools.count(0, batch_size))


def build_model(name: str, class_count: int, *, encoder: str | None = None, norm: str = "batch") -> nn.Layer:
    """Return a `paddle.nn.Layer` with random weights, which maps normalised N×3×H×W images to N×C×H×W logits."""
    import_paddle()
    return models.build_model(name, class_count, encoder=encoder, norm=norm)
