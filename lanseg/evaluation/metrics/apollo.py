"""The official ApolloScape lane-mark score, which the Baidu competition also used."""

from __future__ import annotations

import contextlib
import functools
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import numpy as np

from lanseg.confusion import PixelScores, count_pairs
from lanseg.data.dataset import Sample
from lanseg.data.formats.apollo import frame_name
from lanseg.data.labels.masks import read_raw_mask
from lanseg.data.labels.schemes import KNOWN_IDS, SCHEMES, SCORED_IDS
from lanseg.evaluation.metrics.lanes import LabelledFrame, Result
from lanseg.media.images import MAX_IMAGE_BYTES
from lanseg.predict.inputs import files_in
from lanseg.predict.submissions import submission_ids
from lanseg.system.errors import LansegError
from lanseg.system.names import some_of
from lanseg.system.pool import ordered_map, usable_cores
from lanseg.system.progress import counted

_MAX_WORKERS = 8


def has_label(sample: Sample) -> bool:
    return sample.label is not None


def count(frame: LabelledFrame) -> np.ndarray:
    label, ids = str(frame.sample.label), submission_ids(frame.prediction.classes)
    return confusion_of_ids(label, read_raw_mask(label), ids[frame.prediction.mask])


def result(counts: np.ndarray) -> Result:
    return Result(PixelScores(counts, SCHEMES["apolloscape"].classes.names).as_json())


def confusion_of_ids(where: str, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The confusion matrix of two masks of raw ids. Its last column counts predictions of ids that are not scored."""
    if truth.ndim != 2 or predicted.ndim != 2:
        raise LansegError(f"{where}: a mask is RGB. Write 8-bit grey or palette PNGs of raw ids.")
    if truth.shape != predicted.shape:
        sizes = [f"{mask.shape[1]}×{mask.shape[0]}" for mask in (predicted, truth)]
        raise LansegError(
            f"{where}: the prediction is {sizes[0]} and its truth {sizes[1]}. Write it at the frame's size."
        )
    counts = count_pairs(truth, predicted)
    for side, pixels_by_id in (("true", counts.sum(axis=1)), ("predicted", counts.sum(axis=0))):
        if unknown := sorted(set(np.flatnonzero(pixels_by_id).tolist()) - KNOWN_IDS):
            raise LansegError(
                f"{where}: the {side} mask holds {', '.join(map(str, unknown[:8]))}, which ApolloScape has no id "
                "for. Masks must hold raw ids such as 200 and 214, as `lanseg infer --format apollo` writes them."
            )
    rows = counts[list(SCORED_IDS)]
    scored = rows[:, SCORED_IDS]
    return np.column_stack([scored, rows.sum(axis=1) - scored.sum(axis=1)])


def score_files(truth: Path, pred: Path) -> Result:
    with contextlib.ExitStack() as stack:
        truths, predictions = _Masks(truth, stack), _Masks(pred, stack)
        if repeated := next((files for files in predictions.files.values() if len(files) > 1), None):
            raise LansegError(f"{pred} has two predictions for one frame: {repeated[0]} and {repeated[1]}. Keep one.")
        if missing := [name for name in truths.files if name not in predictions.files]:
            raise LansegError(
                f"{pred} has no prediction for {len(missing):,} of the {len(truths.files):,} frames in {truth}: "
                f"{some_of(missing)}. Predict every frame, or give --truth only those to score."
            )

        def count_frame(name: str) -> np.ndarray:
            return confusion_of_ids(f"Frame {name} of {truth} and {pred}", truths.read(name), predictions.read(name))

        frames = ordered_map(count_frame, truths.files, min(usable_cores(), _MAX_WORKERS))
        scores = result(functools.reduce(np.add, counted(frames, len(truths.files)))).scores
    extra = [name for name in predictions.files if name not in truths.files]
    return Result(
        scores, [f"{len(extra):,} predictions have no truth, and are not scored: {some_of(extra)}."] if extra else []
    )


class _Masks:
    """A folder or zip of masks, by frame name. The competition ships each label twice, and either copy will do."""

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        if not (path.is_dir() or zipfile.is_zipfile(path)):
            cause = "is neither a folder nor a whole zip" if path.exists() else "does not exist"
            raise LansegError(f"{path} {cause}. Give a folder of masks, or a submission zip.")
        try:
            self.archive = None if path.is_dir() else stack.enter_context(zipfile.ZipFile(path))
        except zipfile.BadZipFile as error:
            raise LansegError(f"{path} is damaged: {error}. Write the zip again.") from None
        self.files: dict[str, list[str]] = {}
        for name in self.archive.namelist() if self.archive else files_in(str(path)):
            if name.lower().endswith(".png") and not PurePosixPath(name).name.startswith("."):
                self.files.setdefault(frame_name(name), []).append(name)
        if not self.files:
            raise LansegError(f"{path} holds no PNG mask. Give a folder of masks, or a submission zip.")

    def read(self, name: str) -> np.ndarray:
        file = self.files[name][0]
        if self.archive is None:
            return read_raw_mask(file)
        where = f"{file} in {self.archive.filename}"
        if self.archive.getinfo(file).file_size > MAX_IMAGE_BYTES:
            raise LansegError(f"{where} is over the limit of {MAX_IMAGE_BYTES:,} bytes for an image.")
        with tempfile.TemporaryDirectory() as folder:
            unpacked = Path(folder, "mask.png")
            try:
                unpacked.write_bytes(self.archive.read(file))
                return read_raw_mask(unpacked)
            except LansegError as error:
                raise LansegError(str(error).replace(str(unpacked), where)) from None
            except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
                raise LansegError(f"Cannot unpack {where}: {error}. Write the zip again.") from None
