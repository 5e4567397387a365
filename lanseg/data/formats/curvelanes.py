"""CurveLanes: a .lines.json file for each image, with the knots of lanes that have no class and no order."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Lines, Sample
from lanseg.data.discovery import pairing
from lanseg.data.discovery.pairing import FolderSplits
from lanseg.data.discovery.source import Source, folder_of
from lanseg.data.formats.culane import spline
from lanseg.data.formats.limits import check_coordinates, check_lane_count, check_point_count
from lanseg.data.labels import shapes, slots
from lanseg.data.labels.class_names import BINARY, fixed_classes
from lanseg.data.labels.drawn import drawn_dataset
from lanseg.system.errors import LansegError
from lanseg.system.text import read_text

LAYOUT = "train/images/a.jpg with train/labels/a.lines.json, and the same under valid/"
SUFFIX = ".lines.json"
MAX_FILE_BYTES = 4 << 20

_POINTS_A_LANE = 400


# The .lines.json files


def read_lanes(path: Path) -> list[np.ndarray]:
    """The curve through each lane's knots, N×2, in the file's whole-pixel coordinates."""
    return [_thinned(spline(knots.astype(np.float32)).astype(float)) for knots in read_knots(path)[0]]


def format_lanes(polylines: Iterable[np.ndarray], frame: tuple[int, int]) -> str:
    """A prediction as the evaluator reads it. Our pixel centres are at +0.5, and the data set counts whole pixels."""
    lines = [[{"x": f"{x:.3f}", "y": f"{y:.3f}"} for x, y in points - 0.5] for points in polylines]
    return json.dumps({"Lines": lines, "Shape": {"width": frame[0], "height": frame[1]}})


def read_knots(path: Path) -> tuple[list[np.ndarray], tuple[int, int] | None]:
    """Each lane's points as they are written, and the frame's size if the file gives it, as predictions do."""
    try:
        whole = json.loads(read_text(path, MAX_FILE_BYTES))
        check_lane_count(len(whole["Lines"]), str(path))
        lanes = [np.array([[point["x"], point["y"]] for point in line], float) for line in whole["Lines"] if line]
        frame = (int(whole["Shape"]["width"]), int(whole["Shape"]["height"])) if whole.get("Shape") else None
        if frame and min(frame) < 1:
            raise ValueError("Shape has a side under 1")
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise LansegError(
            f'{path} is not {{"Lines": [[{{"x": "1.5", "y": "2.5"}}, ...], ...]}} ({error!s:.80}). Replace the file.'
        ) from None
    for knots in lanes:
        check_point_count(len(knots), str(path))
        check_coordinates(knots, str(path))
    return lanes, frame


def _thinned(curve: np.ndarray) -> np.ndarray:
    return curve[np.linspace(0, len(curve) - 1, min(len(curve), _POINTS_A_LANE), dtype=int)]


# The data set


@dataclass(frozen=True)
class CurveLanesLabels:
    width: int

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        return shapes.paint([shapes.Shape(1, shapes.stroke(lane, self.width, frame)) for lane in _lanes(sample)], frame)

    def lines(self, sample: Sample) -> Lines:
        return [(1, lane) for lane in _lanes(sample)]


def detect(source: Source) -> bool:
    return not source.file and bool(source.ending(SUFFIX))


def read(source: Source) -> Dataset:
    images, labels = pairing.separate(source.images)[0], source.ending(SUFFIX)
    pairs, splits = pairing.pair(images, labels), FolderSplits(source)
    samples = [
        (splits(folder_of(image)), Sample(image, source.path(image), source.path(label)))
        for image, label in pairs.items()
    ]
    notes = source.leave_out(f"images with no {SUFFIX}", [image for image in images if image not in pairs])
    notes += source.leave_out("labels with no image", sorted(set(labels) - set(pairs.values())))
    return of_samples(source, samples, notes + splits.notes(), f"images have {SUFFIX} files")


def of_samples(source: Source, samples: Sequence[tuple[str | None, Sample]], notes: list[str], why: str) -> Dataset:
    reader = CurveLanesLabels(source.config.line_width or slots.DEFAULT_WIDTH)
    return drawn_dataset(
        source,
        "curvelanes",
        fixed_classes(source.config, Classes.from_names(BINARY))[0],
        reader,
        samples,
        notes,
        format=why,
        names="one class, since its lanes have none",
        shapes=f"a spline through each lane's points, {reader.width} px wide",
    )


def _lanes(sample: Sample) -> list[np.ndarray]:
    return [lane + 0.5 for lane in read_lanes(Path(str(sample.label)))]
