"""Finding and checking the data that a run trains on."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lanseg.config.data import DataConfig
from lanseg.config.schema import TrainConfig
from lanseg.geometry import size_of
from lanseg.reader.check.decisions import decision_lines, self_contained
from lanseg.reader.check.survey import check_dataset
from lanseg.reader.dataset import Dataset, Survey
from lanseg.reader.formats import open_dataset
from lanseg.reader.images import read_image
from lanseg.reader.scenes import generated_folder
from lanseg.reader.view import find_bonnet, find_horizon
from lanseg.system.errors import LansegError
from lanseg.trainer.plan.unlabelled import open_unlabelled

_FRAMES_FOR_BONNET = 12


@dataclass(frozen=True)
class Data:
    dataset: Dataset
    survey: Survey
    class_presence: np.ndarray
    """The survey's, for the samples that are trained on: `--overfit` takes a few, and the crop of them all."""
    unlabelled: Data | None = None

    def fingerprint(self) -> str:
        """Of the names, the labels and the unlabelled frames, with colons between. Format version 1 has the first."""
        names = [sample.name for split in (self.dataset.train, self.dataset.val) for sample in split]
        text = "\n".join([str(len(self.dataset.train)), *self.dataset.classes.names, *names])
        samples = hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()[:16]
        unlabelled = self.unlabelled.fingerprint().partition(":")[0] if self.unlabelled else ""
        return f"{samples}:{self.survey.label_digest}:{unlabelled}"

    def bonnet_rows(self) -> int:
        """Of the commonest frame size, from a few frames spread over the training split."""
        spread = self.dataset.train[:: len(self.dataset.train) // _FRAMES_FOR_BONNET + 1]
        frames = [read_image(sample.image, bit_depth=self.dataset.bit_depth) for sample in spread]
        frames = [frame for frame in frames if size_of(frame) == self.survey.frame]
        return find_bonnet(frames, find_horizon(frames)) if frames else 0

    def __str__(self) -> str:
        dataset, names = self.dataset, self.dataset.classes.names
        shown = ", ".join(names if len(names) <= 12 else [*names[:10], "..."])
        return (
            f"{'Data:':<10}{dataset.root} ({dataset.format}): {len(dataset.train):,} training and {len(dataset.val):,} "
            f"validation images\n{'Classes:':<10}{len(names)}: {shown}"
            + "".join(f"\n  {line}" for line in decision_lines(dataset))
        )


def locate_data(config: DataConfig) -> DataConfig:
    """Make the path absolute. With no path, take data/ if it holds anything; None then means generated scenes."""
    path = config.path
    if path is not None and not path.strip():
        raise LansegError("--data is empty. Give the data set's folder, or leave the flag out.")
    if path is None and any(entry.name != "README.md" and entry.name[0] != "." for entry in Path("data").glob("*")):
        path = "data"
    return self_contained(config).replace(path=path and str(Path(path).expanduser().resolve()))


def load_data(config: DataConfig, train: TrainConfig, progress: Callable[[int, int], None]) -> Data:
    if train.unlabelled and config.path is None:
        raise LansegError(
            "--unlabelled needs some labels too, given with --data: learning from a model's own answers alone makes a "
            "model worse. About twenty are enough, and `lanseg suggest` picks the frames."
        )
    source = config if config.path else config.replace(path=str(generated_folder()), exclude=[])
    dataset = dataclasses.replace(open_dataset(source), test=())
    dataset, survey = check_dataset(dataset, skip_bad=source.skip_bad, progress=progress)
    presence = survey.class_presence
    if train.overfit:
        chosen = np.flatnonzero(presence[:, 1:].any(axis=1))
        chosen = chosen[np.unique(np.linspace(0, len(chosen) - 1, train.overfit).astype(int))]
        few = [dataset.train[index] for index in chosen]
        dataset = dataclasses.replace(dataset, train=few, val=few)
        presence = presence[chosen]
    if not dataset.val:
        raise LansegError(f"{dataset.root} has no usable validation image. Add some, or try a few with --overfit N.")
    if not train.unlabelled:
        return Data(dataset, survey, presence)
    frames, theirs = open_unlabelled(train.unlabelled, dataset, source.skip_bad, progress)
    unlabelled = Data(frames, theirs, theirs.class_presence)
    return Data(dataclasses.replace(dataset, notes=(*dataset.notes, *frames.notes)), survey, presence, unlabelled)
