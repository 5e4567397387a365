"""A layout that `data.images` and `data.labels` state. The labels' suffix says how they are read."""

from __future__ import annotations

import os
from collections.abc import Callable

from lanseg.data.dataset import Dataset
from lanseg.data.discovery.pairing import EXAMPLE, Layout, Pattern
from lanseg.data.discovery.source import Source, is_picture
from lanseg.data.formats import culane, curvelanes, labelme, yolo
from lanseg.data.formats.advice import patterns_to_paste, what_is_there
from lanseg.data.formats.folders import paired_samples
from lanseg.data.labels.mask_classes import mask_dataset
from lanseg.system.errors import LansegError

_READERS: dict[str, Callable[..., Dataset]] = {
    ".lines.txt": culane.of_samples,
    ".lines.json": curvelanes.of_samples,
    ".txt": yolo.of_samples,
    ".json": labelme.of_samples,
}


def read(source: Source) -> Dataset:
    config = source.config
    if not (config.images and config.labels) or source.file:
        raise LansegError(f"data.images and data.labels go together, with a folder as the data path. {EXAMPLE}")
    images, labels = (
        Pattern(text.removeprefix(f"{source.root}{os.sep}"), key)
        for text, key in ((config.images, "data.images"), (config.labels, "data.labels"))
    )
    layout = Layout(source.images, [*source.images, *source.ending(*_READERS)], images, labels)
    if not layout.pairs:
        raise LansegError(
            f"In {source.root}, data.images matches {len(layout.images):,} images and data.labels matches "
            f"{len(layout.labels):,} labels, and no two share a {{name}}."
            f"{what_is_there(source)}{patterns_to_paste(source)}"
        )
    image, label = next(iter(layout.pairs.items()))
    why = f"data.images and data.labels pair {image} with {label}, and so on"
    kind = "masks" if is_picture(label) else "labels"
    samples, notes = paired_samples(source, layout.images, layout.labels, layout.pairs, layout.splits, kind)
    if is_picture(label):
        return mask_dataset(source, "folders", samples, notes, format=why)
    suffix = next(suffix for suffix in _READERS if label.lower().endswith(suffix))
    bare = [sample.name for _, sample in samples if not sample.label]
    notes += source.leave_out("images with no label", bare)
    return _READERS[suffix](source, [entry for entry in samples if entry[1].label], notes, why)
