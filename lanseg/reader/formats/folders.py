"""Images and masks in folders, paired by name."""

from __future__ import annotations

from collections import defaultdict

from lanseg.errors import LansegError
from lanseg.reader.dataset import Dataset, Sample
from lanseg.reader.formats import pairing
from lanseg.reader.formats.base import SPLIT_WORDS, Source, folder_of, some_of, split_of
from lanseg.reader.formats.listfile import read_names_of_images
from lanseg.reader.formats.mask_classes import mask_dataset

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
    listed = _listed_splits(source, images)
    samples = []
    for image in images:
        if folder_of(image) in labelled:
            mask = pairs.get(image)
            split = split_of(folder_of(image)) or split_of(folder_of(mask or "")) or listed.get(image)
            samples.append((split, Sample(image, source.path(image), mask and source.path(mask))))
    notes = []
    if unlabelled := [image for image in images if folder_of(image) not in labelled]:
        notes.append(f"Images in folders that have no masks are left out: {some_of(unlabelled)}.")
    if spare := sorted(set(masks) - set(pairs.values())):
        notes.append(f"Masks that no image uses are left out: {some_of(spare)}.")
    return samples, notes


def _listed_splits(source: Source, images: list[str]) -> dict[str, str]:
    """Each image's split, from `train.txt` and `val.txt` with a name a line, as Pascal VOC and CamVid have."""
    documents = source.documents(*(f"{word}.txt" for word in SPLIT_WORDS))
    lists = [(split, file) for file in documents if (split := SPLIT_WORDS.get(file.stem.lower()))]
    # Drives number their frames alike, so a name means the images that share the most of its path.
    by_tail: dict[str, list[str]] = defaultdict(list)
    for image in images if lists else ():
        for tail in _tails(image.rpartition(".")[0].lower()):
            by_tail[tail].append(image)
    splits: dict[str, str] = {}
    for split, file in lists:
        for name in read_names_of_images(file):
            for image in next(filter(None, map(by_tail.get, _tails(name))), ()):
                if splits.setdefault(image, split) != split and "train" in (split, splits[image]):
                    raise LansegError(f"{file} names {name}, which the {splits[image]} list has too. Keep it in one.")
    return splits


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
