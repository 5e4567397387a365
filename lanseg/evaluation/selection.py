"""Choosing the frames to score. One that a model was trained on is scored only if `--split` asks for it."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lanseg.checkpoint import CHECKPOINT_FILE, RUN_CONFIG_FILE, Metadata, find_checkpoint, is_hidden
from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.config.load import load_config
from lanseg.config.request import Request, as_assignments
from lanseg.config.schema import Config
from lanseg.data.check.survey import SPLITS, examine_and_split
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.discovery.source import some_of, split_of
from lanseg.data.fingerprint import FINGERPRINT_BYTES, find_copies, fingerprint_of_file
from lanseg.data.formats.culane import read_lanes
from lanseg.data.labels.class_names import map_to_write
from lanseg.data.labels.slots import DEFAULT_WIDTH, draw_slots
from lanseg.data.memo import worker_count
from lanseg.data.sets import join, refuse_stray_sets, renamed, set_names
from lanseg.evaluation.labels import (
    ClassRule,
    OtherClasses,
    is_own_data,
    metadata_for_set,
    open_for_model,
    with_same_classes,
)
from lanseg.evaluation.metrics.culane import lanes_file, listed_images
from lanseg.system.errors import LansegError, unknown_name
from lanseg.system.pool import ordered_map
from lanseg.system.progress import counted

_REPEAT = re.compile(r"#\d+$")
_PROBED_FRAMES = 16


@dataclass(frozen=True)
class Model:
    metadata: Metadata
    path: Path

    @functools.cached_property
    def run(self) -> Path | None:
        """The run folder that it is in. An export is in none."""
        try:
            file = find_checkpoint(self.path).absolute()
        except LansegError:
            return None
        run = file.parent.parent
        if run.name == "checkpoints" and not (run / RUN_CONFIG_FILE).is_file():
            run = run.parent
        is_run = (run / RUN_CONFIG_FILE).is_file() and (run / "val.txt").is_file()
        return run if is_run and file.name == CHECKPOINT_FILE else None


class Selection(NamedTuple):
    dataset: Dataset
    samples: Sequence[Sample]
    keep_crop: Sequence[Sequence[bool]]
    """For each model and each data set, whether the model's own crop is known to be right."""
    reasons: Sequence[str]
    """For each data set, why those frames. This and `notes` hold no path, so pages may show them."""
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
    classes: ClassRule = "same",
) -> Selection:
    """The same frames for all `models`. With no `paths`, the data is that of a model's run."""
    if split not in (None, *SPLITS, "all"):
        raise unknown_name("split", str(split), (*SPLITS, "all"))
    # The labels are read with the settings of the model that knows the data best.
    lead = min(
        models,
        key=lambda model: (
            sum(not is_own_data(model.metadata, each) for each in paths),
            not model.run,
            model.metadata.geometry.any_camera,
            any(map(is_hidden, model.metadata.config.data.paths)),
        ),
    )
    metadata = lead.metadata
    if metadata.geometry.any_camera:  # A starter has no data of its own, and is for any classes.
        if not paths:
            raise LansegError("A starter model has no data of its own. Say what to score with --data PATH.")
        metadata, classes = metadata.model_copy(update={"config": Config()}), "any" if classes == "same" else classes
    asked = load_config(request.recipe, {"data.path": [str(path) for path in paths] or None}, request.assignments).data
    wanted = asked.paths or metadata.config.data.paths
    refuse_stray_sets(asked.with_paths(wanted))
    if len(wanted) > 1 and (list_file or classes == "own"):
        raise LansegError(f"--format scores one data set. Choose with --data: {', '.join(wanted)}.")
    parts = []
    for index, path in enumerate(wanted or [None]):
        if path and not asked.paths and is_hidden(path):
            raise LansegError(f"{lead.path} does not store where its data is. Say what to score with --data PATH.")
        if path and not asked.paths and not Path(path).exists():
            raise LansegError(f"The run's data is no longer at {path}. Say what to score with --data PATH.")
        own = {f"data.{key}": value for key, value in asked.own_reading(index).items()}
        own |= {"data.path": path, "data.sets": None} if len(wanted) > 1 else {}
        narrowed = Request(request.recipe, assignments=[*request.assignments, *as_assignments(own)])
        given = Path(path) if path and (paths or len(wanted) > 1) else None
        try:
            dataset = _open(metadata_for_set(metadata, given)[0], given, narrowed, list_file, classes)
        except OtherClasses as error:
            if len(wanted) == 1:
                raise
            key = f"data.sets.{index + 1}.class_map"
            raise LansegError(map_to_write(error.dataset, {}, metadata.classes, key)) from None
        parts.append(_choose(models, lead, dataset, given, split, list_file))
    selection = parts[0] if len(parts) == 1 else _joined(parts, set_names(wanted))
    request.warn_unused(selection.dataset.unused_keys, reads=("data",))
    return selection


def as_line(name: str) -> str:
    """As val.txt has it: line breaks, and bytes that are not UTF-8, are escaped."""
    return name.replace("\n", r"\n").replace("\r", r"\r").encode("utf-8", "backslashreplace").decode()


def _open(metadata: Metadata, path: Path | None, request: Request, list_file: Path | None, rule: ClassRule) -> Dataset:
    if list_file and path:
        dataset = Dataset(path, "culane", Classes.from_names(["background", "lane"]), _draw_lines, ())
        unused, bit_depth = {"data": "--list names the images"}, metadata.config.data.bit_depth
        return dataclasses.replace(dataset, bit_depth=bit_depth, unused_keys=unused, path=str(path.resolve()))
    try:
        dataset = open_for_model(metadata, path, request.recipe, request.assignments, same_classes=rule != "own")
    except LansegError:
        if rule != "any":
            raise
        dataset = open_for_model(metadata, path, request.recipe, request.assignments, same_classes=False)
    return dataclasses.replace(dataset, read_label=_draw_lines) if list_file else dataset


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


@dataclass
class _Fingerprints:
    """Only the images that are asked about are read, and each of them once."""

    bit_depth: int | None
    _known: dict[str, np.ndarray] = field(default_factory=dict)

    def __call__(self, samples: Sequence[Sample]) -> np.ndarray:
        new = list({sample.image for sample in samples} - self._known.keys())
        read = counted(ordered_map(self._read, new, worker_count()), len(new), "Identifying frames")
        self._known.update(zip(new, read, strict=True) if new else ())
        return np.array([self._known[sample.image] for sample in samples], np.uint8).reshape(-1, FINGERPRINT_BYTES)

    def _read(self, image: str) -> np.ndarray:
        try:
            return fingerprint_of_file(image, self.bit_depth)
        except LansegError:  # Scoring reports it, if the frame is chosen.
            return np.zeros(FINGERPRINT_BYTES, np.uint8)


class _Seen:
    """Frames are known by their content. Of a model that does not list its frames, only val.txt's names are known."""

    def __init__(self, model: Model, dataset: Dataset, is_own: bool, fingerprints: _Fingerprints, alone: bool) -> None:
        self.frames, self._dataset, self._fingerprints = model.metadata.frames, dataset, fingerprints
        self.is_own = is_own
        """Whether the data is at the path that the model was trained from."""
        self._is_alone, self._keeps_copies = alone, model.metadata.config.data.keep_copies
        self._pool = [*dataset.val, *dataset.train]
        present = set(map(_listed_name, self._pool))
        lists = _validation_names(model, Path(dataset.path))
        self.names = min(lists, key=lambda names: len(names - present), default=set())
        self.absent = sorted(self.names - present)

    def is_trained(self, samples: Sequence[Sample]) -> np.ndarray:
        if self.frames is None:
            # Alone, such a model keeps the scores that it always had.
            held_out = {*self.names, *map(_listed_name, self._dataset.test)}
            is_known = self.is_own and bool(self.names) and not self._is_alone
            return np.array([is_known and _listed_name(each) not in held_out for each in samples], bool)
        trained, validated = self.frames.get("trained", "trained_earlier"), self.frames.get("validated")
        if not len(trained):
            return np.zeros(len(samples), bool)
        # The nearest wins, and the first of equals. With data.keep_copies, the user chose to validate on copies.
        first = validated if self._keeps_copies and self._is_alone else validated[:0]
        nearest = find_copies(self._fingerprints(samples), np.concatenate([first, trained, validated]))
        return (len(first) <= nearest) & (nearest < len(first) + len(trained))

    @functools.cached_property
    def is_copy(self) -> bool:
        """Whether the data has frames that the model itself was trained on, by a few that are spread over it."""
        if self.frames is None or not len(trained := self.frames.get("trained")):
            return False
        probes = self._dataset.train[:: len(self._dataset.train) // _PROBED_FRAMES + 1]
        return bool((find_copies(self._fingerprints(probes), trained) >= 0).any())

    def validation_frames(self, split: str | None) -> list[Sample]:
        """Those of the run, if the data is the run's own or a copy of it."""
        has_split = bool(self._dataset.val)
        if has_split and (split or not self.is_own):
            return []
        listed = [each for each in self._pool if _listed_name(each) in self.names]
        if in_split := {_listed_name(each) for each in self._dataset.val} & self.names:
            # A list may have one image in both splits.
            val = set(map(id, self._dataset.val))
            listed = [each for each in listed if id(each) in val or _listed_name(each) not in in_split]
        if self.frames is None:
            # Other data may number its frames alike, so names alone count only if --split asks.
            return listed if self.is_own or (split and not self.absent) else []
        validated = self.frames.get("validated")
        if not self.is_own and not self.is_copy:
            return []
        is_validated = find_copies(self._fingerprints(listed), validated) >= 0
        if listed and (self.is_own or (is_validated.all() and not self.absent)):
            return listed
        self.absent = []
        nearest = find_copies(validated, self._fingerprints(self._pool))
        found = [self._pool[index] for index in np.unique(nearest[nearest >= 0]).tolist()]
        return found if self.is_own or 2 * len(found) >= len(validated) else []


def _validation_names(model: Model, path: Path) -> list[set[str]]:
    """From the run's val.txt, for each of its data sets that the one at `path` may be."""
    if not model.run:
        return []
    rows = list(filter(None, (model.run / "val.txt").read_text("utf-8-sig", "replace").split("\n")))
    prefix, own = metadata_for_set(model.metadata, path)[1], model.metadata.config.data.paths
    starts = map(as_line, [prefix] if prefix or len(own) < 2 else [f"{name}/" for name in set_names(own)])
    return [{_REPEAT.sub("", row.removeprefix(start)) for row in rows if row.startswith(start)} for start in starts]


def _listed_name(sample: Sample) -> str:
    return as_line(_REPEAT.sub("", sample.name))


# Choosing from one data set


def _choose(
    models: Sequence[Model], lead: Model, dataset: Dataset, path: Path | None, split: str | None, list_file: Path | None
) -> Selection:
    """`path` is None for the `lead` model's own data."""
    fingerprints, place = _Fingerprints(dataset.bit_depth), path or Path(dataset.path)
    seen = [
        _Seen(
            model,
            dataset,
            is_own_data(model.metadata, path if model is lead else place),
            fingerprints,
            len(models) == 1,
        )
        for model in models
    ]

    def untrained(samples: Sequence[Sample]) -> list[Sample]:
        is_trained = np.any([each.is_trained(samples) for each in seen], axis=0)
        return [sample for sample, skipped in zip(samples, is_trained, strict=True) if not skipped]

    notes: list[str] = []
    if list_file:
        chosen: Sequence[Sample] = [Sample(name, str(dataset.root / name)) for name in listed_images(list_file)]
        reason = f"those in {list_file.name}"
    else:
        chosen, reason = _candidates(dataset, seen, path, split, notes)
    who = "the model" if len(models) == 1 else "one of the models"
    samples = chosen if split in ("train", "all") else untrained(chosen)
    if not samples and not split and not list_file:
        chosen, reason = _of_split(dataset, "all"), "all that are left"
        samples = untrained(chosen)
    if not samples:
        raise LansegError(
            f"All {len(chosen):,} images to score in {dataset.root} are frames that {who} was trained on, so the "
            "score would be too high. Give --data other frames, or score these anyway with --split all."
        )
    if skipped := len(chosen) - len(samples):
        notes.append(f"Skipped {skipped:,} of {len(chosen):,} images, which {who} was trained on.")
    keep_crop = [[each.frames is None or each.is_own or each.is_copy] for each in seen]
    return Selection(dataset, samples, keep_crop, [reason], notes)


def _candidates(
    dataset: Dataset, seen: Sequence[_Seen], path: Path | None, split: str | None, notes: list[str]
) -> tuple[Sequence[Sample], str]:
    """The frames that were asked for, and why those. `dataset` has only the splits that its files give."""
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
            notes.append(f"Validation images that are gone or left out are not scored: {some_of(absent)}.")
        if added := [sample.name for sample in dataset.val if id(sample) not in held_out]:
            notes.append(f"The validation split also has {some_of(added)}. --split val scores it as it is now.")
        samples = [sample for sample in (*dataset.val, *dataset.train) if id(sample) in held_out]
        return samples, "the run's validation frames" if len(seen) == 1 else "the runs' validation frames"
    if not (split and dataset.val) and (gone := [each.absent[0] for each in seen if each.is_own and each.absent]):
        raise LansegError(
            f"{dataset.root} has none of the images that the run's val.txt names, such as {gone[0]}. "
            "Restore them, or score what is there with --split all."
        )

    unknown = [each for each in seen if each.frames is None]
    if not (dataset.val or split or is_own):
        if any(each.names and not each.absent for each in unknown):
            notes.append(
                "This model does not list its training frames, and the data has every image that its val.txt names. "
                "If it is the run's data in a new place, this score includes training images: add --split val."
            )
        return _of_split(dataset, "all"), "all of it, as it has no validation split"
    if dataset.train and not dataset.val:
        [findings] = examine_and_split([dataset])
        notes += findings.dataset.notes[len(dataset.notes) :]
        if any(each.is_own for each in unknown):
            notes.append("The run's val.txt is not at hand. If files were added since, some may be training images.")
        train, val = (findings.at(findings.splits[name]) for name in ("train", "val"))
        dataset = dataclasses.replace(dataset, train=train, val=val)
    return _of_split(dataset, split or "val"), f"--split {split or 'val'}"


def _of_split(dataset: Dataset, split: str) -> Sequence[Sample]:
    """`all` is every sample, except those of a test split that has no labels."""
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
