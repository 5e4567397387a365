"""CULane: lists of frames, each with a .lines.txt file and, for training, a mask of lanes 1–4."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from lanseg.classes import IGNORE
from lanseg.config.data import DataConfig
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Lines, Sample
from lanseg.data.discovery.listfile import Locator, read_rows, with_siblings
from lanseg.data.discovery.source import Source, folder_of, split_of
from lanseg.data.formats.limits import check_coordinates, check_lane_count, check_point_count
from lanseg.data.labels import slots
from lanseg.data.labels.drawn import drawn_dataset
from lanseg.data.labels.masks import Census, MaskLabels
from lanseg.data.memo import read_each
from lanseg.system.errors import LansegError
from lanseg.system.text import opening_of, read_text

LAYOUT = "list/train_gt.txt and driver_*/video/00000.jpg, with 00000.lines.txt or laneseg_label_w16/"
FRAME_SIZE = (1640, 590)
SUFFIX = ".lines.txt"
MAX_LANES_FILE_BYTES = 4 << 20
MAX_LIST_BYTES = 256 << 20

_LIST_NAME = re.compile(r"(?:^|/)list/(train|val|test)(_gt)?\.txt$", re.IGNORECASE)
_ROW = re.compile(r"laneseg_label|driver_\d+_\d+frame", re.IGNORECASE)
_LINE_WIDTH = 30
_SAMPLES_A_SEGMENT = 50
_LISTED_IMAGE = re.compile(r"""[\s"']*(.+?\.(?:jpe?g|png|bmp|webp|lines\.txt))(?:[\s,;|"']|$)""", re.IGNORECASE)


# The lists and .lines.txt files


def lanes_path(root: Path, image: str) -> Path:
    """The file that holds a listed image's lanes."""
    return root / (image if image.endswith(SUFFIX) else image.rpartition(".")[0] + SUFFIX)


def read_lanes(path: Path) -> list[np.ndarray]:
    """Each lane's points, N×2."""
    rows = [(number, row) for number, row in enumerate(_rows(path, MAX_LANES_FILE_BYTES), 1) if row]
    check_lane_count(len(rows), str(path))
    return [_parse_lane(row, f"{path}, line {number}") for number, row in rows]


def format_lanes(polylines: Iterable[np.ndarray]) -> str:
    """The text of a .lines.txt file. Our pixel centres are at +0.5, and the data set counts whole pixels."""
    lanes = (points.ravel() - 0.5 for points in polylines if len(points))
    return "".join(" ".join(f"{value:.3f}" for value in lane) + "\n" for lane in lanes)


def read_list(path: Path) -> list[str]:
    """The image at the start of each line, relative to the data set. Rows above the first image are a header."""
    images = []
    for number, row in enumerate(_rows(path, MAX_LIST_BYTES), 1):
        if found := _LISTED_IMAGE.match(row[:4096]):
            images.append(found[1].replace("\\", "/").removeprefix("./").lstrip("/"))
        elif row and images:
            raise LansegError(f"{path}, line {number} names no image: {row!r:.60}. Write /folder/00000.jpg.")
    if not images:
        raise LansegError(f"{path} names no image. Write one on each line, such as /folder/00000.jpg.")
    return images


def scene_lists(root: Path) -> dict[str, Path]:
    """The test set's lists by scene (normal, crowd, night...), given the data set's folder or its `list` folder."""
    files = sorted([*root.glob("list/test_split/*.txt"), *root.glob("test_split/*.txt")])
    return {re.sub(r"^test\d+_", "", file.stem): file for file in files if not file.name.startswith(".")}


def draw_lane(points: np.ndarray, width: int = _LINE_WIDTH, frame: tuple[int, int] = FRAME_SIZE) -> np.ndarray:
    """The 0/1 picture of a lane that the score compares."""
    canvas = np.zeros(frame[::-1], np.uint8)
    if len(points) >= 2:
        corners = np.rint(spline(points.astype(np.float32))).astype(np.int32)
        # Most samples round to the pixel before, and would only draw its disc again.
        moved = np.r_[True, (corners[1:-1] != corners[:-2]).any(axis=1), True]
        cv2.polylines(canvas, [corners[moved]], False, 1, width)
    return canvas


def _rows(path: Path, max_bytes: int) -> list[str]:
    """Every line, with comments and empty spreadsheet rows as empty strings."""
    rows = (row.strip().strip("\x1a,; \t") for row in read_text(path, max_bytes).split("\n"))
    return ["" if row.startswith("#") else row for row in rows]


def _parse_lane(row: str, where: str) -> np.ndarray:
    words = re.split(r"[\s,;]+", row)
    check_point_count(len(words) // 2, where)
    if "." not in row and re.search(r"\d,\d", row) and re.search(r"[\s;]", row):
        raise LansegError(f"{where} has commas that may be decimal marks. Write x y x y ..., such as 532.5 590.")
    try:
        values = np.array(words, float)
    except ValueError as error:
        raise LansegError(f"{where}: {error!s:.80}. Write a lane as x y x y ... in pixels.") from None
    if len(values) % 2:
        raise LansegError(f"{where} has {len(values)} numbers, so one point lacks its y. Write x y x y ...")
    check_coordinates(values, where)
    return values.reshape(-1, 2)


def spline(points: np.ndarray) -> np.ndarray:
    """As the official program has it, the points and their differences are float32, and the rest float64."""
    from scipy.linalg import solve_banded

    # A repeated point makes the official program divide by zero.
    distinct = points[np.r_[True, (points[1:] != points[:-1]).any(axis=1)]]
    if len(distinct) < 3:
        return distinct[[0, -1]]
    steps = np.diff(distinct, axis=0).astype(float)
    chords = np.hypot(*steps.T)[:, None]
    bands = np.hstack([chords[:-1], 2 * (chords[:-1] + chords[1:]), chords[1:]]).T
    bends = np.zeros((len(distinct), 2))
    bends[1:-1] = solve_banded((1, 1), bands, 6 * np.diff(steps / chords, axis=0))
    slopes = steps / chords - chords * (2 * bends[:-1] + bends[1:]) / 6
    t = chords / _SAMPLES_A_SEGMENT * np.arange(_SAMPLES_A_SEGMENT)[:, None, None]
    samples = distinct[:-1] + slopes * t + bends[:-1] / 2 * t**2 + np.diff(bends, axis=0) / (6 * chords) * t**3
    return np.vstack([samples.swapaxes(0, 1).reshape(-1, 2), distinct[-1]]).astype(np.float32)


# The data set


@dataclass(frozen=True)
class CULaneLabels:
    masks: MaskLabels
    width: int
    slots: tuple[int, ...]

    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        if sample.label and sample.label.lower().endswith(SUFFIX):
            return slots.draw_slots(read_lanes(Path(sample.label)), frame, self.width, self.slots)
        return self.masks(sample, frame)

    def lines(self, sample: Sample) -> Lines | None:
        file = Path(_lanes_of(sample))
        return [(self.slots[0], points + 0.5) for points in read_lanes(file)] if file.is_file() else None


def detect(source: Source) -> bool:
    if source.file:
        return source.file.suffix.lower() != ".json" and bool(_ROW.search(opening_of(source.file)))
    return bool(source.ending(SUFFIX)) or any(_ROW.search(opening_of(file)) for _, file in _lists(source))


def read(source: Source) -> Dataset:
    lists = _lists(source)
    if lists and (above := [folder for folder in lists[0][1].parents[:2] if folder.name.lower() == "list"]):
        root = above[-1].parent
        source = source if root == source.root else Source(root, source.config)
    samples = [entry for split, file in lists for entry in _listed(source, split, file)]
    notes: list[str] = []
    if not lists:
        lines = set(source.ending(SUFFIX))
        frames = [name for name in source.images if "laneseg_label" not in name.lower()]
        samples = [
            (split_of(folder_of(name)), Sample(name, source.path(name), source.path(_lines_file(name))))
            for name in frames
            if _lines_file(name) in lines
        ]
        notes = source.leave_out(
            f"frames with no {SUFFIX}", [name for name in frames if _lines_file(name) not in lines]
        )
    why = f"frames are listed in {source.use(*(file for _, file in lists))}" if lists else f"frames have {SUFFIX} files"
    return of_samples(source, samples, notes, why)


def of_samples(source: Source, samples: Sequence[tuple[str | None, Sample]], notes: list[str], why: str) -> Dataset:
    config = source.config
    masked = [sample for _, sample in samples if not str(sample.label).lower().endswith(SUFFIX)]
    files = [_lanes_of(sample) for _, sample in samples]
    # Masks that come with no lines at all are not the download, and keep their own numbers like any other masks.
    if config.slots is None and masked and not any(map(os.path.isfile, files)):
        config = config.replace(slots=True)
    classes, numbers = slots.lane_classes(config, 4, lambda: max(read_each(source.root, _lane_count, files), default=0))
    labels = CULaneLabels(_masks(config, Census(source, masked), numbers), slots.line_width(config), numbers)
    if len(numbers) > 4:  # The masks cannot say which of more slots a lane is in.
        samples = [(split, dataclasses.replace(sample, label=_lanes_of(sample))) for split, sample in samples]
        masked = []
    source.use(*(_lines_file(sample.image) for sample in masked))  # They give the lanes for scoring.
    decisions: dict[str, Any] = slots.decisions(labels.width, labels.slots) | (
        labels.masks.describe(classes) if masked else {}
    )
    if len(masked) == len(samples):
        del decisions["shapes"]
    return drawn_dataset(source, "culane", classes, labels, samples, notes, format=why, **decisions)


def _masks(config: DataConfig, census: Census, numbers: Sequence[int]) -> MaskLabels:
    if not slots.wants_slots(config):
        white = 1 if census.white_is_lane() else IGNORE
        return MaskLabels.from_values({**dict.fromkeys(range(IGNORE), 1), 0: 0, IGNORE: white})
    lookup = {value: number for scale in _scales(census) for value, number in zip(scale, numbers, strict=False)}
    advice = (
        "CULane's masks number lanes 1 to 4. To read all lanes as one class, add --set data.slots=false. "
        "To read every value as a class, add --set data.format=list."
    )
    return MaskLabels.from_values({0: 0, IGNORE: IGNORE, **lookup}, advice=advice)


def _scales(census: Census) -> list[Sequence[int]]:
    """Regenerated masks have other values, most often 5, 10, 15 and 20. Beside 1 to 4, though, 5 is a fifth lane."""
    found, low = census.values, set(range(1, 5))
    is_mixed = any(5 in values and values & low for values in census.masks)
    has_fifth = is_mixed or (low & census.holders.keys() and not {10, 15, 20} & census.holders.keys())
    return [range(1, 5), () if has_fifth else range(5, 21, 5), found if len(found) == 4 and found[0] > 4 else ()]


def _lists(source: Source) -> list[tuple[str | None, Path]]:
    if source.file:
        return with_siblings(source.file)
    # Sorted, train_gt.txt comes after train.txt and replaces it.
    named = {match[1].lower(): name for name in source.ending(".txt") if (match := _LIST_NAME.search(name))}
    return [(split, source.root / name) for split, name in named.items()]


def _listed(source: Source, split: str | None, file: Path) -> Iterator[tuple[str | None, Sample]]:
    """The lines are drawn, unless they are missing, or slots are wanted and the masks give them."""
    locate, rows = Locator(source, source.root), list(read_rows(file))
    probed = rows[:: len(rows) // 20 + 1]
    has_lines = any(os.path.isfile(_lines_file(locate(row.image))) for row in probed)  # noqa: PTH113
    wants_masks = not source.config.line_width and (slots.wants_slots(source.config) or not has_lines)
    has_masks = wants_masks and any(os.path.isfile(locate(row.label)) for row in probed if row.label)  # noqa: PTH113
    for row in rows:
        image = locate(row.image)
        label = locate(row.label) if has_masks and row.label else _lines_file(image)
        yield split, Sample(source.name(image), image, label, origin=f"{file}:{row.line}")


def _lanes_of(sample: Sample) -> str:
    return sample.label if sample.label and sample.label.lower().endswith(SUFFIX) else _lines_file(sample.image)


def _lane_count(path: str) -> int:
    try:
        return len(read_lanes(Path(path)))
    except LansegError:  # The check reports it.
        return 0


def _lines_file(image: str) -> str:
    return image.rpartition(".")[0] + SUFFIX
