"""Images and masks in folders, paired by name."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from lanseg.data.dataset import Dataset, Sample
from lanseg.data.discovery import pairing
from lanseg.data.discovery.listfile import listed_splits
from lanseg.data.discovery.pairing import FolderSplits
from lanseg.data.discovery.source import Source, folder_of
from lanseg.data.formats.advice import patterns_to_paste
from lanseg.data.labels.mask_classes import mask_dataset
from lanseg.data.labels.masks import read_raw_mask
from lanseg.system.errors import LansegError

LAYOUT = "images/a.jpg with masks/a.png (or a_mask.png, a_L.png), and train/ and val/ above or below them"


def detect(source: Source) -> bool:
    return not source.file and bool(pairing.pair(*pairing.separate(source.images)))


def read(source: Source) -> Dataset:
    images, masks = pairing.separate(source.images)
    pairs = pairing.pair(images, masks)
    _refuse_rivals(source, pairs, masks)
    samples, notes = paired_samples(source, images, masks, pairs)
    why = "images and masks pair by name, as {} and {}".format(*next(iter(pairs.items())))
    return mask_dataset(source, "folders", samples, notes, format=why)


def paired_samples(
    source: Source,
    images: list[str],
    masks: list[str],
    pairs: Mapping[str, str] | None = None,
    stated_splits: Mapping[str, str] | None = None,
    kind: str = "masks",
) -> tuple[list[tuple[str | None, Sample]], list[str]]:
    """An image with no mask is a bad sample where its neighbours have one. A whole folder of them is left out."""
    pairs = pairing.pair(images, masks) if pairs is None else pairs
    labelled = {folder_of(image) for image in pairs}
    listed, notes = listed_splits(source, images)
    with_list, splits = set(listed.values()), FolderSplits(source)
    samples, unlisted = [], []
    for image in images:
        if folder_of(image) in labelled:
            mask = pairs.get(image)
            split = (stated_splits or {}).get(image)
            split = split or splits(folder_of(image)) or splits(folder_of(mask or "")) or listed.get(image)
            if image not in listed and (split or "train") in with_list:
                unlisted.append(image)
            else:
                samples.append((split, Sample(image, source.path(image), mask and source.path(mask))))
    notes += source.leave_out("images that no list names", unlisted)
    if not listed and not stated_splits:
        notes += splits.notes()
    unlabelled = [image for image in images if folder_of(image) not in labelled]
    notes += source.leave_out(f"images in folders that have no {kind}", unlabelled)
    notes += source.leave_out(f"{kind} that no image uses", sorted(set(masks) - set(pairs.values())))
    return samples, notes


def _refuse_rivals(source: Source, pairs: Mapping[str, str], masks: list[str]) -> None:
    """Of two folders whose names fit the images alike, either will do only if they mark the same pixels."""
    folders = set(map(folder_of, pairs.values()))
    rivals = pairing.pair(list(pairs), [mask for mask in masks if folder_of(mask) not in folders])
    tied = [(pairs[image], rival) for image, rival in rivals.items() if pairing.are_alike(pairs[image], rival)]
    for one, other in tied[:: len(tied) // 3 + 1] if 2 * len(tied) > len(pairs) else ():
        if _differ(source.path(one), source.path(other)):
            raise LansegError(
                f"{source.root} has two sets of masks that differ, in {folder_of(one)}/ and {folder_of(other)}/."
                f"{patterns_to_paste(source)}"
            )


def _differ(one: str, other: str) -> bool:
    """By their outlines, so that numbers and colors compare."""
    try:
        masks = [np.atleast_3d(read_raw_mask(path)) for path in (one, other)]
    except LansegError:  # A JPEG is there to be looked at.
        return False
    edges = [(mask[:, 1:] != mask[:, :-1]).any(axis=2) for mask in masks]
    return edges[0].shape == edges[1].shape and edges[1].mean() < 0.25 and not np.array_equal(*edges)
