"""BDD100K's lane masks, in which 255 is the background and other values pack a category, a style and a direction."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import cv2
import numpy as np

from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.discovery import pairing
from lanseg.data.discovery.source import Source
from lanseg.data.formats.folders import paired_samples
from lanseg.data.labels.class_names import fixed_classes
from lanseg.data.labels.masks import MaskLabels, count_values, read_raw_mask
from lanseg.system.errors import LansegError

LAYOUT = "images/100k/train/a.jpg with labels/lane/masks/train/a.png"

_CATEGORIES = (
    "crosswalk",
    "double_other",
    "double_white",
    "double_yellow",
    "road_curb",
    "single_other",
    "single_white",
    "single_yellow",
)
_BACKGROUND, _CATEGORY_BITS, _DASHED, _ACROSS = 255, 7, 16, 32
_MARKINGS = [category | flags for category in range(8) for flags in (0, _DASHED, _ACROSS, _DASHED | _ACROSS)]
_PUBLISHED_WIDTH, _TRAINING_WIDTH = 2, 8


@dataclass(frozen=True)
class BDDLabels:
    """A sample's `shapes` is the width to which its lines are widened, or None to leave them as published."""

    masks: MaskLabels

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        mask = self.masks(sample, frame)
        if (radius := ((sample.shapes or 0) - _PUBLISHED_WIDTH + 1) // 2) <= 0:
            return mask
        wide = cv2.dilate(mask, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2))
        return cv2.copyTo(mask, mask, wide)  # Where widened lines meet, each keeps its own pixels.


def detect(source: Source) -> bool:
    if source.file:
        return False
    masks = _files(source)[1]
    if source.config.format:
        return bool(masks)
    hinted = [path for path in map(source.path, masks[:5]) if "lane/masks/" in path.lower() or "bdd" in path.lower()]
    return any(map(_is_packed, hinted))


def read(source: Source) -> Dataset:
    kinds = ["other" if name in ("crosswalk", "road_curb") else "line" for name in _CATEGORIES]
    own = Classes.from_names(["background", *_CATEGORIES], kinds=["background", *kinds])
    classes, numbers = fixed_classes(source, own)
    lookup = {_BACKGROUND: 0} | {value: numbers[1 + (value & _CATEGORY_BITS)] for value in _MARKINGS}
    labels = BDDLabels(MaskLabels.from_values(lookup, advice="Use the files of labels/lane/masks as published."))
    images, masks = _files(source)
    width = source.config.line_width or _TRAINING_WIDTH
    samples = [
        each if each.named_split in ("val", "test") else dataclasses.replace(each, shapes=width)
        for each in paired_samples(source, images, masks, pairing.pair(images, masks))
    ]
    source.notes.append(f"Training lines are widened to {width} px. Those under val/ are scored as published, at 2 px.")
    source.decisions |= {"format": "the lane masks hold BDD100K's packed values", "names": "BDD100K's categories"}
    source.decisions |= labels.masks.describe(classes)
    return source.dataset("bdd100k", classes, labels, samples, uses=["line_width"])


def _files(source: Source) -> tuple[list[str], list[str]]:
    """The lane task's images and masks. The download may also hold the 10k images, and masks for other tasks."""
    images, masks = pairing.separate(source.images)
    return (
        [name for name in images if "/100k/" in f"/{name}"] or images,
        [name for name in masks if "lane/masks/" in name.lower()] or masks,
    )


def _is_packed(path: str) -> bool:
    try:
        raw = read_raw_mask(path)
    except LansegError:
        return False
    counts = count_values(raw)
    return raw.ndim == 2 and counts[_BACKGROUND] > raw.size / 2 and counts[[_BACKGROUND, *_MARKINGS]].sum() == raw.size
