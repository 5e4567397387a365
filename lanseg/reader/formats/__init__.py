"""Recognising a data set as it was downloaded, and opening it."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from pathlib import Path

from lanseg.config.data import DataConfig
from lanseg.reader.dataset import Dataset, Sample
from lanseg.reader.discovery.pairing import role_of
from lanseg.reader.discovery.source import Format, Source, folder_of, some_of, split_of
from lanseg.reader.discovery.split import make_split
from lanseg.reader.formats import apollo, bdd100k, coco, culane, folders, labelme, lists, tusimple, yolo
from lanseg.reader.labels.class_names import with_flip_pairs
from lanseg.system.errors import LansegError, unknown_name

# The first that recognises the data reads it, so the particular come before the general.
FORMATS: dict[str, Format] = {
    "tusimple": tusimple,
    "culane": culane,
    "bdd100k": bdd100k,
    "apollo": apollo,
    "yolo": yolo,
    "coco": coco,
    "labelme": labelme,
    "list": lists,
    "folders": folders,
}

_BYSTANDERS = (".md", ".pdf", ".zip", ".tar", ".gz", ".tgz", ".7z", ".rar", "license", "readme", "readme.txt", ".ini")


def open_dataset(config: DataConfig, *, hold_out: bool = True) -> Dataset:
    """The samples and classes at `config.path`. Files are found here, and checked by `check_dataset`.

    Without `hold_out`, data that gives no validation split is left with none.
    """
    source = _open_source(config)
    if config.format and config.format not in FORMATS:
        raise LansegError(f"data.format: {unknown_name('format', config.format, FORMATS)}")
    name = _detect(source)
    if name is None:
        raise _unrecognised(source)
    _refuse_several(source)
    dataset = FORMATS[name].read(source)
    if not (dataset.train or dataset.val or dataset.test):
        raise LansegError(f"{config.path} looks like {name} data, but has no samples. Expected: {FORMATS[name].LAYOUT}")
    dataset = _exclude(dataset, source)
    if config.flip_pairs is not None:
        dataset = dataclasses.replace(dataset, classes=with_flip_pairs(dataset.classes, config.flip_pairs))
    if hold_out and dataset.train and not dataset.val:
        train, val, note = make_split(dataset.train, config.val_share)
        dataset = dataclasses.replace(dataset, train=train, val=val, notes=(*dataset.notes, note))
    return _name_repeats(dataset)


def _open_source(config: DataConfig) -> Source:
    if not config.path:
        raise LansegError("No data was named. Give --data PATH.")
    # Not resolved: the files that a linked list names are beside the link.
    path = Path(os.path.abspath(os.path.expanduser(config.path)))  # noqa: PTH100, PTH111
    if path.is_file():
        return Source(path.parent, config, file=path)
    if not path.is_dir():
        raise LansegError(
            f"{config.path} does not exist. Give a data set's folder, or its list, YAML or JSON file.{_layouts()}"
        )
    source = Source(path, config)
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
    if source.file:
        seen = "It is not a list of images and masks, a YOLO description, or TuSimple, COCO or LabelMe JSON."
    elif source.images:
        seen = f"It has images ({some_of(source.images, 2)}) but no labels that go with them."
    elif archives := source.ending(".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        seen = f"Unpack {some_of(archives)} first."
    else:
        seen = "It has no images."
    return LansegError(f"No data set was recognised in {source.config.path}. {seen}{_layouts()}")


def _layouts() -> str:
    return "\nThese layouts are read (docs/data.md has the details):" + "".join(
        f"\n  {name:9}{module.LAYOUT}" for name, module in reversed(FORMATS.items())
    )


def _exclude(dataset: Dataset, source: Source) -> Dataset:
    if not (entries := source.config.exclude):
        return dataset
    hits: Counter[str] = Counter()

    def stays(sample: Sample) -> bool:
        hits.update(matched := source.exclusions(sample))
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
    return dataclasses.replace(dataset, train=train, val=val, test=test, notes=(*dataset.notes, *notes))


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
