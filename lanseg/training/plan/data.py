"""Finding and checking the data that a run trains on."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lanseg.checkpoint import Metadata, Normalisation
from lanseg.config.data import DataConfig
from lanseg.config.schema import TrainConfig
from lanseg.data.dataset import Dataset, DataStats, Sample, evenly
from lanseg.data.decisions import decision_lines, self_contained
from lanseg.data.examine import accept, examine_and_split
from lanseg.data.file_cache import digest
from lanseg.data.fingerprint import find_copies
from lanseg.data.loader.batches import Sampler, balanced, repeat_factors
from lanseg.data.sets import join, read_sets
from lanseg.scenes import generated_folder
from lanseg.system.errors import LansegError
from lanseg.training.plan.unlabelled import open_unlabelled


@dataclass(frozen=True)
class Data:
    dataset: Dataset
    set_stats: tuple[DataStats, ...]
    """One for each of `dataset.parts`."""
    class_presence: np.ndarray
    """Training samples × classes. With `--overfit` it has only the chosen few, while `set_stats` covers them all."""
    fingerprints: dict[str, np.ndarray]
    """For `train` and `val`, each sample's fingerprint: N×FINGERPRINT_BYTES of uint8."""
    weights: tuple[float, ...] = (1.0,)
    unlabelled: Data | None = None

    @property
    def class_pixels(self) -> np.ndarray:
        """The training pixels of each class, with each set counted by its weight and not by its size."""
        totals = np.array([each.class_pixels for each in self.set_stats])
        sizes = totals.sum(axis=1, keepdims=True)
        return np.ceil(np.average(totals * (sizes.sum() / sizes), axis=0, weights=self.weights)).astype(np.int64)

    @property
    def normalisation(self) -> Normalisation:
        means, deviations = (np.array([getattr(each, field) for each in self.set_stats]) for field in ("mean", "std"))
        mean = np.average(means, axis=0, weights=self.weights)
        std = np.sqrt(np.average(deviations**2 + (means - mean) ** 2, axis=0, weights=self.weights))
        return Normalisation(mean=mean.tolist(), std=np.maximum(std, 0.01).tolist())

    @property
    def whole_lanes(self) -> bool:
        """Whether most of what is trained on is labelled as whole lanes, and not as lane markings."""
        return np.average([each.whole_lanes for each in self.dataset.parts], weights=self.weights).item() >= 0.5

    def fingerprint(self) -> str:
        """Digests of the names, the labels and the unlabelled frames, joined by colons. A resume compares them."""
        # Use the set's index and not its name, since its folder may be renamed.
        samples = [*self.dataset.train, *self.dataset.val]
        starts = self.dataset.prefixes()
        names = [each.name.replace(start := starts[each.set], start and f"{each.set}/", 1) for each in samples]
        text = "\n".join([str(len(self.dataset.train)), *self.dataset.classes.names, *names])
        listed = hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()[:16]
        unlabelled = self.unlabelled.fingerprint().partition(":")[0] if self.unlabelled else ""
        labels = [each.label_digest for each in self.set_stats]
        return f"{listed}:{digest(*labels) if labels[1:] else labels[0]}:{unlabelled}"

    def sampler(self, repeat_threshold: float, seed: int) -> Sampler:
        repeats, sets = repeat_factors(self.class_presence, repeat_threshold), [each.set for each in self.dataset.train]
        return Sampler(balanced(repeats, np.array(sets), self.weights), seed)

    def __str__(self) -> str:
        dataset, names = self.dataset, self.dataset.classes.names
        shown = ", ".join(names if len(names) <= 12 else [*names[:10], "..."])
        source = f"{len(dataset.sets)} sets" if dataset.sets else dataset.root
        return (
            f"{'Data:':<10}{source} ({dataset.format}): {len(dataset.train):,} training and {len(dataset.val):,} "
            f"validation images\n{'Classes:':<10}{len(names)}: {shown}"
            + "".join(f"\n  {line}" for line in decision_lines(dataset, brief=True))
        )


def locate_data(config: DataConfig) -> DataConfig:
    """Make the path absolute. With no path, take data/ if it holds anything; None then means generated scenes."""
    paths = config.paths
    if not all(path.strip() for path in paths):
        raise LansegError("--data is empty. Give the data set's folder, or leave the flag out.")
    if not paths and any(entry.name != "README.md" and entry.name[0] != "." for entry in Path("data").glob("*")):
        paths = ["data"]
    return self_contained(config).with_paths([str(Path(path).expanduser().resolve()) for path in paths])


def load_data(config: DataConfig, train: TrainConfig, progress: Callable[[int, int], None]) -> Data:
    if train.unlabelled and config.path is None:
        raise LansegError(
            "--unlabelled needs some labels too, given with --data: training only on a model's predictions makes the "
            "model worse. About twenty are enough, and `lanseg suggest` picks the frames."
        )
    source = config if config.path else config.replace(path=str(generated_folder()), exclude=[])
    sets = read_sets(source)
    # Only the test split's images are needed, to keep their copies out of training.
    test_images = [[Sample(sample.name, sample.image) for sample in each.test] for each in sets]
    found = examine_and_split(
        [dataclasses.replace(each, test=test) for each, test in zip(sets, test_images, strict=True)], progress
    )
    checked = [accept(each, skip_bad=source.skip_bad, with_test=False) for each in found]
    dataset = join([dataclasses.replace(each, test=()) for each in checked])
    set_stats = tuple(each.stats() for each in found)
    presence = np.concatenate([stats.class_presence for stats in set_stats])
    weights = tuple(source.own(index).weight for index in range(len(checked)))
    prints = {split: np.concatenate([each.fingerprints[split] for each in set_stats]) for split in ("train", "val")}
    if train.overfit:
        chosen: list[int] = evenly(np.flatnonzero(presence[:, 1:].any(axis=1)), train.overfit)
        few = [dataset.train[index] for index in chosen]
        dataset = dataclasses.replace(dataset, train=few, val=few)
        presence, prints = presence[chosen], dict.fromkeys(prints, prints["train"][chosen])
    if not dataset.val:
        raise LansegError(
            f"{dataset.root} has too few labelled images to hold one out for validation. Label more, or fit the ones "
            "that it has with --overfit N."
        )
    unlabelled = None
    if train.unlabelled:
        frames, stats = open_unlabelled(train.unlabelled, dataset, sets, found, progress)
        unlabelled = Data(frames, (stats,), stats.class_presence, stats.fingerprints)
        dataset = dataset.noting(*frames.notes)
    return Data(dataset, set_stats, presence, prints, weights, unlabelled)


def data_for_model(data: Data, metadata: Metadata) -> Data:
    """The data with the model's class kinds, and no validation image that its starting weights were trained on."""
    if metadata.classes.names == data.dataset.classes.names:
        data = dataclasses.replace(data, dataset=dataclasses.replace(data.dataset, classes=metadata.classes))
    frames, config = metadata.frames, metadata.config
    if frames is None or config.train.overfit or config.data.keep_copies:
        return data
    validated, known = frames.get("validated_earlier"), frames.get("validated_earlier", "trained_earlier")
    unseen = np.flatnonzero(find_copies(data.fingerprints["val"], known) < len(validated))
    dataset, prints = data.dataset, data.fingerprints
    if len(unseen) == len(dataset.val):
        return data
    if len(unseen):
        dataset = dataclasses.replace(dataset, val=[dataset.val[index] for index in unseen.tolist()])
        return dataclasses.replace(data, dataset=dataset, fingerprints={**prints, "val": prints["val"][unseen]})
    # When a data set grows, its automatic split moves. Fall back to the earlier model's validation images.
    nearest = find_copies(prints["train"], known)
    is_val = (nearest >= 0) & (nearest < len(validated))
    if is_val.all() or not is_val.any():
        raise LansegError(
            f"The starting weights were trained on every validation image of {dataset.root}, so the score would be too "
            "high. Validate on other images, or accept that with --set data.keep_copies=true."
        )
    train, val = ([dataset.train[index] for index in np.flatnonzero(chosen).tolist()] for chosen in (~is_val, is_val))
    return dataclasses.replace(
        data,
        dataset=dataclasses.replace(dataset, train=train, val=val),
        class_presence=data.class_presence[~is_val],
        fingerprints={"train": prints["train"][~is_val], "val": prints["train"][is_val]},
    )
