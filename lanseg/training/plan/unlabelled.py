"""The frames of `--unlabelled`, as a data set whose labels say only which pixels lie inside the frame."""

from __future__ import annotations

import contextlib
import dataclasses
import fnmatch
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lanseg.config.fields import Size
from lanseg.data.dataset import Dataset, DataStats, Sample, evenly
from lanseg.data.examine import CheckedData, Progress, examine_dataset
from lanseg.data.file_cache import CacheSpace, digest, file_version, mark_as_used
from lanseg.data.fingerprint import find_copies
from lanseg.data.sets import Reserved, reserved_files
from lanseg.media.video import open_video, sample_frames
from lanseg.predict.inputs import Input, find_inputs
from lanseg.report import draw
from lanseg.system.errors import LansegError
from lanseg.system.files import cache_folder
from lanseg.version import __version__

_VIDEO_STRIDE = 5
_MOST_FRAMES_OF_A_VIDEO = 1000
_ALIKE = 4.0
"""The largest root-mean-square difference between the thumbnails of frames that look alike, in grey levels."""
_COMPONENTS, _CANDIDATES = 12, 8


@dataclass(frozen=True)
class _Blank:
    def __call__(self, sample: Sample, frame: Size) -> np.ndarray:
        return np.zeros(frame[::-1], np.uint8)


def open_unlabelled(
    paths: Sequence[str], labelled: Dataset, sets: Sequence[Dataset], found: Sequence[CheckedData], progress: Progress
) -> tuple[Dataset, DataStats]:
    """Open the unlabelled frames, skipping masks and frames that look like a validation or test image.

    `labelled` is the join of `sets`, and `found` has the result of checking each set.
    """
    notes: list[str] = []
    config = labelled.config
    if config.keep_copies:
        labels = {os.path.realpath(sample.label) for sample in (*labelled.train, *labelled.val) if sample.label}
        reserved, held_out_splits = Reserved(set(), labels), ["val"]
    else:
        reserved, held_out_splits = reserved_files(paths, sets), ["val", "test"]
    inputs = find_inputs(paths, skip=lambda file: os.path.realpath(file) in reserved.masks, note=notes.append)
    space, wanted = CacheSpace(), [each for each in _alphabetical(inputs, paths) if each.path not in reserved]
    samples = [sample for each in wanted for sample in _samples(each, space)]
    dataset = Dataset(Path(paths[0]), "unlabelled", labelled.classes, _Blank(), samples, bit_depth=labelled.bit_depth)
    checked = examine_dataset(dataset, progress)
    if len(checked.bad) and not config.skip_bad:
        problems = "".join(f"\n  {problem}" for problem in checked.problems(checked.bad[:5]))
        raise LansegError(
            f"{len(checked.bad):,} unlabelled frames cannot be read:{problems}\nFix them, or add --skip-bad."
        )

    def held_out(field: str) -> np.ndarray:
        return np.concatenate([each.records.of(field, each.good[split]) for each in found for split in held_out_splits])

    good = checked.good["train"]
    kept = good[~_look_alike(checked.records.of("thumbnail", good), held_out("thumbnail"))]
    if not config.keep_copies:
        kept = kept[find_copies(checked.records.of("fingerprint", kept), held_out("fingerprint")) < 0]
    if not len(kept):
        raise LansegError(
            f"Every readable frame of --unlabelled {', '.join(paths)} is a mask, or (nearly) a validation or test "
            "image. Give other frames."
        )
    notes.append(
        f"{len(kept):,} unlabelled frames are used. Skipped: {len(inputs) - len(wanted) + len(good) - len(kept):,} "
        f"that are (nearly) validation or test images, and {len(checked.bad):,} that cannot be read."
    )
    checked = dataclasses.replace(checked, splits={**checked.splits, "train": kept})
    return checked.usable().noting(*notes), checked.stats()


def _alphabetical(inputs: Sequence[Input], paths: Sequence[str]) -> Iterator[Input]:
    """Sort the inputs within each folder or pattern, so that a resume gets the same order however `infer` sorts."""

    def argument(each: Input) -> str | None:
        fitting = (path for path in paths if each.path.startswith(path) or fnmatch.fnmatchcase(each.path, f"{path}*"))
        return None if each.listed_as else next(fitting, None)

    for path, group in itertools.groupby(inputs, argument):
        yield from sorted(group, key=lambda each: (Path(each.path).parent.parts, each.path) if path else ())


def _look_alike(thumbnails: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether each thumbnail is near a known one. It is looser than a fingerprint, to catch neighbouring frames too.

    A k-d tree over the principal components finds candidates, since dropping components never lengthens a distance.
    """
    from scipy.spatial import KDTree

    is_alike = np.zeros(len(thumbnails), bool)
    if not (len(thumbnails) and len(known)):
        return is_alike
    known, thumbnails = known.astype(np.float32), thumbnails.astype(np.float32)
    radius, spread = _ALIKE * np.sqrt(known.shape[1]), np.array(evenly(known, 2000))
    axes = np.linalg.svd(spread - spread.mean(axis=0), full_matrices=False)[2][:_COMPONENTS].T
    for column in KDTree(known @ axes).query(thumbnails @ axes, _CANDIDATES, distance_upper_bound=radius)[1].T:
        rows = np.flatnonzero(column < len(known))
        is_alike[rows] |= np.linalg.norm(thumbnails[rows] - known[column[rows]], axis=1) < radius
    return is_alike


def _samples(source: Input, space: CacheSpace) -> list[Sample]:
    if not source.is_video:
        return [Sample(source.name, os.path.realpath(source.path))]
    return [Sample(f"{source.name}#{file.stem}", str(file)) for file in _saved_frames(Path(source.path), space)]


def _saved_frames(video: Path, space: CacheSpace) -> list[Path]:
    """A video's frames as cached JPEG files, since training needs random access."""
    folder = cache_folder() / "frames" / digest(__version__, os.path.realpath(video), file_version(str(video)))
    with contextlib.suppress(OSError, ValueError):
        files = [folder / f"{index:06d}.jpg" for index in range(int((folder / "count").read_text()))]
        if all(map(Path.is_file, files)):
            for file in (*files, folder / "count"):
                mark_as_used(file)
            return files
    with open_video(video) as opened:
        count = min(-(-(opened.length or 10**6) // _VIDEO_STRIDE), _MOST_FRAMES_OF_A_VIDEO)
    files = []
    for index, frame in enumerate(sample_frames(video, count)):
        files.append(folder / f"{index:06d}.jpg")
        space.store(files[-1], draw.encode_jpeg(frame))
    if not files:
        raise LansegError(f"{video} holds no frame. Check that it plays, or copy it again.")
    space.store(folder / "count", str(len(files)).encode())
    return files
