"""Recognising a data set as it was downloaded, and opening it."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

from lanseg.config.data import DataConfig
from lanseg.config.request import as_setting
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.decisions import OWN_SPLIT
from lanseg.data.discovery.pairing import folder_of, is_image, role_of, split_of
from lanseg.data.discovery.source import Source
from lanseg.data.file_cache import read_each
from lanseg.data.formats import apollo, bdd100k, coco, culane, curvelanes, cvat, folders, labelme, lists, tusimple, yolo
from lanseg.data.formats.drafts import HOW_TO_CONFIRM
from lanseg.data.formats.patterns import (
    ARCHIVES,
    PATTERN_HELP,
    Layout,
    Pattern,
    explain,
    patterns_to_paste,
    what_is_there,
)
from lanseg.data.labels.class_names import declared_classes, declared_scheme, map_classes, with_kinds_and_flips
from lanseg.data.labels.mask_classes import mask_dataset
from lanseg.media.images import own_bit_depth
from lanseg.system.errors import LansegError, unknown_name
from lanseg.system.names import natural_order, some_of


class Format(Protocol):
    """A module with these three names."""

    LAYOUT: str
    """One line that shows the layout, for the error when nothing is recognised."""

    def detect(self, source: Source) -> bool:
        """Whether the source has this format. It must be quick, and must not raise for other formats."""

    def read(self, source: Source) -> Dataset:
        """Find the samples. Leave a bad sample for the label reader to raise, so that all are reported together."""


# The first format that recognises the data reads it, so specific formats come before general ones.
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
    "cvat": cvat,  # Last: if masks were made from the XML, the user means to train on those.
}
# With data.images and data.labels, the labels' suffix decides how they are read.
_BY_SUFFIX: dict[str, Callable[[Source, Sequence[Sample]], Dataset]] = {
    ".lines.txt": culane.of_samples,
    ".lines.json": curvelanes.of_samples,
    ".txt": yolo.of_samples,
    ".json": labelme.of_samples,
}

_NOT_DATA = (*ARCHIVES, ".md", ".pdf", "license", "readme", "readme.txt", ".ini")
_MAY_BE_DEEP = (".png", ".tif", ".tiff", ".ppm", ".pgm")
# A run of empty frames is suspicious from this fraction of its split, clamped to these two counts.
_LONG_STRETCH, _SHORTEST_LONG_STRETCH, _ALWAYS_LONG_STRETCH = 0.15, 5, 100


def open_dataset(config: DataConfig) -> Dataset:
    """The samples and classes at `config.path`, in the splits that the data gives.

    Files are only found here. `examine_and_split` reads them, and makes a validation split if there is none.
    """
    # With a map, the data's own classes are read first.
    declared = None if config.class_map is None or declared_scheme(config) else declared_classes(config)
    source = _open_source(config.replace(classes=None) if declared else config)
    if config.format and config.format not in FORMATS:
        raise LansegError(f"data.format: {unknown_name('format', config.format, FORMATS)}")
    dataset = _exclude(_read_by_patterns(source) if config.images or config.labels else _recognise(source), source)
    dataset = _without_empty(_without_drafts(dataset, config), config)
    if config.class_map is not None:
        dataset = map_classes(dataset, config.class_map, declared, "data.class_map", is_declared=bool(declared))
    if config.keep_copies and not dataset.val and len({sample.image for sample in dataset.train}) == 1:
        dataset = dataclasses.replace(dataset, val=dataset.train)
    depth, why_depth = _bit_depth(dataset, config)
    counts = f"{len(dataset.train):,} train, {len(dataset.val):,} val, {len(dataset.test):,} test"
    why = dataset.decisions["format"] + (", and data.format says so" if config.format == dataset.format else "")
    decided = {"format": f"{dataset.format}, since {why}", "split": f"{OWN_SPLIT}: {counts}", "bit_depth": why_depth}
    unused = {
        "data.val_share": "the data has its own validation split" if dataset.val else "",
        "data.format": "the suffix of data.labels decides" if config.format and config.images else "",
        "data.bit_depth": "" if depth else "no image has more than 8 bits",
    }
    return dataclasses.replace(
        _name_repeats(dataset),
        classes=with_kinds_and_flips(dataset.classes, config),
        path=os.path.realpath(Path(config.paths[0]).expanduser()),
        config=config,
        bit_depth=depth,
        decisions={**dataset.decisions, **decided},
        unused_keys={**dataset.unused_keys, **{key: reason for key, reason in unused.items() if reason}},
    )


def _read_by_patterns(source: Source) -> Dataset:
    config = source.config
    if not (config.images and config.labels) or source.file:
        raise LansegError(f"data.images and data.labels must both be set, and --data must be a folder. {PATTERN_HELP}")
    images, labels = (
        Pattern(text.removeprefix(f"{source.root}{os.sep}"), key)
        for text, key in ((config.images, "data.images"), (config.labels, "data.labels"))
    )
    layout = Layout(source.images, [*source.images, *source.ending(*_BY_SUFFIX)], images, labels)
    if not layout.pairs:
        raise LansegError(
            f"In {source.root}, data.images matches {len(layout.images):,} images and data.labels matches "
            f"{len(layout.labels):,} labels, and no two share a {{name}}."
            f"{what_is_there(source)}{patterns_to_paste(source)}"
        )
    image, label = next(iter(layout.pairs.items()))
    source.decisions["format"] = f"data.images and data.labels pair {image} with {label}, and so on"
    samples = folders.paired_samples(source, layout.images, layout.labels, layout.pairs, layout.splits)
    if is_image(label):
        return mask_dataset(source, "folders", samples)
    source.skip("images with no label", [sample.name for sample in samples if not sample.label])
    read = next(read for suffix, read in _BY_SUFFIX.items() if label.lower().endswith(suffix))
    return read(source, [sample for sample in samples if sample.label])


def _recognise(source: Source) -> Dataset:
    path, chosen = source.config.path, source.config.format
    if (name := _detect(source)) is None:
        if chosen:
            raise LansegError(f"{path} is not {chosen} data. Expected: {FORMATS[chosen].LAYOUT}")
        raise LansegError(f"No data set was recognised in {path}. {explain(source.as_given)}{_layouts()}")
    _refuse_several(source)
    dataset = FORMATS[name].read(source)
    if not dataset.samples:
        expected = f"Expected: {FORMATS[name].LAYOUT}{'' if source.file else what_is_there(source)}"
        raise LansegError(f"{path} looks like {name} data, but has no samples. {expected}")
    return dataset


def _keeping(dataset: Dataset, stays: Callable[[Sample], bool]) -> tuple[Dataset, list[str]]:
    """The data set with only the samples that pass the filter, and the names of the others."""
    train, val, test = (list(filter(stays, split)) for split in (dataset.train, dataset.val, dataset.test))
    gone = [sample.name for sample in dataset.samples if not stays(sample)]
    return dataclasses.replace(dataset, train=train, val=val, test=test), gone


def _without_drafts(dataset: Dataset, config: DataConfig) -> Dataset:
    """Drop unconfirmed drafts. A model would learn its own mistakes from them, and score perfectly on them."""
    dataset, drafts = _keeping(dataset, lambda sample: sample.state != "draft" or bool(config.use_drafts))
    how = f"To confirm one that is right as it is, {HOW_TO_CONFIRM.get(dataset.format)}."
    if drafts and not dataset.samples:
        raise LansegError(
            f"{dataset.root} has no labels yet: its {len(drafts):,} frames are a model's drafts, which nobody has "
            f"changed or confirmed. Correct them. {how} If you have checked them all, add:\n"
            f"  {as_setting('data.use_drafts', True)}"
        )
    note = f"Drafts that nobody has changed or confirmed are skipped ({len(drafts):,}): {some_of(drafts)}. {how}"
    return dataset.skipping("unconfirmed drafts", drafts, note)


def _without_empty(dataset: Dataset, config: DataConfig) -> Dataset:
    """Apply `data.empty_frames`. Labelling tools save a road with no lanes and an unlabelled frame alike."""
    labelled, empty = _keeping(dataset, lambda sample: sample.state != "empty")
    if not (empty and labelled.samples):
        return dataset
    if config.empty_frames == "skip":
        return labelled.skipping("images with no shapes", empty)
    # A test split may come with no labels at all.
    for samples in () if config.empty_frames else (dataset.train, dataset.val):
        if sign := _why_unfinished(samples):
            raise LansegError(
                f"In {dataset.root}, {sign}. They may not be labelled yet, or show no lanes. Say which:\n"
                f"  {as_setting('data.empty_frames', 'skip')}      # not labelled yet: leave them out\n"
                f"  {as_setting('data.empty_frames', 'negative')}  # they show no lanes: train on them"
            )
    return dataset.noting(f"Images with no shapes count as having no lanes: {some_of(empty)}.")


def _why_unfinished(samples: Sequence[Sample]) -> str | None:
    empty = [sample.name for sample in samples if sample.state == "empty"]
    if len(empty) > max(len(samples) / 2, 2):
        return f"{len(empty):,} of {len(samples):,} images have no shapes, such as {empty[0]}"
    long = min(max(_LONG_STRETCH * len(samples), _SHORTEST_LONG_STRETCH), _ALWAYS_LONG_STRETCH)
    ordered = sorted(samples, key=lambda sample: natural_order(sample.name)) if len(empty) >= long else []
    for state, group in itertools.groupby(ordered, lambda sample: sample.state):
        if state == "empty" and len(stretch := list(group)) >= long:
            return f"the {len(stretch):,} images from {stretch[0].name} to {stretch[-1].name} have no shapes"
    return None


def _bit_depth(dataset: Dataset, config: DataConfig) -> tuple[int | None, str]:
    """The bit depth of the whole set, and why. With a depth for each image, one bright pixel would darken a frame."""
    paths = list({each.image: None for each in dataset.samples if each.image.lower().endswith(_MAY_BE_DEEP)})
    depths = zip(read_each(dataset.root, own_bit_depth, paths), paths, strict=True)
    deepest, path = max(((depth, path) for depth, path in depths if depth), default=(None, ""))
    if not deepest:
        return None, ""
    depth = config.bit_depth or deepest
    why = "by data.bit_depth" if config.bit_depth else f"to hold the brightest pixel of {path} (data.bit_depth sets it)"
    return depth, f"{depth}, so {2**depth - 1:,} is white, {why}"


def _open_source(config: DataConfig) -> Source:
    if not config.path:
        raise LansegError("No data was given. Give --data PATH.")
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
    data = (name for name in source.files if "/" in name or not name.lower().endswith(_NOT_DATA))
    return list({name.partition("/")[0] for name in data})


def _detect(source: Source) -> str | None:
    candidates = [source.config.format] if source.config.format else FORMATS
    return next((name for name in candidates if FORMATS[name].detect(source)), None)


def _refuse_several(source: Source) -> None:
    """Raise if sub-folders hold different formats. Sub-folders in one format are parts of one data set."""
    tops = [] if source.file else sorted({name.partition("/")[0] for name in source.images if folder_of(name)})
    tops = [top for top in tops if not split_of(top) and not role_of(top)]
    if 1 < len(tops) <= 20:
        found = {top: name for top in tops if (name := _detect(source.below(top)))}
        if len(set(found.values())) > 1:
            sets = some_of([f"{source.root / top} ({name})" for top, name in found.items()], shown=8)
            raise LansegError(f"{source.root} holds several data sets: {sets}. Give one of them as the data path.")


def _layouts() -> str:
    return "\nThese layouts are read (docs/formats.md has the details):" + "".join(
        f"\n  {name:11}{module.LAYOUT}" for name, module in reversed(FORMATS.items())
    )


def _exclude(dataset: Dataset, source: Source) -> Dataset:
    if not (entries := source.config.exclude):
        return dataset
    matches = {sample.name: source.exclusions(sample) for sample in dataset.samples}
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
    """Rename repeats to `name#2` and so on. A list may repeat an image to give it more weight."""
    seen: Counter[str] = Counter()

    def unique(sample: Sample) -> Sample:
        seen[sample.name] += 1
        if (count := seen[sample.name]) == 1:
            return sample
        return dataclasses.replace(sample, name=f"{sample.name}#{count}")

    train, val, test = (list(map(unique, split)) for split in (dataset.train, dataset.val, dataset.test))
    return dataclasses.replace(dataset, train=train, val=val, test=test)
