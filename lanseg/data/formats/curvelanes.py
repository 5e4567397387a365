"""CurveLanes: a .lines.json file for each image, with the knots of lanes that have no class and no order."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Lines, Sample, evenly
from lanseg.data.discovery import pairing
from lanseg.data.discovery.pairing import folder_of
from lanseg.data.discovery.source import Source
from lanseg.data.formats.culane import spline
from lanseg.data.labels import shapes, slots
from lanseg.data.labels.class_names import BINARY, fixed_classes
from lanseg.system.errors import LansegError
from lanseg.system.text import read_text

LAYOUT = "train/images/a.jpg with train/labels/a.lines.json, and the same under valid/"
SUFFIX = ".lines.json"
MAX_FILE_BYTES = 4 << 20

_POINTS_A_LANE = 400


# The .lines.json files


def format_lanes(polylines: Iterable[np.ndarray], frame: tuple[int, int]) -> str:
    """A prediction as the evaluator reads it. Our pixel centres are at +0.5, and the data set counts whole pixels."""
    lines = [[{"x": f"{x:.3f}", "y": f"{y:.3f}"} for x, y in points - 0.5] for points in polylines]
    return json.dumps({"Lines": lines, "Shape": {"width": frame[0], "height": frame[1]}})


def read_knots(path: Path) -> tuple[list[np.ndarray], tuple[int, int] | None]:
    """Each lane's points as they are written, and the frame's size if the file gives it, as predictions do."""
    try:
        whole = json.loads(read_text(path, MAX_FILE_BYTES))
        lanes = [np.array([[point["x"], point["y"]] for point in line], float) for line in whole["Lines"] if line]
        frame = (int(whole["Shape"]["width"]), int(whole["Shape"]["height"])) if whole.get("Shape") else None
        if frame and min(frame) < 1:
            raise ValueError("Shape has a side under 1")
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise LansegError(
            f'{path} is not {{"Lines": [[{{"x": "1.5", "y": "2.5"}}, ...], ...]}} ({error!s:.80}). Replace the file.'
        ) from None
    slots.check_lane_count(len(lanes), path)
    for knots in lanes:
        slots.check_lane(knots, path)
    return lanes, frame


# The data set


@dataclass(frozen=True)
class CurveLanesLabels:
    width: int

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        return shapes.paint([shapes.Shape(1, shapes.stroke(lane, self.width, frame)) for lane in _lanes(sample)], frame)

    def lines(self, sample: Sample) -> Lines:
        return [(1, lane) for lane in _lanes(sample)]


def _lanes(sample: Sample) -> list[np.ndarray]:
    """The curve through each lane's knots, with pixel centres at +0.5."""
    curves = (spline(knots.astype(np.float32)).astype(float) for knots in read_knots(Path(str(sample.label)))[0])
    return [np.array(evenly(curve, _POINTS_A_LANE)) + 0.5 for curve in curves]


def detect(source: Source) -> bool:
    return not source.file and bool(source.ending(SUFFIX))


def read(source: Source) -> Dataset:
    images, labels = pairing.separate(source.images)[0], source.ending(SUFFIX)
    pairs = pairing.pair(images, labels)
    samples = [
        Sample(image, source.path(image), source.path(label), named_split=source.split_of_folder(folder_of(image)))
        for image, label in pairs.items()
    ]
    source.skip(f"images with no {SUFFIX}", [image for image in images if image not in pairs])
    source.skip("labels with no image", sorted(set(labels) - set(pairs.values())))
    source.decisions["format"] = f"images have {SUFFIX} files"
    return of_samples(source, samples)


def of_samples(source: Source, samples: Sequence[Sample]) -> Dataset:
    reader = CurveLanesLabels(source.config.line_width or slots.DEFAULT_WIDTH)
    source.decisions["names"] = "one class, since CurveLanes has no lane types"
    source.decisions["shapes"] = f"a spline through each lane's points, {reader.width} px wide"
    return shapes.shape_dataset(
        source, "curvelanes", fixed_classes(source, Classes.from_names(BINARY))[0], reader, samples
    )
