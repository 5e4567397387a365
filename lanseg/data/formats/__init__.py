"""Recognising a data set as it was downloaded, and opening it."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from lanseg.classes import Classes
from lanseg.config.data import DataConfig
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.discovery.pairing import role_of
from lanseg.data.discovery.source import Format, Source, as_setting, folder_of, natural_order, some_of, split_of
from lanseg.data.formats import (
    apollo,
    bdd100k,
    coco,
    culane,
    curvelanes,
    cvat,
    folders,
    labelme,
    lists,
    stated,
    tusimple,
    yolo,
)
from lanseg.data.formats.advice import ARCHIVES, explain, what_is_there
from lanseg.data.formats.drafts import HOW_TO_CONFIRM
from lanseg.data.labels.class_names import declared_classes, declared_scheme, map_classes, with_flip_pairs
from lanseg.data.memo import read_each
from lanseg.media.images import own_bit_depth
from lanseg.system.errors import LansegError, unknown_name

# The first that recognises the data reads it, so the particular come before the general.
FORMATS: dict[str, Format] = {
    "tusimple": tusimple,
    "culane": culane,
    "curvelanes": curvelanes,
    "bdd100k": bdd100k,
    "apollo": apollo,
    "yolo": yolo,
    "coco": coco,
    "labelme": labelme,
    "list": lists,
    "folders": folders,
    "cvat": cvat,  # A folder of masks that was made from the XML is what its owner means to train on.
}

_BYSTANDERS = (*ARCHIVES, ".md", ".pdf", "license", "readme", "readme.txt", ".ini")
_MAY_BE_DEEP = (".png", ".tif", ".tiff", ".ppm", ".pgm")
# A stretch of empty frames is long from this fraction of its split, within these counts.
_LONG_STRETCH, _SHORTEST_LONG_STRETCH, _ALWAYS_LONG_STRETCH = 0.15, 5, 100


def open_dataset(config: DataConfig) -> Dataset:
    """The samples and classes at `config.path`, in the splits that the data gives.

    Files are found here. `check_dataset` reads them, and makes a validation split if there is none.
    """
    # With a map, the data's own classes are read first.
    declared = None if config.class_map is None or declared_scheme(config) else declared_classes(config)
    source = _open_source(config.replace(classes=None) if declared else config)
    if config.format and config.format not in FORMATS:
        raise LansegError(f"data.format: {unknown_name('format', config.format, FORMATS)}")
    dataset = _exclude(stated.read(source) if config.images or config.labels else _recognise(source), source)
    dataset = _without_empty(_without_drafts(dataset, config), config)
    if config.class_map is not None:
        dataset = map_classes(dataset, config.class_map, declared, "data.class_map", is_declared=bool(declared))
    path = os.path.realpath(os.path.expanduser(config.paths[0]))  # noqa: PTH111
    dataset = dataclasses.replace(
        dataset, classes=with_stated_traits(dataset.classes, config), path=path, config=config
    )
    if config.keep_copies and not dataset.val and len({sample.image for sample in dataset.train}) == 1:
        dataset = dataclasses.replace(dataset, val=dataset.train)
    counts = f"{len(dataset.train):,} train, {len(dataset.val):,} val, {len(dataset.test):,} test"
    unused = {"data.val_share": "the data has its own validation split"} if dataset.val else {}
    dataset = _with(dataset, unused=unused, split=f"the data's own: {counts}")
    if config.format and config.images:
        dataset = _with(dataset, unused={"data.format": "the suffix of data.labels decides"})
    why = dataset.decisions["format"] + (", and data.format says so" if config.format == dataset.format else "")
    return _name_repeats(_with_bit_depth(_with(dataset, format=f"{dataset.format}, since {why}"), config))


def with_stated_traits(classes: Classes, config: DataConfig) -> Classes:
    if config.flip_pairs is not None:
        classes = with_flip_pairs(classes, config.flip_pairs)
    try:
        return classes.with_kinds(config.kinds or {})
    except LansegError as error:
        raise LansegError(f"data.kinds: {error}") from None


def _recognise(source: Source) -> Dataset:
    if (name := _detect(source)) is None:
        raise _unrecognised(source)
    _refuse_several(source)
    dataset = FORMATS[name].read(source)
    if not (dataset.train or dataset.val or dataset.test):
        expected = f"Expected: {FORMATS[name].LAYOUT}{'' if source.file else what_is_there(source)}"
        raise LansegError(f"{source.config.path} looks like {name} data, but has no samples. {expected}")
    return dataset


def _with(dataset: Dataset, unused: Mapping[str, str] | None = None, **decisions: str) -> Dataset:
    return dataclasses.replace(
        dataset, unused_keys={**dataset.unused_keys, **(unused or {})}, decisions={**dataset.decisions, **decisions}
    )


def _keeping(dataset: Dataset, stays: Callable[[Sample], bool]) -> tuple[Dataset, list[str]]:
    """The data set with only these samples, and the names of the others."""
    splits = dataset.train, dataset.val, dataset.test
    train, val, test = (list(filter(stays, split)) for split in splits)
    gone = [sample.name for split in splits for sample in split if not stays(sample)]
    return dataclasses.replace(dataset, train=train, val=val, test=test), gone


def _without_drafts(dataset: Dataset, config: DataConfig) -> Dataset:
    """A model that trains on its own drafts learns its mistakes, and scores perfectly on them."""
    dataset, drafts = _keeping(dataset, lambda sample: sample.state != "draft" or bool(config.use_drafts))
    how = f"To confirm one that is right as it is, {HOW_TO_CONFIRM.get(dataset.format)}."
    if drafts and not (dataset.train or dataset.val or dataset.test):
        raise LansegError(
            f"{dataset.root} has no labels yet: its {len(drafts):,} frames are a model's drafts, which nobody has "
            f"changed or confirmed. Correct them. {how} If you have checked them all, add:\n"
            f"  {as_setting('data.use_drafts', True)}"
        )
    note = f"Drafts that nobody has changed or confirmed are skipped ({len(drafts):,}): {some_of(drafts)}. {how}"
    return dataset.skipping("unconfirmed drafts", drafts, note)


def _without_empty(dataset: Dataset, config: DataConfig) -> Dataset:
    """Labelling tools save a road with no lanes just as they save a frame that nobody has looked at."""
    labelled, empty = _keeping(dataset, lambda sample: sample.state != "empty")
    if not (empty and (labelled.train or labelled.val or labelled.test)):
        return dataset
    if config.empty_frames == "skip":
        return labelled.skipping("images with no shapes", empty)
    # A test split may come with no labels at all.
    for samples in () if config.empty_frames else (dataset.train, dataset.val):
        if sign := _sign_of_unfinished_work(samples):
            raise LansegError(
                f"In {dataset.root}, {sign}. They may not be labelled yet, or show no lanes. Say which:\n"
                f"  {as_setting('data.empty_frames', 'skip')}      # not labelled yet: leave them out\n"
                f"  {as_setting('data.empty_frames', 'negative')}  # they show no lanes: train on them"
            )
    return dataset.noting(f"Images with no shapes count as having no lanes: {some_of(empty)}.")


def _sign_of_unfinished_work(samples: Sequence[Sample]) -> str | None:
    empty = [sample.name for sample in samples if sample.state == "empty"]
    if len(empty) > max(len(samples) / 2, 2):
        return f"{len(empty):,} of {len(samples):,} images have no shapes, such as {empty[0]}"
    long = min(max(_LONG_STRETCH * len(samples), _SHORTEST_LONG_STRETCH), _ALWAYS_LONG_STRETCH)
    ordered = sorted(samples, key=lambda sample: natural_order(sample.name)) if len(empty) >= long else []
    for state, group in itertools.groupby(ordered, lambda sample: sample.state):
        if state == "empty" and len(stretch := list(group)) >= long:
            return f"the {len(stretch):,} images from {stretch[0].name} to {stretch[-1].name} have no shapes"
    return None


def _with_bit_depth(dataset: Dataset, config: DataConfig) -> Dataset:
    """One depth for all, or a single bright pixel would make its frame darker than the next."""
    images = dict.fromkeys(sample.image for sample in (*dataset.train, *dataset.val, *dataset.test))
    paths = [path for path in images if path.lower().endswith(_MAY_BE_DEEP)]
    depths = list(zip(read_each(dataset.root, own_bit_depth, paths), paths, strict=True)) if paths else []
    deepest, path = max(((depth, path) for depth, path in depths if depth), default=(None, ""))
    if not deepest:
        return _with(dataset, unused={"data.bit_depth": "no image has more than 8 bits"})
    depth = config.bit_depth or deepest
    why = "by data.bit_depth" if config.bit_depth else f"to hold the brightest pixel of {path} (data.bit_depth sets it)"
    return _with(
        dataclasses.replace(dataset, bit_depth=depth), bit_depth=f"{depth}, so {2**depth - 1:,} is white, {why}"
    )


def _open_source(config: DataConfig) -> Source:
    if not config.path:
        raise LansegError("No data was named. Give --data PATH.")
    if isinstance(config.path, list):
        raise LansegError(f"This takes one data set at a time, and was given {len(config.path)}.")
    # Not resolved: the files that a linked list names are beside the link.
    path = Path(os.path.abspath(os.path.expanduser(config.path)))  # noqa: PTH100, PTH111
    if path.is_file():
        return Source(path.parent, config, file=path)
    if not path.is_dir():
        raise LansegError(
            f"{config.path} does not exist. Give a data set's folder, or its list, YAML, JSON or XML file.{_layouts()}"
        )
    source = Source(path, config)
    if config.images or config.labels:
        return source
    # Archives unpack into folders of their own, which are no part of the samples' names.
    while len(tops := _tops(source)) == 1 and (source.root / tops[0]).is_dir() and not split_of(tops[0]):
        source = source.below(tops[0])
    return source


def _tops(source: Source) -> list[str]:
    data = (name for name in source.files if "/" in name or not name.lower().endswith(_BYSTANDERS))
    return list({name.partition("/")[0] for name in data})


def _detect(source: Source) -> str | None:
    candidates = [source.config.format] if source.config.format else FORMATS
    return next((name for name in candidates if FORMATS[name].detect(source)), None)


def _refuse_several(source: Source) -> None:
    """Sub-folders in one format are parts of one data set. In different formats, they were not meant to be mixed."""
    tops = [] if source.file else sorted({name.partition("/")[0] for name in source.images if folder_of(name)})
    tops = [top for top in tops if not split_of(top) and not role_of(top)]
    if 1 < len(tops) <= 20:
        found = {top: name for top in tops if (name := _detect(source.below(top)))}
        if len(set(found.values())) > 1:
            sets = some_of([f"{source.root / top} ({name})" for top, name in found.items()], shown=8)
            raise LansegError(f"{source.root} holds several data sets: {sets}. Give one of them as the data path.")


def _unrecognised(source: Source) -> LansegError:
    if chosen := source.config.format:
        return LansegError(f"{source.config.path} is not {chosen} data. Expected: {FORMATS[chosen].LAYOUT}")
    return LansegError(f"No data set was recognised in {source.config.path}. {explain(source.as_given)}{_layouts()}")


def _layouts() -> str:
    return "\nThese layouts are read (docs/formats.md has the details):" + "".join(
        f"\n  {name:11}{module.LAYOUT}" for name, module in reversed(FORMATS.items())
    )


def _exclude(dataset: Dataset, source: Source) -> Dataset:
    if not (entries := source.config.exclude):
        return dataset
    matches = {sample.name: source.exclusions(sample) for sample in (*dataset.train, *dataset.val, *dataset.test)}
    kept, gone = _keeping(dataset, lambda sample: not matches[sample.name])
    if not kept.train and (dataset.train or not (kept.val or kept.test)):
        raise LansegError(f"data.exclude ({', '.join(entries)}) leaves no training images in {dataset.root}.")
    hits = Counter(entry for name in gone for entry in matches[name])
    notes = [
        f"data.exclude: {entry} leaves out {hits[entry]:,} images."
        if hits[entry]
        else f"data.exclude: {entry} matches nothing. Paths look like {next(iter(matches))}."
        for entry in entries
    ]
    return kept.noting(*notes).skipping("images in data.exclude", gone)


def _name_repeats(dataset: Dataset) -> Dataset:
    """A list may repeat an image to give it more weight. Its later rows are `name#2` and so on."""
    seen: Counter[str] = Counter()

    def unique(sample: Sample) -> Sample:
        seen[sample.name] += 1
        if (count := seen[sample.name]) == 1:
            return sample
        return dataclasses.replace(sample, name=f"{sample.name}#{count}")

    train, val, test = (list(map(unique, split)) for split in (dataset.train, dataset.val, dataset.test))
    return dataclasses.replace(dataset, train=train, val=val, test=test)
