"""Images and masks in folders, paired by name."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from lanseg.data.dataset import Dataset, Sample, evenly
from lanseg.data.discovery import pairing
from lanseg.data.discovery.pairing import folder_of
from lanseg.data.discovery.source import Source
from lanseg.data.formats.lists import listed_splits
from lanseg.data.formats.patterns import patterns_to_paste
from lanseg.data.labels.mask_classes import mask_dataset
from lanseg.data.labels.masks import read_raw_mask
from lanseg.system.errors import LansegError

LAYOUT = "images/a.jpg with masks/a.png (or a_mask.png, a_L.png), and train/ and val/ above or below them"


def detect(source: Source) -> bool:
    return not source.file and bool(pairing.pair(*pairing.separate(source.images)))


def read(source: Source) -> Dataset:
    images, masks = pairing.separate(source.images)
    pairs = pairing.pair(images, masks)
    _refuse_ambiguous(source, pairs, masks)
    source.decisions["format"] = "images and masks pair by name, as {} and {}".format(*next(iter(pairs.items())))
    return mask_dataset(source, "folders", paired_samples(source, images, masks, pairs))


def paired_samples(
    source: Source, images: list[str], labels: list[str], pairs: Mapping[str, str], splits: Mapping[str, str] = {}
) -> list[Sample]:
    """Build the samples. An unlabelled image is a bad sample, unless its whole folder is unlabelled and skipped.

    `splits` has the splits that are already known, by image.
    """
    labelled = {folder_of(image) for image in pairs}
    listed = listed_splits(source, images)
    with_list = set(listed.values())
    samples, unlisted = [], []
    for image in (image for image in images if folder_of(image) in labelled):
        label = pairs.get(image, "")
        split = splits.get(image) or source.split_of_folder(folder_of(image))
        split = split or source.split_of_folder(folder_of(label)) or listed.get(image)
        if image not in listed and (split or "train") in with_list:
            unlisted.append(image)
        else:
            samples.append(Sample(image, source.path(image), source.path(label) if label else None, named_split=split))
    source.skip("images that no list names", unlisted)
    source.skip("images in folders that have no labels", [name for name in images if folder_of(name) not in labelled])
    source.skip("labels that no image uses", sorted(set(labels) - set(pairs.values())))
    return samples


def _refuse_ambiguous(source: Source, pairs: Mapping[str, str], masks: list[str]) -> None:
    """Raise if two mask folders match the images equally well, and their masks differ."""
    folders = set(map(folder_of, pairs.values()))
    others = pairing.pair(list(pairs), [mask for mask in masks if folder_of(mask) not in folders])
    tied = [(pairs[image], other) for image, other in others.items() if pairing.fit_equally(pairs[image], other)]
    for one, other in evenly(tied, 3) if 2 * len(tied) > len(pairs) else ():
        if _differ(source.path(one), source.path(other)):
            raise LansegError(
                f"{source.root} has two sets of masks that differ, in {folder_of(one)}/ and {folder_of(other)}/."
                f"{patterns_to_paste(source)}"
            )


def _differ(one: str, other: str) -> bool:
    """Whether two masks differ. It compares their edges, so that an index mask can equal a color mask."""
    try:
        masks = [np.atleast_3d(read_raw_mask(path)) for path in (one, other)]
    except LansegError:  # A JPEG is only a visualisation.
        return False
    edges = [(mask[:, 1:] != mask[:, :-1]).any(axis=2) for mask in masks]
    return edges[0].shape == edges[1].shape and edges[1].mean() < 0.25 and not np.array_equal(*edges)
