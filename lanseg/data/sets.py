"""Joins several data sets. Each sample keeps the index of its set, which has its own label reader and crop."""

from __future__ import annotations

import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lanseg.classes import Classes
from lanseg.config.data import DataConfig, find_set, home_of
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, LabelReader, Lines, Sample, read_lines
from lanseg.data.discovery import pairing
from lanseg.data.discovery.pairing import folder_of, is_held_out, role_of
from lanseg.data.discovery.source import OTHER_FOLDERS, Source
from lanseg.data.formats import open_dataset
from lanseg.data.formats.patterns import guess_layouts, is_mask
from lanseg.data.labels.class_names import (
    declared_classes,
    declared_scheme,
    folded,
    map_classes,
    mismatch,
    with_kinds_and_flips,
    with_lines,
)
from lanseg.system.errors import LansegError, quoted
from lanseg.system.names import shortest_tails


@dataclass(frozen=True)
class _BySet:
    readers: tuple[LabelReader, ...]

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        return self.readers[sample.set](sample, frame)

    def lines(self, sample: Sample) -> Lines | None:
        return read_lines(self.readers[sample.set], sample)


def set_names(paths: Sequence[str]) -> list[str]:
    """Each set's folder name, with as many parent folders as are needed to make it unique."""
    real = [os.path.realpath(Path(path).expanduser()) for path in paths]
    if twice := [path for path, place in zip(paths, real, strict=True) if real.count(place) > 1]:
        raise LansegError(f"--data has {twice[0]} twice. Give it once: data.sets.N.weight samples a set more often.")
    homes = [str(home_of(path)) for path in paths]
    return shortest_tails([home if homes.count(home) == 1 else place for home, place in zip(homes, real, strict=True)])


def refuse_unknown_sets(config: DataConfig) -> None:
    if extra := sorted(number for number in config.sets if number > len(config.paths)):
        raise LansegError(f"data.sets.{extra[0]} is for a set that does not exist: --data gives {len(config.paths)}.")


def read_sets(config: DataConfig) -> list[Dataset]:
    """Every set of `config` in its own splits, all with the same classes."""
    refuse_unknown_sets(config)
    if len(config.paths) < 2:
        return [open_dataset(config.of_set(0) if config.paths else config)]
    if config.class_map:
        raise LansegError("With several --data, each has its own map: write data.sets.N.class_map, counting from 1.")
    set_names(config.paths)
    sets = list(_with_one_list_of_classes(config))
    lines = {number for each in sets for number, kind in enumerate(each.classes.kinds) if kind == "line"}
    classes = with_kinds_and_flips(with_lines(sets[0].classes, lines), config)
    return [dataclasses.replace(each, classes=classes, config=config.of_set(at)) for at, each in enumerate(sets)]


def _with_one_list_of_classes(config: DataConfig) -> Iterator[Dataset]:
    declared = None if declared_scheme(config) else declared_classes(config)
    wanted, first = declared, None
    for index in range(len(config.paths)):
        own, key = config.of_set(index), f"data.sets.{index + 1}.class_map"
        class_map = own.class_map or {}
        # Merge the markings while reading, since some masks cannot be read as separate classes.
        is_merged = declared and len(declared) == 2 and not class_map
        classes = own.classes if is_merged or not declared else None
        try:
            dataset = open_dataset(own.replace(classes=classes, class_map=None, kinds=None, flip_pairs=None))
        except LansegError as error:
            raise LansegError(
                f"Data set {index + 1}, {own.path}: {error}\nA key of `data` is for every set. For this one alone, "
                f"write data.sets.{index + 1}.KEY."
            ) from None
        if first and not (declared or class_map):
            alone = dataset.classes
            if {*map(folded, alone.names[1:])} < {*map(folded, first[1].names[1:])}:
                # The set with more classes is the one that needs a map.
                raise mismatch(first[0], config.of_set(0).class_map or {}, alone, "data.sets.1.class_map")
        mapped = map_classes(dataset, class_map, wanted, key, is_declared=bool(declared))
        wanted = wanted or mapped.classes
        first = first or (dataset, mapped.classes)
        yield mapped


def config_of_set(config: DataConfig, index: int, classes: Classes) -> DataConfig:
    """Settings that open one of several sets by itself, with the `classes` that `read_sets` gave it."""
    own = config.of_set(index)
    if declared_scheme(config) or (config.classes and len(classes) == 2 and not own.class_map):
        return own
    return own.replace(classes=list(classes.names), class_map=own.class_map or {})


def config_of_path(config: DataConfig, path: Path, classes: Classes) -> tuple[DataConfig, str]:
    """The settings and the name of the set at `path`, in a run with several sets. Other data has an empty name."""
    if (index := find_set(path, config.paths)) is not None:
        return config_of_set(config, index, classes), set_names(config.paths)[index]
    # A list of every set's classes would rename those of other data by their order.
    kept = config.classes if len(classes) == 2 or declared_scheme(config) else None
    return config.replace(path=None, sets={}, classes=kept), ""


def join(sets: Sequence[Dataset]) -> Dataset:
    """Join sets that have the same classes. Sample names and notes get their set's name as a prefix."""
    if len(sets) == 1:
        return sets[0]
    named = dict(zip(set_names([each.path for each in sets]), sets, strict=True))
    if len(depths := {each.bit_depth for each in sets if each.bit_depth}) > 1:
        raise LansegError(
            f"The data sets' 16-bit images fill {' and '.join(map(str, sorted(depths)))} bits, and a model reads all "
            f"alike. Convert them, or give one depth: --set {quoted(f'data.bit_depth={max(depths)}')}."
        )
    train, val, test = (
        [
            renamed(sample, name, index)
            for index, (name, each) in enumerate(named.items())
            for sample in getattr(each, split)
        ]
        for split in ("train", "val", "test")
    )
    return Dataset(
        Path(os.path.commonpath([each.root for each in sets])),
        ", ".join(dict.fromkeys(each.format for each in sets)),
        sets[0].classes,
        _BySet(tuple(each.read_label for each in sets)),
        train,
        val,
        test,
        notes=tuple(f"{name}: {note}" for name, each in named.items() for note in each.notes),
        bit_depth=max(depths, default=None),
        unused_keys=_unused_keys(sets),
        config=sets[0].config,
        sets=named,
    )


def _unused_keys(sets: Sequence[Dataset]) -> dict[str, str]:
    keys = {key: why for key, why in sets[0].unused_keys.items() if all(key in each.unused_keys for each in sets)}
    for number, each in enumerate(sets, 1):
        keys |= {key.replace("data.", f"data.sets.{number}.", 1): why for key, why in each.unused_keys.items()}
    return keys


def renamed(sample: Sample, set_name: str, index: int) -> Sample:
    group = sample.group and f"{set_name}/{sample.group}"
    return dataclasses.replace(sample, name=f"{set_name}/{sample.name}", group=group, set=index)


@dataclass(frozen=True)
class Reserved:
    """The resolved paths of files that must not be trained on: held-out images, and masks."""

    held_out: set[str]
    masks: set[str]

    def __contains__(self, path: object) -> bool:
        real = os.path.realpath(str(path))
        return real in self.held_out or real in self.masks


def reserved_files(inputs: Sequence[str], known: Sequence[Dataset] = ()) -> Reserved:
    """The held-out images and masks of the `known` data sets, and of any folder in `inputs`."""
    held_out, masks, sets = list[str](), list[str](), list(known)
    for folder in filter(Path.is_dir, (Path(each).expanduser().absolute() for each in inputs)):
        source = Source(folder, config := for_listing(DataConfig(path=str(folder))))
        held_out += [
            source.path(name)
            for name in source.files
            if source.split_of_folder(folder_of(name)) in ("val", "test") or is_held_out(folder_of(name))
        ]
        masks += _masks_in(source)
        try:
            sets.append(open_dataset(config))
        except LansegError:
            masks += [source.path(name) for _, layout in guess_layouts(source) for name in layout.labels]
    for each in sets:
        held_out += [sample.image for sample in (*each.val, *each.test)]
        held_out += [str(each.root / name) for name in each.skipped.get(OTHER_FOLDERS, ())]
        masks += [sample.label for sample in each.samples if sample.label]
    return Reserved(set(map(os.path.realpath, held_out)), set(map(os.path.realpath, masks)))


def _masks_in(source: Source) -> Iterator[str]:
    """The mask files. One file of each folder is opened, since a name such as to_label may also be for frames."""
    by_name = set(pairing.separate(source.images)[1])
    groups = defaultdict(list)
    for name in source.images:
        if name in by_name or "mask" in map(role_of, folder_of(name).split("/")):
            groups[folder_of(name), name in by_name].append(source.path(name))
    for paths in groups.values():
        if is_mask(paths[0]):
            yield from paths


def for_listing(config: DataConfig) -> DataConfig:
    """Settings that list a data set's frames even while it is being labelled."""
    return config.replace(use_drafts=True, empty_frames="negative", first_is_background=True)
