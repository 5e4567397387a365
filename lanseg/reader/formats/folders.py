"""Images and masks in folders, paired by name."""

from __future__ import annotations

from lanseg.reader.dataset import Dataset, Sample
from lanseg.reader.discovery import pairing
from lanseg.reader.discovery.folder_splits import FolderSplits
from lanseg.reader.discovery.name_lists import listed_splits
from lanseg.reader.discovery.source import Source, folder_of, some_of
from lanseg.reader.labels.mask_classes import mask_dataset

LAYOUT = "images/a.jpg with masks/a.png (or a_mask.png, a_L.png), and train/ and val/ above or below them"


def detect(source: Source) -> bool:
    return not source.file and bool(pairing.pair(*pairing.separate(source.images)))


def read(source: Source) -> Dataset:
    images, masks = pairing.separate(source.images)
    samples, notes = paired_samples(source, images, masks)
    return mask_dataset(source, "folders", samples, notes)


def paired_samples(
    source: Source, images: list[str], masks: list[str]
) -> tuple[list[tuple[str | None, Sample]], list[str]]:
    """An image with no mask is a bad sample where its neighbours have one. A whole folder of them is left out."""
    pairs = pairing.pair(images, masks)
    labelled = {folder_of(image) for image in pairs}
    listed, notes = listed_splits(source, images)
    with_list, splits = set(listed.values()), FolderSplits(source)
    samples, unlisted = [], []
    for image in images:
        if folder_of(image) in labelled:
            mask = pairs.get(image)
            split = splits(folder_of(image)) or splits(folder_of(mask or "")) or listed.get(image)
            if image not in listed and (split or "train") in with_list:
                unlisted.append(image)
            else:
                samples.append((split, Sample(image, source.path(image), mask and source.path(mask))))
    if unlisted:
        notes.append(f"Images that no list names are left out: {some_of(unlisted)}.")
    if not listed:
        notes += splits.notes()
    if unlabelled := [image for image in images if folder_of(image) not in labelled]:
        notes.append(f"Images in folders that have no masks are left out: {some_of(unlabelled)}.")
    if spare := sorted(set(masks) - set(pairs.values())):
        notes.append(f"Masks that no image uses are left out: {some_of(spare)}.")
    return samples, notes
