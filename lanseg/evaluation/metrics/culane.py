"""CULane's official score."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lanseg.config.fields import Size
from lanseg.data.dataset import Sample
from lanseg.data.formats.culane import FRAME_SIZE, SUFFIX, draw_lane, lanes_path, read_lanes, read_list, scene_lists
from lanseg.evaluation.metrics.lanes import LabelledFrame, Result, count_matches, lane_scores, notes_on_missing
from lanseg.media.images import image_size, images_named
from lanseg.predict.submissions import submitted_lanes
from lanseg.system.errors import LansegError

_MARGIN = 30
"""The width of a drawn lane, in pixels."""
_MAX_SIDE = 8192


def has_label(sample: Sample) -> bool:
    return lanes_file(sample).is_file()


def count(frame: LabelledFrame) -> np.ndarray:
    # Our pixel centres are at +0.5, and the data set counts whole pixels.
    found = [points - 0.5 for points in submitted_lanes(frame.prediction, Path(frame.sample.image).as_posix())]
    return score_image(read_lanes(lanes_file(frame.sample)), found, frame.prediction.frame)


def result(counts: np.ndarray) -> Result:
    return Result(lane_scores(counts))


def score_image(truth: Sequence[np.ndarray], predicted: Sequence[np.ndarray], frame: Size = FRAME_SIZE) -> np.ndarray:
    return count_matches(truth, predicted, lambda points: draw_lane(points, frame=frame))


def by_scene(per_image: Mapping[str, np.ndarray], root: Path, list_file: Path | None) -> dict[str, Any]:
    """The scores of each scene that has scored images. The scenes' lists are in the data set, or beside `list_file`."""
    scenes = {}
    for scene, file in (scene_lists(root) or (scene_lists(list_file.parent) if list_file else {})).items():
        if names := per_image.keys() & read_list(file):
            scenes[scene] = lane_scores(np.sum([per_image[name] for name in names], axis=0))
    return {"scenes": scenes} if scenes else {}


def score_files(truth: Path, pred: Path, list_file: Path | None = None) -> Result:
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
    notes, per_image = notes_on_missing(missing, len(images), truth, pred), {}
    frames = {image: _image_size_beside(lanes_path(truth, image)) for image in images}
    assumed = _frame_around(lanes_path(truth, image) for image, frame in frames.items() if frame is None)
    for image in images:
        found = [] if image in missing else read_lanes(lanes_path(pred, image))
        per_image[image] = score_image(read_lanes(lanes_path(truth, image)), found, frames[image] or assumed)
    if assumed != FRAME_SIZE:
        notes.append(
            "The true lanes pass below CULane's 590 rows, and have no images beside them to give the frame's size. "
            f"They are scored on {assumed[0]}×{assumed[1]}, which holds them all."
        )
    scores = lane_scores(np.sum(list(per_image.values()), axis=0))
    if scores["fn"] and not scores["tp"]:
        width, height = frames[images[0]] or assumed
        notes.append(
            f"No predicted lane matches a true one. Points must be x y in pixels of the {width}×{height} frame."
        )
    return Result(scores | by_scene(per_image, truth, list_file), notes)


def listed_images(list_file: Path) -> list[str]:
    images = read_list(list_file)
    [(image, times)] = Counter(images).most_common(1)
    if times > 1:
        raise LansegError(f"{list_file} names {image} {times} times. List each image once.")
    return images


def _images_under(folder: Path) -> list[str]:
    files = sorted(file for file in folder.rglob(f"*{SUFFIX}") if not file.name.startswith("."))
    if not files:
        raise LansegError(f"{folder} has no {SUFFIX} file. Give the folder that holds the true lanes.")
    return [file.relative_to(folder).as_posix().removesuffix(SUFFIX) + ".jpg" for file in files]


def lanes_file(sample: Sample) -> Path:
    is_label = sample.label and sample.label.lower().endswith(SUFFIX)
    return Path(str(sample.label)) if is_label else Path(sample.image).with_suffix(SUFFIX)


def _image_size_beside(lanes: Path) -> Size | None:
    """The size of the image beside a lanes file."""
    # A set that was unpacked for its labels may have empty files in the images' places.
    with contextlib.suppress(StopIteration, LansegError):
        return image_size(next(images_named(Path(str(lanes).removesuffix(SUFFIX)))))
    return None


def _frame_around(files: Iterable[Path]) -> Size:
    """A frame size that holds all the lanes. It is CULane's, unless a lane passes below CULane's bottom row."""
    corners = [lane.max(axis=0) for file in files for lane in read_lanes(file) if len(lane)]
    width, height = np.max([FRAME_SIZE, *corners], axis=0)
    if height <= FRAME_SIZE[1] + _MARGIN:
        return FRAME_SIZE
    return min(int(width) + _MARGIN, _MAX_SIDE), min(int(height) + _MARGIN, _MAX_SIDE)
