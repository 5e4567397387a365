"""Predictions in the forms that the TuSimple, CULane, CurveLanes and ApolloScape evaluators read."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath
from typing import Any, Protocol

import numpy as np

from lanseg.classes import Classes
from lanseg.data.formats import culane, curvelanes, tusimple
from lanseg.data.formats.apollo import frame_name
from lanseg.predict.inputs import Input
from lanseg.predict.prediction import Prediction
from lanseg.predict.predictor import Predictor
from lanseg.report import draw
from lanseg.system.errors import LansegError
from lanseg.system.text import opening_of

_LANE_CAPS = (
    ((1280, 720), re.compile(r"(^|/)clips/(0313-1|0313-2|0530|0531|0601)/\d+(_\d+)?/\d+\.jpg$"), 5),
    ((1640, 590), re.compile(r"(^|/)driver_\d+_\d+frame/"), 4),
)
"""The frame size, name pattern and largest lane count of TuSimple's and CULane's own frames."""
_TUSIMPLE_ROWS, _TUSIMPLE_HEIGHT = range(160, 720, 10), 720
_TUSIMPLE_TIME_LIMIT_MS = 200


class Submission(Protocol):
    file_name: str
    inputs: Sequence[Input]
    """The inputs that belong in the submission."""
    notes: list[str]

    def entry(self, source: Input, prediction: Prediction) -> Any:
        """One image's part of the submission. It is computed in a worker thread."""

    def write(self, path: Path, entries: Iterable[Any]) -> None: ...


def open_submission(kind: str, inputs: Sequence[Input], predictor: Predictor) -> Submission:
    if video := next((each for each in inputs if each.is_video), None):
        raise LansegError(f"--format {kind} takes images, and {video.path} is a video. Run it on its own.")
    kinds: dict[str, Callable[..., Submission]] = {
        "tusimple": _TuSimple,
        "culane": _CULane,
        "curvelanes": _CurveLanes,
        "apollo": _Apollo,
    }
    return kinds[kind](inputs, predictor)


def submitted_lanes(prediction: Prediction, name: str) -> list[np.ndarray]:
    """The points of the lanes to submit: all of them, or on a benchmark's own frames, at most its lane count."""
    caps = (cap for size, pattern, cap in _LANE_CAPS if prediction.frame == size and pattern.search(name))
    # The two lanes beside the car are always kept.
    kept = sorted(prediction.lanes, key=lambda lane: (lane.ego is None, -lane.confidence))[: next(caps, None)]
    return [lane.points for lane in prediction.lanes if lane in kept]


def submission_ids(classes: Classes) -> np.ndarray:
    """The table from class numbers to ApolloScape ids."""
    if classes.submission_ids is None:
        raise LansegError(
            f"--format apollo needs a model of ApolloScape's classes, and this one has {', '.join(classes.names)}. "
            "Train with --config baidu_4th, baidu_1st or apolloscape."
        )
    return np.array(classes.submission_ids, np.uint8)


class _TuSimple:
    file_name = "tusimple.json"

    def __init__(self, inputs: Sequence[Input], predictor: Predictor) -> None:
        self._predictor, self.notes = predictor, list[str]()
        places = {each: _split_path(each, lambda folder: folder == "clips") for each in inputs}
        self._names = {each: name for each, (_, name) in places.items()}
        roots = sorted({root for root, _ in places.values() if root})
        files = [file for root in roots for file in (*sorted(root.glob("*.json")), *root.glob("../test_label*.json"))]
        records = [each for file in files if "h_samples" in opening_of(file) for each in tusimple.read_records(file)]
        self._rows = {record.raw_file: record.h_samples for record in records}
        # A clip has 20 frames, and the evaluator refuses any but the listed one.
        self.inputs = [each for each in inputs if each.listed_as or self._names[each] in self._rows] or inputs
        if left_out := len(inputs) - len(self.inputs):
            self.notes.append(f"Skipped {left_out:,} images that no TuSimple label or task file beside clips/ lists.")
        _refuse_repeats(self.inputs, self._names.__getitem__)

    def entry(self, source: Input, prediction: Prediction) -> dict[str, Any]:
        name, scale = self._names[source], prediction.frame[1] / _TUSIMPLE_HEIGHT
        rows = list(source.rows or self._rows.get(name) or (round(row * scale) for row in _TUSIMPLE_ROWS))
        lanes = tusimple.at_rows(submitted_lanes(prediction, name), rows, prediction.frame[0])
        return {"raw_file": name, "lanes": lanes, "h_samples": rows}

    def write(self, path: Path, entries: Iterable[dict[str, Any]]) -> None:
        records = list(entries)
        run_time = round(self._predictor.seconds_per_frame * 1000, 1)
        path.write_text("".join(json.dumps({**each, "run_time": run_time}) + "\n" for each in records), "utf-8")
        if run_time > _TUSIMPLE_TIME_LIMIT_MS:
            self.notes.append(
                f"The network took {run_time:.0f} ms per frame, and TuSimple scores 0 above {_TUSIMPLE_TIME_LIMIT_MS}. "
                "Use a GPU or an ONNX export."
            )


class _CULane:
    file_name = "culane"

    def __init__(self, inputs: Sequence[Input], predictor: Predictor) -> None:
        self.inputs, self.notes = inputs, list[str]()
        _refuse_repeats(inputs, self._name)

    @staticmethod
    def _name(source: Input) -> str:
        name = _split_path(source, lambda folder: folder.startswith("driver_"))[1]
        inside = "/".join(part for part in name.split("/") if part != "..")  # A list may name files above itself.
        return inside.rpartition(".")[0] + culane.SUFFIX

    def entry(self, source: Input, prediction: Prediction) -> tuple[str, str]:
        return (name := self._name(source)), culane.format_lanes(submitted_lanes(prediction, name))

    def write(self, path: Path, entries: Iterable[tuple[str, str]]) -> None:
        for name, text in entries:
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_text(text, "utf-8")


class _CurveLanes(_CULane):
    file_name = "curvelanes"

    @staticmethod
    def _name(source: Input) -> str:
        return PurePath(source.path).stem + curvelanes.SUFFIX

    def entry(self, source: Input, prediction: Prediction) -> tuple[str, str]:
        return self._name(source), curvelanes.format_lanes((lane.points for lane in prediction.lanes), prediction.frame)


class _Apollo:
    file_name = "apollo.zip"

    def __init__(self, inputs: Sequence[Input], predictor: Predictor) -> None:
        self._ids = submission_ids(predictor.classes)
        self.inputs = [each for each in inputs if not each.path.lower().endswith("_bin.png")] or inputs
        labels = len(inputs) - len(self.inputs)
        self.notes = [f"Skipped {labels:,} labels (*_bin.png)."] if labels else []
        _refuse_repeats(self.inputs, lambda each: frame_name(each.path))

    def entry(self, source: Input, prediction: Prediction) -> tuple[str, bytes]:
        return f"{frame_name(source.path)}.png", draw.encode_png(self._ids[prediction.mask])

    def write(self, path: Path, entries: Iterable[tuple[str, bytes]]) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            for name, png in entries:
                archive.writestr(zipfile.ZipInfo(name), png)


def _split_path(source: Input, is_top: Callable[[str], bool]) -> tuple[Path | None, str]:
    """The data set's root, and the image's name relative to it, whichever folder the user gave."""
    parts = Path(source.path).absolute().parts
    if source.listed_as:
        return None, source.listed_as
    for index in reversed(range(len(parts) - 1)):
        if is_top(parts[index]):
            return Path(*parts[:index]), "/".join(parts[index:])
    return None, source.name + PurePath(source.path).suffix


def _refuse_repeats(inputs: Iterable[Input], name: Callable[[Input], str]) -> None:
    first: dict[str, Input] = {}
    for each in inputs:
        if (other := first.setdefault(name(each).casefold(), each)) is not each:
            raise LansegError(f"{other.path} and {each.path} would both be submitted as {name(each)}. Leave one out.")
