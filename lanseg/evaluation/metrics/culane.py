"""CULane's official score."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.config.fields import Size
from lanseg.data.dataset import Sample
from lanseg.data.formats.culane import FRAME_SIZE, SUFFIX, draw_lane, lanes_path, read_lanes, read_list, scene_lists
from lanseg.evaluation.metrics.lanes import LabelledFrame, LaneCounts, Result, match, pooled
from lanseg.media.images import image_size, images_named
from lanseg.predict.submissions import submitted_lanes
from lanseg.system.errors import LansegError

_MARGIN = 30
"""A drawn lane's width."""
_MAX_SIDE = 8192


class CULaneMetric:
    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self.per_image: dict[str, LaneCounts] = {}
        self.notes: list[str] = []
        self._folders = folders

    def add(self, frame: LabelledFrame) -> None:
        # Our pixel centres are at +0.5, and the data set counts whole pixels.
        found = [points - 0.5 for points in submitted_lanes(frame.prediction, Path(frame.sample.image).as_posix())]
        truth = read_lanes(lanes_file(frame.sample))
        self.per_image[frame.sample.name] = score_image(truth, found, frame.prediction.frame)

    def merge(self, other: CULaneMetric) -> None:
        self.per_image |= other.per_image

    def result(self) -> Result:
        return Result(pooled(self.per_image.values()) | self.by_scene(self._folders), self.notes)

    def by_scene(self, folders: Sequence[Path]) -> dict[str, Any]:
        """The scores of each scene that has scored images, by the first folder that has lists of scenes."""
        scenes = {}
        for scene, file in next(filter(None, map(scene_lists, folders)), dict[str, Path]()).items():
            if names := self.per_image.keys() & read_list(file):
                scenes[scene] = pooled(self.per_image[name] for name in names)
        return {"scenes": scenes} if scenes else {}


def score_image(truth: Sequence[np.ndarray], predicted: Sequence[np.ndarray], frame: Size = FRAME_SIZE) -> LaneCounts:
    hits = len(matched(truth, predicted, frame))
    return LaneCounts(hits, len(predicted) - hits, len(truth) - hits)


def matched(truth: Sequence[np.ndarray], predicted: Sequence[np.ndarray], frame: Size) -> list[int]:
    """Which of the predicted lanes are true positives."""
    return list(match(truth, predicted, lambda points: draw_lane(points, frame=frame)))


def check(samples: Sequence[Sample]) -> None:
    if missing := [file for file in map(lanes_file, samples) if not file.is_file()]:
        raise LansegError(
            f"{len(missing):,} of {len(samples):,} images have no CULane label, first {missing[0]}. "
            "Unpack the annotations beside the images, or leave out --format."
        )


def score_files(truth: Path, pred: Path, list_file: Path | None = None) -> CULaneMetric:
    """Score the listed images, or with no list every .lines.txt under `truth`."""
    for folder in (truth, pred):
        if not folder.is_dir():
            raise LansegError(f"{folder} is not a folder. CULane's score compares two folders of {SUFFIX} files.")
    images = listed_images(list_file) if list_file else _images_under(truth)
    if unlabelled := [image for image in images if not lanes_path(truth, image).is_file()]:
        raise LansegError(
            f"{truth} has no lanes file for {len(unlabelled)} of the {len(images)} images in {list_file}, first "
            f"{lanes_path(truth, unlabelled[0])}. Give the folder that the list's paths start from."
        )
    missing = {image for image in images if not lanes_path(pred, image).is_file()}
    if len(missing) == len(images):
        raise LansegError(
            f"{pred} has a prediction for none of the {len(images)} images, such as {lanes_path(pred, images[0])}. "
            f"It needs the same sub-folders as {truth}."
        )
    total = CULaneMetric([truth, list_file.parent] if list_file else [truth])
    frames = {image: _pictured_size(lanes_path(truth, image)) for image in images}
    assumed = _frame_around(lanes_path(truth, image) for image, frame in frames.items() if frame is None)
    for image in images:
        found = [] if image in missing else read_lanes(lanes_path(pred, image))
        total.per_image[image] = score_image(read_lanes(lanes_path(truth, image)), found, frames[image] or assumed)
    if assumed != FRAME_SIZE:
        total.notes.append(
            "The true lanes pass below CULane's 590 rows, and have no images beside them to give the frame's size. "
            f"They are scored on {assumed[0]}×{assumed[1]}, which holds them all."
        )
    if missing:
        total.notes.append(
            f"{len(missing)} of {len(images)} images have no prediction file and count as having no lanes, "
            f"first {min(missing)}."
        )
    if (counts := pooled(total.per_image.values()))["fn"] and not counts["tp"]:
        width, height = frames[images[0]] or assumed
        total.notes.append(
            f"No predicted lane matches a true one. Points must be x y in pixels of the {width}×{height} frame."
        )
    return total


def listed_images(list_file: Path) -> list[str]:
    images = read_list(list_file)
    [(image, count)] = Counter(images).most_common(1)
    if count > 1:
        raise LansegError(f"{list_file} names {image} {count} times. List each image once.")
    return images


def _images_under(folder: Path) -> list[str]:
    files = sorted(file for file in folder.rglob(f"*{SUFFIX}") if not file.name.startswith("."))
    if not files:
        raise LansegError(f"{folder} has no {SUFFIX} file. Give the folder that holds the true lanes.")
    return [file.relative_to(folder).as_posix().removesuffix(SUFFIX) + ".jpg" for file in files]


def lanes_file(sample: Sample) -> Path:
    is_label = sample.label and sample.label.lower().endswith(SUFFIX)
    return Path(str(sample.label)) if is_label else Path(sample.image).with_suffix(SUFFIX)


def _pictured_size(lanes: Path) -> Size | None:
    """The size of the image beside a lanes file."""
    # A set that was unpacked for its labels may have empty files in the images' places.
    with contextlib.suppress(StopIteration, LansegError):
        return image_size(next(images_named(Path(str(lanes).removesuffix(SUFFIX)))))
    return None


def _frame_around(files: Iterable[Path]) -> Size:
    """CULane's own lanes leave its frame at the sides but never at the bottom, so only rows tell another camera."""
    corners = [lane.max(axis=0) for file in files for lane in read_lanes(file) if len(lane)]
    width, height = np.max([FRAME_SIZE, *corners], axis=0)
    if height <= FRAME_SIZE[1] + _MARGIN:
        return FRAME_SIZE
    return min(int(width) + _MARGIN, _MAX_SIDE), min(int(height) + _MARGIN, _MAX_SIDE)
