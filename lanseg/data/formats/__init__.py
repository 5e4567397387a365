"""Recognising a data set as it was downloaded, and opening it."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from lanseg.classes import Classes
from lanseg.config.data import DataConfig
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.discovery.pairing import role_of
from lanseg.data.discovery.source import Format, Source, folder_of, some_of, split_of
from lanseg.data.discovery.split import make_split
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
from lanseg.data.formats.unrecognised import ARCHIVES, explain
from lanseg.data.labels.advice import what_is_there
from lanseg.data.labels.class_map import map_classes
from lanseg.data.labels.class_names import declared_classes, declared_scheme, with_flip_pairs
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


def open_dataset(config: DataConfig, *, hold_out: bool = True) -> Dataset:
    """The samples and classes at `config.path`. Files are found here, and checked by `check_dataset`.

    Without `hold_out`, data that gives no validation split is left with none.
    """
    # With a map, the data's own classes are read first.
    declared = None if config.class_map is None or declared_scheme(config) else declared_classes(config)
    source = _open_source(config.replace(classes=None) if declared else config)
    if config.format and config.format not in FORMATS:
        raise LansegError(f"data.format: {unknown_name('format', config.format, FORMATS)}")
    dataset = _exclude(stated.read(source) if config.images or config.labels else _recognise(source), source)
    if config.class_map is not None:
        dataset = map_classes(dataset, config.class_map, declared, "data.class_map", is_declared=bool(declared))
    path = os.path.realpath(os.path.expanduser(config.paths[0]))  # noqa: PTH111
    dataset = dataclasses.replace(dataset, classes=with_stated_traits(dataset.classes, config), path=path)
    dataset = _with_split(dataset, config, hold_out)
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


def _with(
    dataset: Dataset, notes: Sequence[str] = (), unused: Mapping[str, str] | None = None, **decisions: str
) -> Dataset:
    return dataclasses.replace(
        dataset,
        notes=(*dataset.notes, *notes),
        unused_keys={**dataset.unused_keys, **(unused or {})},
        decisions={**dataset.decisions, **decisions},
    )


def _with_split(dataset: Dataset, config: DataConfig, hold_out: bool) -> Dataset:
    if hold_out and dataset.train and not dataset.val:
        train, val, note = make_split(dataset.train, config.val_share)
        return _with(dataclasses.replace(dataset, train=train, val=val), [note], split=note)
    counts = f"{len(dataset.train):,} train, {len(dataset.val):,} val, {len(dataset.test):,} test"
    unused = {"data.val_share": "the data has its own validation split"} if dataset.val else {}
    return _with(dataset, unused=unused, split=f"the data's own: {counts}")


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
    while (
        len(
            tops := {
                name.partition("/")[0] for name in source.files if "/" in name or not name.lower().endswith(_BYSTANDERS)
            }
        )
        == 1
    ):
        top = tops.pop()
        if not (source.root / top).is_dir() or split_of(top):
            break
        source = source.below(top)
    return source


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
    return "\nThese layouts are read (docs/data.md has the details):" + "".join(
        f"\n  {name:11}{module.LAYOUT}" for name, module in reversed(FORMATS.items())
    )


def _exclude(dataset: Dataset, source: Source) -> Dataset:
    if not (entries := source.config.exclude):
        return dataset
    hits: Counter[str] = Counter()
    gone = []

    def stays(sample: Sample) -> bool:
        hits.update(matched := source.exclusions(sample))
        gone.extend([sample.name] if matched else [])
        return not matched

    train, val, test = (list(filter(stays, split)) for split in (dataset.train, dataset.val, dataset.test))
    if not train and (dataset.train or not (val or test)):
        raise LansegError(f"data.exclude ({', '.join(entries)}) leaves no training images in {dataset.root}.")
    notes = [
        f"data.exclude: {entry} leaves out {hits[entry]:,} images."
        if hits[entry]
        else f"data.exclude: {entry} matches nothing. Paths look like {(train or val or test)[0].name}."
        for entry in entries
    ]
    passed_over = {**dataset.passed_over, **({"images in data.exclude": gone} if gone else {})}
    return _with(dataclasses.replace(dataset, train=train, val=val, test=test, passed_over=passed_over), notes)


def _name_repeats(dataset: Dataset) -> Dataset:
    """A list may repeat an image to give it more weight. Its later rows are `name#2` and so on."""
    seen: Counter[str] = Counter()

    def unique(sample: Sample) -> Sample:
        seen[sample.name] += 1
        if (count := seen[sample.name]) == 1:
            return sample
        return Sample(f"{sample.name}#{count}", sample.image, sample.label, sample.group, sample.origin, sample.shapes)

    train, val, test = (list(map(unique, split)) for split in (dataset.train, dataset.val, dataset.test))
    return dataclasses.replace(dataset, train=train, val=val, test=test)
