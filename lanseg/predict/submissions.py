"""Predictions in the forms that the TuSimple, CULane and ApolloScape evaluators read."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath
from typing import Any, Protocol

import numpy as np

from lanseg.annotations import culane, tusimple
from lanseg.annotations.apollo import frame_name
from lanseg.classes import Classes
from lanseg.predict.ensemble import Ensemble
from lanseg.predict.inputs import Input
from lanseg.predict.prediction import Prediction
from lanseg.report import draw
from lanseg.system.errors import LansegError

TUSIMPLE_MOST_LANES, CULANE_MOST_LANES = 5, 4
_TUSIMPLE_ROWS, _TUSIMPLE_HEIGHT = range(160, 720, 10), 720
_TUSIMPLE_TIME_LIMIT_MS = 200
_TUSIMPLE_TASK_FILES = ("label_data*.json", "test_tasks*.json", "test_label*.json", "../test_label*.json")


class Submission(Protocol):
    file_name: str
    inputs: Sequence[Input]
    """Those that belong in it."""
    notes: list[str]

    def entry(self, source: Input, prediction: Prediction) -> Any:
        """Runs in a worker thread."""

    def write(self, path: Path, entries: Iterable[Any]) -> None: ...


def open_submission(kind: str, inputs: Sequence[Input], ensemble: Ensemble) -> Submission:
    if video := next((each for each in inputs if each.is_video), None):
        raise LansegError(f"--format {kind} takes images, and {video.path} is a video. Run it on its own.")
    kinds: dict[str, Callable[..., Submission]] = {"tusimple": _TuSimple, "culane": _CULane, "apollo": _Apollo}
    return kinds[kind](inputs, ensemble)


def surest_lanes(prediction: Prediction, most: int) -> list[np.ndarray]:
    """A benchmark labels only so many lanes in a frame, so any more can only count as false. The car's own stay."""
    kept = sorted(prediction.lanes, key=lambda lane: (lane.ego is None, -lane.confidence))[:most]
    return [lane.points for lane in prediction.lanes if lane in kept]


def tusimple_lanes(prediction: Prediction, rows: Sequence[float]) -> list[list[int]]:
    return tusimple.lanes_to_rows(surest_lanes(prediction, TUSIMPLE_MOST_LANES), rows, prediction.frame[0])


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

    def __init__(self, inputs: Sequence[Input], ensemble: Ensemble) -> None:
        self._ensemble, self.notes = ensemble, list[str]()
        places = {each: _split_path(each, lambda folder: folder == "clips") for each in inputs}
        self._names = {each: name for each, (_, name) in places.items()}
        roots = sorted({root for root, _ in places.values() if root})
        files = [file for root in roots for pattern in _TUSIMPLE_TASK_FILES for file in sorted(root.glob(pattern))]
        self._rows = {record.raw_file: record.h_samples for file in files for record in tusimple.read_records(file)}
        # A clip has 20 frames, and the evaluator refuses any but the listed one.
        self.inputs = [each for each in inputs if self._names[each] in self._rows] or inputs
        if left_out := len(inputs) - len(self.inputs):
            self.notes.append(f"Left out {left_out:,} images that no TuSimple label or task file beside clips/ lists.")
        _refuse_repeats(self.inputs, self._names.__getitem__)

    def entry(self, source: Input, prediction: Prediction) -> dict[str, Any]:
        name, scale = self._names[source], prediction.frame[1] / _TUSIMPLE_HEIGHT
        rows = [round(row) for row in self._rows.get(name, np.multiply(_TUSIMPLE_ROWS, scale))]
        return {"raw_file": name, "lanes": tusimple_lanes(prediction, rows), "h_samples": rows}

    def write(self, path: Path, entries: Iterable[dict[str, Any]]) -> None:
        records = list(entries)
        run_time = round(self._ensemble.seconds_per_frame * 1000, 1)
        path.write_text("".join(json.dumps({**each, "run_time": run_time}) + "\n" for each in records), "utf-8")
        if run_time > _TUSIMPLE_TIME_LIMIT_MS:
            self.notes.append(
                f"The network took {run_time:.0f} ms a frame, and TuSimple scores 0 past {_TUSIMPLE_TIME_LIMIT_MS}. "
                "Use a GPU or an ONNX export."
            )


class _CULane:
    file_name = "culane"

    def __init__(self, inputs: Sequence[Input], ensemble: Ensemble) -> None:
        self.inputs, self.notes = inputs, list[str]()
        _refuse_repeats(inputs, self._name)

    @staticmethod
    def _name(source: Input) -> str:
        return _split_path(source, lambda folder: folder.startswith("driver_"))[1].rpartition(".")[0] + culane.SUFFIX

    def entry(self, source: Input, prediction: Prediction) -> tuple[str, str]:
        return self._name(source), culane.format_lanes(surest_lanes(prediction, CULANE_MOST_LANES))

    def write(self, path: Path, entries: Iterable[tuple[str, str]]) -> None:
        for name, text in entries:
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_text(text, "utf-8")


class _Apollo:
    file_name = "apollo.zip"

    def __init__(self, inputs: Sequence[Input], ensemble: Ensemble) -> None:
        self._ids = submission_ids(ensemble.classes)
        self.inputs = [each for each in inputs if not each.path.lower().endswith("_bin.png")] or inputs
        labels = len(inputs) - len(self.inputs)
        self.notes = [f"Left out {labels:,} labels (*_bin.png)."] if labels else []
        _refuse_repeats(self.inputs, lambda each: frame_name(each.path))

    def entry(self, source: Input, prediction: Prediction) -> tuple[str, bytes]:
        return f"{frame_name(source.path)}.png", draw.encode_png(self._ids[prediction.mask])

    def write(self, path: Path, entries: Iterable[tuple[str, bytes]]) -> None:
        with zipfile.ZipFile(path, "w") as archive:
            for name, png in entries:
                archive.writestr(zipfile.ZipInfo(name), png)


def _split_path(source: Input, is_top: Callable[[str], bool]) -> tuple[Path | None, str]:
    """The data set's root, and the name that its lists give the image, wherever in the set the user pointed."""
    parts = Path(source.path).absolute().parts
    for index in reversed(range(len(parts) - 1)):
        if is_top(parts[index]):
            return Path(*parts[:index]), "/".join(parts[index:])
    return None, source.name + PurePath(source.path).suffix


def _refuse_repeats(inputs: Iterable[Input], name: Callable[[Input], str]) -> None:
    first: dict[str, Input] = {}
    for each in inputs:
        if (other := first.setdefault(name(each).casefold(), each)) is not each:
            raise LansegError(f"{other.path} and {each.path} would both be submitted as {name(each)}. Leave one out.")
