"""CULane: lists of frames, each with a .lines.txt file and, for training, a mask of lanes 1–4."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from lanseg.classes import IGNORE
from lanseg.config.data import DataConfig
from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, Lines, Sample, evenly
from lanseg.data.discovery.locate import Locator, with_siblings
from lanseg.data.discovery.pairing import folder_of, is_image, split_of
from lanseg.data.discovery.source import Source
from lanseg.data.file_cache import read_each
from lanseg.data.formats.lists import read_rows
from lanseg.data.labels import slots
from lanseg.data.labels.masks import MaskLabels, MaskStats
from lanseg.data.labels.shapes import shape_dataset
from lanseg.system.errors import LansegError
from lanseg.system.text import opening_of, text_rows

LAYOUT = "list/train_gt.txt and driver_*/video/00000.jpg, with 00000.lines.txt or laneseg_label_w16/"
FRAME_SIZE = (1640, 590)
SUFFIX = ".lines.txt"
MAX_LANES_FILE_BYTES = 4 << 20

_LIST_NAME = re.compile(r"(?:^|/)list/(train|val|test)(_gt)?\.txt$", re.IGNORECASE)
_ROW = re.compile(r"laneseg_label|driver_\d+_\d+frame", re.IGNORECASE)
LINE_WIDTH = 30
_SAMPLES_A_SEGMENT = 50


# The lists and .lines.txt files


def lanes_path(root: Path, image: str) -> Path:
    """The file that holds a listed image's lanes."""
    return root / (image if image.endswith(SUFFIX) else _lines_file(image))


def read_lanes(path: Path) -> list[np.ndarray]:
    """Each lane's points, N×2."""
    rows = list(text_rows(path, MAX_LANES_FILE_BYTES))
    slots.check_lane_count(len(rows), path)
    return [_parse_lane(row.strip(",; \t"), f"{path}, line {number}") for number, row in rows]


def format_lanes(polylines: Iterable[np.ndarray]) -> str:
    """The text of a .lines.txt file. Our pixel centres are at +0.5, and the data set counts whole pixels."""
    lanes = (points.ravel() - 0.5 for points in polylines if len(points))
    return "".join(" ".join(f"{value:.3f}" for value in lane) + "\n" for lane in lanes)


def read_list(path: Path) -> list[str]:
    """The image at the start of each line, relative to the data set. Rows above the first image are a header."""
    images = []
    for row in read_rows(path):
        if not is_image(row.image):
            raise LansegError(f"{path}, line {row.line} names no image: {row.image!r:.60}. Write /folder/00000.jpg.")
        images.append(row.image.removeprefix("./").lstrip("/"))
    if not images:
        raise LansegError(f"{path} names no image. Write one on each line, such as /folder/00000.jpg.")
    return images


def scene_lists(root: Path) -> dict[str, Path]:
    """The test set's lists by scene (normal, crowd, night...), given the data set's folder or its `list` folder."""
    files = sorted([*root.glob("list/test_split/*.txt"), *root.glob("test_split/*.txt")])
    return {re.sub(r"^test\d+_", "", file.stem): file for file in files if not file.name.startswith(".")}


def draw_lane(points: np.ndarray, width: int = LINE_WIDTH, frame: tuple[int, int] = FRAME_SIZE) -> np.ndarray:
    """Draw a lane as the binary mask that the official score compares."""
    canvas = np.zeros(frame[::-1], np.uint8)
    if len(points) >= 2:
        corners = np.rint(spline(points.astype(np.float32))).astype(np.int32)
        # Skip samples that round to the same pixel as the one before.
        moved = np.r_[True, (corners[1:-1] != corners[:-2]).any(axis=1), True]
        cv2.polylines(canvas, [corners[moved]], False, 1, width)
    return canvas


def _parse_lane(row: str, where: str) -> np.ndarray:
    if "." not in row and re.search(r"\d,\d", row) and re.search(r"[\s;]", row):
        raise LansegError(f"{where} has commas that may be decimal marks. Write x y x y ..., such as 532.5 590.")
    try:
        values = np.array(re.split(r"[\s,;]+", row), float)
    except ValueError as error:
        raise LansegError(f"{where}: {error!s:.80}. Write a lane as x y x y ... in pixels.") from None
    if len(values) % 2:
        raise LansegError(f"{where} has {len(values)} numbers, so one point lacks its y. Write x y x y ...")
    slots.check_lane(points := values.reshape(-1, 2), where)
    return points


def spline(points: np.ndarray) -> np.ndarray:
    """A natural cubic spline. As in the official program, points and their steps are float32, the rest float64."""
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
        if _has_lines(sample):
            return slots.draw_slots(read_lanes(Path(_lanes_of(sample))), frame, self.width, self.slots)
        return self.masks(sample, frame)

    def lines(self, sample: Sample) -> Lines | None:
        file = Path(_lanes_of(sample))
        return [(self.slots[0], points + 0.5) for points in read_lanes(file)] if file.is_file() else None


def detect(source: Source) -> bool:
    if source.file:
        return source.file.suffix.lower() != ".json" and bool(_ROW.search(opening_of(source.file)))
    return bool(source.ending(SUFFIX)) or any(_ROW.search(opening_of(file)) for _, file in _lists(source))


def read(source: Source) -> Dataset:
    if lists := _lists(source):
        if above := [folder for folder in lists[0][1].parents[:2] if folder.name.lower() == "list"]:
            source = source if above[-1].parent == source.root else Source(above[-1].parent, source.config)
        source.decisions["format"] = f"frames are listed in {source.use(*(file for _, file in lists))}"
        return of_samples(source, [sample for split, file in lists for sample in _listed(source, split, file)])
    lines = set(source.ending(SUFFIX))
    frames = {name: _lines_file(name) for name in source.images if "laneseg_label" not in name.lower()}
    source.skip(f"frames with no {SUFFIX}", [name for name, label in frames.items() if label not in lines])
    source.decisions["format"] = f"frames have {SUFFIX} files"
    samples = [
        Sample(name, source.path(name), source.path(label), named_split=split_of(folder_of(name)))
        for name, label in frames.items()
        if label in lines
    ]
    return of_samples(source, samples)


def of_samples(source: Source, samples: Sequence[Sample]) -> Dataset:
    masked, files = [sample for sample in samples if not _has_lines(sample)], list(map(_lanes_of, samples))
    # Masks with no .lines.txt files are not the original download, so they keep their values like any other masks.
    if source.config.slots is None and masked and not any(map(os.path.isfile, files)):
        source.config = source.config.replace(slots=True)
    classes, numbers = slots.lane_classes(source, 4, lambda: max(read_each(source.root, _lane_count, files), default=0))
    if len(numbers) > 4:  # The masks number only four lanes, so the lines are drawn instead.
        samples, masked = [dataclasses.replace(sample, label=_lanes_of(sample)) for sample in samples], []
    labels = CULaneLabels(
        _masks(source.config, MaskStats(source, masked), numbers), slots.line_width(source.config), numbers
    )
    if masked:
        source.use(*(_lines_file(sample.image) for sample in masked))  # They give the lanes for scoring.
        source.decisions |= labels.masks.describe(classes)
    if len(masked) < len(samples):
        source.decisions["shapes"] = f"lines are {labels.width} px wide"
    return shape_dataset(source, "culane", classes, labels, samples)


def _masks(config: DataConfig, stats: MaskStats, numbers: Sequence[int]) -> MaskLabels:
    if not slots.wants_slots(config):
        white = 1 if stats.white_is_lane() else IGNORE
        return MaskLabels.from_values({**dict.fromkeys(range(IGNORE), 1), 0: 0, IGNORE: white})
    lookup = {value: number for scale in _scales(stats) for value, number in zip(scale, numbers, strict=False)}
    advice = (
        "CULane's masks number lanes 1 to 4. To read all lanes as one class, add --set data.slots=false. "
        "To read every value as a class, add --set data.format=list."
    )
    return MaskLabels.from_values({0: 0, IGNORE: IGNORE, **lookup}, advice=advice)


def _scales(stats: MaskStats) -> list[Sequence[int]]:
    """The sets of mask values that may number four lanes: 1 to 4, 5 to 20 in regenerated masks, or the four found."""
    found, low = stats.values, set(range(1, 5))
    is_mixed = any(5 in values and values & low for values in stats.masks)
    has_fifth = is_mixed or (low & stats.mask_counts.keys() and not {10, 15, 20} & stats.mask_counts.keys())
    return [range(1, 5), () if has_fifth else range(5, 21, 5), found if len(found) == 4 and found[0] > 4 else ()]


def _lists(source: Source) -> list[tuple[str | None, Path]]:
    if source.file:
        return with_siblings(source.file)
    # Sorted, train_gt.txt comes after train.txt and replaces it.
    named = {match[1].lower(): name for name in source.ending(".txt") if (match := _LIST_NAME.search(name))}
    return [(split, source.root / name) for split, name in named.items()]


def _listed(source: Source, split: str | None, file: Path) -> Iterator[Sample]:
    """The samples of a list. Labels are .lines.txt files, or masks if those are missing or slots are wanted."""
    locate, rows = Locator(source, source.root), list(read_rows(file))
    probed = evenly(rows, 20)
    has_lines = any(os.path.isfile(_lines_file(locate(row.image))) for row in probed)  # noqa: PTH113
    wants_masks = not source.config.line_width and (slots.wants_slots(source.config) or not has_lines)
    has_masks = wants_masks and any(os.path.isfile(locate(row.label)) for row in probed if row.label)  # noqa: PTH113
    for row in rows:
        image = locate(row.image)
        label = locate(row.label) if has_masks and row.label else _lines_file(image)
        yield Sample(source.name(image), image, label, origin=f"{file}:{row.line}", named_split=split)


def _has_lines(sample: Sample) -> bool:
    return str(sample.label).lower().endswith(SUFFIX)


def _lanes_of(sample: Sample) -> str:
    return str(sample.label) if _has_lines(sample) else _lines_file(sample.image)


def _lane_count(path: str) -> int:
    try:
        return len(read_lanes(Path(path)))
    except LansegError:  # The check reports it.
        return 0


def _lines_file(image: str) -> str:
    return image.rpartition(".")[0] + SUFFIX
