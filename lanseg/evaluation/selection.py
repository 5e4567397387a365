"""Chooses the frames to score. A model's training frames are scored only if `--split` asks for them."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lanseg.checkpoint import Metadata, find_checkpoint, is_hidden, run_of
from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.config.load import load_config
from lanseg.config.request import Request, as_assignments, as_setting
from lanseg.config.schema import Config
from lanseg.data.dataset import Dataset, Sample, evenly
from lanseg.data.discovery.pairing import split_of
from lanseg.data.examine import SPLITS, examine_and_split
from lanseg.data.file_cache import worker_count
from lanseg.data.fingerprint import FINGERPRINT_BYTES, find_copies, fingerprint_of_file
from lanseg.data.formats.culane import read_lanes
from lanseg.data.labels.class_names import map_to_write
from lanseg.data.labels.slots import DEFAULT_WIDTH, draw_slots
from lanseg.data.sets import join, refuse_unknown_sets, renamed, set_names
from lanseg.evaluation.labels import (
    has_classes,
    is_own_data,
    open_for_model,
    settings_for_set,
    with_same_classes,
)
from lanseg.evaluation.metrics.culane import lanes_file, listed_images
from lanseg.predict.backends import is_export
from lanseg.system.errors import LansegError, unknown_name
from lanseg.system.names import some_of
from lanseg.system.pool import ordered_map
from lanseg.system.progress import counted

_REPEAT = re.compile(r"#\d+$")
_PROBED_FRAMES = 16

Fingerprints = Callable[[Sequence[Sample]], np.ndarray]


@dataclass(frozen=True)
class Model:
    metadata: Metadata
    path: Path

    @functools.cached_property
    def run(self) -> Path | None:
        """The run folder that holds this model, or None, as for an export."""
        run = None if is_export(self.path) else run_of(find_checkpoint(self.path))
        return run if run and (run / "val.txt").is_file() else None


class Selection(NamedTuple):
    dataset: Dataset
    samples: Sequence[Sample]
    keep_crop: Sequence[Sequence[bool]]
    """For each model and each data set, whether the model's own crop is known to be right."""
    reasons: Sequence[str]
    """For each data set, a phrase that says which frames were chosen. Like `notes`, it holds no path."""
    notes: Sequence[str]

    def subject(self, with_paths: bool) -> str:
        parts, phrases = self.dataset.parts, []
        for index, name in enumerate(set_names([part.path for part in parts])):
            count, where = sum(each.set == index for each in self.samples), parts[index].root if with_paths else name
            phrases.append(f"{count:,} image{'s' * (count != 1)} of {where} ({self.reasons[index]})")
        return ", and ".join(phrases)


def select(
    models: Sequence[Model],
    paths: Sequence[Path],
    split: str | None,
    request: Request,
    list_file: Path | None = None,
    *,
    same_classes: bool = True,
) -> Selection:
    """Choose one set of frames for all `models`. With no `paths`, the data is that of a model's run.

    `same_classes` refuses data that does not have the model's classes, unless the model is a starter.
    """
    if split not in (None, *SPLITS, "all"):
        raise unknown_name("split", str(split), (*SPLITS, "all"))
    # Read the labels with the settings of the model that is most likely to have been trained on this data.
    reference = min(
        models,
        key=lambda model: (
            sum(not is_own_data(model.metadata, each) for each in paths),
            not model.run,
            model.metadata.geometry.any_camera,
            any(map(is_hidden, model.metadata.config.data.paths)),
        ),
    )
    metadata = reference.metadata
    if metadata.geometry.any_camera:
        if not paths:
            raise LansegError("A starter model has no data of its own. Say what to score with --data PATH.")
        metadata, same_classes = metadata.model_copy(update={"config": Config()}), False
    asked = load_config(request.recipe, {"data.path": [str(path) for path in paths] or None}, request.assignments).data
    wanted = asked.paths or metadata.config.data.paths
    refuse_unknown_sets(asked.with_paths(wanted))
    if not asked.paths and (gone := next((each for each in wanted if not Path(each).exists()), None)):
        cause = "does not store where its data is" if is_hidden(gone) else f"was trained on {gone}, which is missing"
        raise LansegError(f"{reference.path} {cause}. Say what to score with --data PATH.")
    parts = []
    for index, path in enumerate([Path(each) for each in wanted] or [None]):
        own = {f"data.{key}": value for key, value in asked.overrides_of(index).items()}
        own |= {"data.path": path, "data.sets": None} if len(wanted) > 1 else {}
        assignments = [*request.assignments, *as_assignments(own)]
        if list_file and asked.paths and path:
            dataset = _listed_lanes(path, metadata)
        else:
            dataset = open_for_model(metadata, path, request.recipe, assignments)
        if same_classes and not has_classes(dataset, metadata.classes):
            raise _other_classes(dataset, metadata.classes, index if len(wanted) > 1 else None)
        parts.append(_choose(models, dataset, path, split, list_file))
    selection = parts[0] if len(parts) == 1 else _joined(parts, set_names(wanted))
    request.warn_unused(selection.dataset.unused_keys, reads=("data",))
    return selection


def as_line(name: str) -> str:
    """A sample's name as a line of val.txt: line breaks, and bytes that are not UTF-8, are escaped."""
    return name.replace("\n", r"\n").replace("\r", r"\r").encode("utf-8", "backslashreplace").decode()


def _other_classes(dataset: Dataset, model: Classes, index: int | None) -> LansegError:
    """The error for data whose classes are not the model's. `index` is the set's position, if there are several."""
    if index is not None:
        return LansegError(map_to_write(dataset, {}, model, f"data.sets.{index + 1}.class_map"))
    return LansegError(
        f"The model's classes ({', '.join(model.names)}) are not those of {dataset.root} "
        f"({', '.join(dataset.classes.names)}). If its labels number the same classes, name them: "
        f"{as_setting('data.classes', list(model.names))}"
    )


def _listed_lanes(root: Path, metadata: Metadata) -> Dataset:
    """An empty CULane data set for --list, which names the images itself, so the folder needs no layout."""
    dataset = Dataset(root, "culane", Classes.from_names(["background", "lane"]), _draw_lines, ())
    unused, bit_depth = {"data": "--list names the images"}, metadata.config.data.bit_depth
    return dataclasses.replace(dataset, bit_depth=bit_depth, unused_keys=unused, path=str(root.resolve()))


def _draw_lines(sample: Sample, frame: Size) -> np.ndarray:
    return draw_slots(read_lanes(lanes_file(sample)), frame, DEFAULT_WIDTH, (1, 1))


def _joined(parts: Sequence[Selection], names: Sequence[str]) -> Selection:
    sets, notes = with_same_classes([part.dataset for part in parts])
    named = list(zip(names, parts, strict=True))
    return Selection(
        join(sets),
        [renamed(sample, name, index) for index, (name, part) in enumerate(named) for sample in part.samples],
        [[keep for (keep,) in of_model] for of_model in zip(*(part.keep_crop for part in parts), strict=True)],
        [part.reasons[0] for part in parts],
        [*(f"{name}: {note}" for name, part in named for note in part.notes), *notes],
    )


# What a model has seen of one data set


def _fingerprinter(bit_depth: int | None) -> Fingerprints:
    """A function that fingerprints samples on demand, and reads each image only once."""

    @functools.cache
    def read(image: str) -> np.ndarray:
        try:
            return fingerprint_of_file(image, bit_depth)
        except LansegError:  # Scoring reports it, if the frame is chosen.
            return np.zeros(FINGERPRINT_BYTES, np.uint8)

    def fingerprints(samples: Sequence[Sample]) -> np.ndarray:
        found = ordered_map(read, [sample.image for sample in samples], worker_count())
        return np.array(list(counted(found, len(samples), "Identifying frames")), np.uint8)

    return fingerprints


class _Seen:
    """Which frames of a data set a model has seen: by fingerprint, or by val.txt's names if it stores none."""

    def __init__(self, model: Model, dataset: Dataset, path: Path | None, fingerprints: Fingerprints) -> None:
        self.metadata, self.frames = model.metadata, model.metadata.frames
        self._dataset, self._fingerprints, self._pool = dataset, fingerprints, [*dataset.val, *dataset.train]
        self.is_own = is_own_data(model.metadata, path)
        """Whether the data is at the path that the model was trained from."""
        present = set(map(_listed_name, self._pool))
        lists = _validation_names(model, Path(dataset.path))
        self._names = min(lists, key=lambda names: len(names - present), default=set())
        self.absent = sorted(self._names - present)

    def is_trained(self, samples: Sequence[Sample], is_alone: bool) -> np.ndarray:
        if self.frames is None:
            names = set(map(_listed_name, self._dataset.train)) - self._names if self.is_own and self._names else set()
            return np.array([_listed_name(each) in names for each in samples], bool)
        trained, validated = self.frames.get("trained", "trained_earlier"), self.frames.get("validated")
        if not len(trained):
            return np.zeros(len(samples), bool)
        # The nearest match decides, and the first on a tie. With data.keep_copies, validation frames come first.
        first = validated if self.metadata.config.data.keep_copies and is_alone else validated[:0]
        nearest = find_copies(self._fingerprints(samples), np.concatenate([first, trained, validated]))
        return (len(first) <= nearest) & (nearest < len(first) + len(trained))

    @functools.cached_property
    def is_own_or_copy(self) -> bool:
        """Whether the data is the model's own, or a copy of it, judging by a few evenly spaced frames."""
        if self.is_own or self.frames is None:
            return self.is_own
        probes = evenly(self._dataset.train, _PROBED_FRAMES)
        return bool((find_copies(self._fingerprints(probes), self.frames.get("trained")) >= 0).any())

    def validation_frames(self, split: str | None) -> list[Sample]:
        """The run's validation frames, if the data is the run's own or a copy of it."""
        if self._dataset.val and (split or not self.is_own):
            return []
        # A list may have one image in both splits. The sample in the validation split comes first, and wins.
        in_val = set(map(_listed_name, self._dataset.val))
        rest = (each for each in self._dataset.train if _listed_name(each) not in in_val)
        listed = [each for each in (*self._dataset.val, *rest) if _listed_name(each) in self._names]
        if self.is_own and listed:
            return listed
        if self.frames is None:
            # Other data may number its frames alike, so names alone count only if --split asks.
            return listed if split and not self.absent else []
        if not self.is_own_or_copy:
            return []
        validated = self.frames.get("validated")
        if listed and not self.absent and (find_copies(self._fingerprints(listed), validated) >= 0).all():
            return listed
        self.absent = []
        nearest = find_copies(validated, self._fingerprints(self._pool))
        found = [self._pool[index] for index in np.unique(nearest[nearest >= 0]).tolist()]
        return found if self.is_own or 2 * len(found) >= len(validated) else []


def _validation_names(model: Model, path: Path) -> list[set[str]]:
    """The names in the run's val.txt, for each of the run's data sets that the one at `path` could be."""
    if not model.run:
        return []
    rows = list(filter(None, (model.run / "val.txt").read_text("utf-8-sig", "replace").split("\n")))
    name, own = settings_for_set(model.metadata, path)[1], model.metadata.config.data.paths
    starts = [as_line(f"{each}/") for each in ([name] if name else set_names(own))] if len(own) > 1 else [""]
    return [{_REPEAT.sub("", row.removeprefix(start)) for row in rows if row.startswith(start)} for start in starts]


def _listed_name(sample: Sample) -> str:
    return as_line(_REPEAT.sub("", sample.name))


# Choosing from one data set


def _choose(
    models: Sequence[Model], dataset: Dataset, path: Path | None, split: str | None, list_file: Path | None
) -> Selection:
    fingerprints = _fingerprinter(dataset.bit_depth)
    seen = [_Seen(model, dataset, path, fingerprints) for model in models]

    def untrained(samples: Sequence[Sample]) -> list[Sample]:
        is_trained = np.any([each.is_trained(samples, len(seen) == 1) for each in seen], axis=0)
        return [sample for sample, skipped in zip(samples, is_trained, strict=True) if not skipped]

    notes: list[str] = []
    if list_file:
        chosen: Sequence[Sample] = [Sample(name, str(dataset.root / name)) for name in listed_images(list_file)]
        dataset, reason = dataclasses.replace(dataset, read_label=_draw_lines), f"those in {list_file.name}"
    else:
        chosen, reason = _candidates(dataset, seen, path, split, notes)
    who = "the model" if len(models) == 1 else "one of the models"
    samples = chosen if split in ("train", "all") else untrained(chosen)
    if not samples and not split and not list_file:
        chosen, reason = _of_split(dataset, "all"), "all that were not trained on"
        samples = untrained(chosen)
    if not samples:
        raise LansegError(
            f"All {len(chosen):,} images to score in {dataset.root} are frames that {who} was trained on, so the "
            "score would be too high. Give --data other frames, or score these anyway with --split all."
        )
    if skipped := len(chosen) - len(samples):
        notes.append(f"Skipped {skipped:,} of {len(chosen):,} images, which {who} was trained on.")
    keep_crop = [[each.frames is None or each.is_own_or_copy] for each in seen]
    return Selection(dataset, samples, keep_crop, [reason], notes)


def _candidates(
    dataset: Dataset, seen: Sequence[_Seen], path: Path | None, split: str | None, notes: list[str]
) -> tuple[Sequence[Sample], str]:
    """The requested frames, and a phrase that describes them. `dataset` has only its own splits."""
    if split in ("test", "all"):
        return _of_split(dataset, split), f"--split {split}"
    is_own = any(each.is_own for each in seen)
    named = split_of(path.name) if path and path.is_file() and dataset.format != "yolo" else None
    if named and getattr(dataset, named) and path and not (split or is_own):
        return _of_split(dataset, named), f"those in {path.name}"

    if held_out := {id(sample) for each in seen for sample in each.validation_frames(split)}:
        if split == "train":
            rest = [sample for sample in dataset.train if id(sample) not in held_out]
            return _of_split(dataclasses.replace(dataset, train=rest), split), "all but the run's validation frames"
        if absent := sorted({name for each in seen if each.is_own for name in each.absent}):
            notes.append(f"These validation images are missing or excluded, so they are not scored: {some_of(absent)}.")
        if added := [sample.name for sample in dataset.val if id(sample) not in held_out]:
            notes.append(f"The validation split also has {some_of(added)}. --split val scores it as it is now.")
        samples = [sample for sample in (*dataset.val, *dataset.train) if id(sample) in held_out]
        return samples, "the run's validation frames" if len(seen) == 1 else "the runs' validation frames"
    if not (split and dataset.val) and (gone := [each.absent[0] for each in seen if each.is_own and each.absent]):
        raise LansegError(
            f"{dataset.root} has none of the images that the run's val.txt names, such as {gone[0]}. "
            "Restore them, or score what is there with --split all."
        )

    if not dataset.val and any(each.frames is None and not each.metadata.geometry.any_camera for each in seen):
        notes.append(
            "This model does not list its training frames, so they may be among those that are scored. "
            "If this is the run's data in a new place, give --weights the run folder, and add --split val."
        )
    if not (dataset.val or split or is_own):
        return _of_split(dataset, "all"), "all of them, since there is no validation split"
    if dataset.train and not dataset.val:
        [checked] = examine_and_split([dataset])
        notes += checked.dataset.notes[len(dataset.notes) :]
        train, val = (checked.at(checked.splits[name]) for name in ("train", "val"))
        dataset = dataclasses.replace(dataset, train=train, val=val)
    return _of_split(dataset, split or "val"), f"--split {split}" if split else "its validation split"


def _of_split(dataset: Dataset, split: str) -> Sequence[Sample]:
    """The samples of a split. `all` leaves out a test split that has no labels."""
    if not any(sample.label for sample in dataset.test):
        if dataset.test and (split == "test" or not (dataset.train or dataset.val)):
            raise LansegError(
                f"The test images of {dataset.root} have no labels, so they cannot be scored. Write a submission with "
                "`lanseg infer --format NAME`, and score it with "
                "`lanseg eval --format NAME --truth LABELS --pred FILE`."
            )
        dataset = dataclasses.replace(dataset, test=())
    splits: Iterable[str] = SPLITS if split == "all" else [split]
    if not (samples := [sample for name in splits for sample in getattr(dataset, name)]):
        others = " or ".join(f"--split {name}" for name in SPLITS if getattr(dataset, name)) or "other data"
        raise LansegError(f"{dataset.root} has no usable image with a label for --split {split}. Try {others}.")
    return samples
