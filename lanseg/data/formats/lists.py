"""List files, with an image and its mask in each row."""

from __future__ import annotations

from lanseg.data.dataset import Dataset
from lanseg.data.discovery.listfile import find_lists, listed_samples
from lanseg.data.discovery.source import Source, some_of
from lanseg.data.labels.mask_classes import mask_dataset
from lanseg.system.errors import LansegError

LAYOUT = "train.txt and val.txt (or .csv), with `images/a.jpg masks/a.png` in each row"


def detect(source: Source) -> bool:
    return bool(find_lists(source))


def read(source: Source) -> Dataset:
    lists = find_lists(source)
    if len(unnamed := [source.name(file) for split, file in lists if split is None]) > 1:
        raise LansegError(
            f"{source.root} has several lists ({some_of(unnamed)}). Give the one to use as the data path."
        )
    source.decisions["format"] = f"pairs are listed in {source.use(*(file for _, file in lists))}"
    return mask_dataset(source, "list", [each for split, file in lists for each in listed_samples(source, split, file)])
