"""ApolloScape's official score from files: two folders or zips of masks, paired by frame name."""

from __future__ import annotations

import contextlib
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from lanseg.annotations.apollo import frame_name
from lanseg.confusion import PixelScores
from lanseg.evaluation.official import score_id_masks
from lanseg.predict.sources.files import walk
from lanseg.reader.images import MAX_IMAGE_BYTES
from lanseg.reader.labels.masks import read_raw_mask
from lanseg.system.errors import LansegError
from lanseg.system.pool import ordered_map, usable_cores
from lanseg.system.progress import counted

_MAX_WORKERS = 8


def score_files(truth: Path, pred: Path) -> tuple[PixelScores, list[str]]:
    """Returns the scores and notes for the user."""
    with _open(truth) as truths, _open(pred) as predictions:
        if repeated := next((files for files in predictions.files.values() if len(files) > 1), None):
            raise LansegError(f"{pred} has two predictions for one frame: {repeated[0]} and {repeated[1]}. Keep one.")
        if missing := [name for name in truths.files if name not in predictions.files]:
            raise LansegError(
                f"{pred} has no prediction for {len(missing):,} of the {len(truths.files):,} frames in {truth}: "
                f"{_some(missing)}. Predict every frame, or give --truth only those to score."
            )

        def read(name: str) -> tuple[str, np.ndarray, np.ndarray]:
            return f"Frame {name} of {truth} and {pred}", truths.read(name), predictions.read(name)

        frames = ordered_map(read, truths.files, min(usable_cores(), _MAX_WORKERS))
        scores = score_id_masks(counted(frames, len(truths.files)))
    extra = [name for name in predictions.files if name not in truths.files]
    return scores, [f"{len(extra):,} predictions have no truth, and are not scored: {_some(extra)}."] if extra else []


@dataclass(frozen=True)
class _Masks:
    files: dict[str, list[str]]
    """By frame name. The competition ships each label twice, and either copy will do."""
    archive: zipfile.ZipFile | None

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


@contextlib.contextmanager
def _open(path: Path) -> Iterator[_Masks]:
    with contextlib.ExitStack() as stack:
        archive = None
        if path.is_dir():
            names = list(walk(str(path)))
        elif zipfile.is_zipfile(path):
            try:
                archive = stack.enter_context(zipfile.ZipFile(path))
            except zipfile.BadZipFile as error:
                raise LansegError(f"{path} is damaged: {error}. Write the zip again.") from None
            names = [name for name in archive.namelist() if not PurePosixPath(name).name.startswith(".")]
        else:
            cause = "is neither a folder nor a whole zip" if path.exists() else "does not exist"
            raise LansegError(f"{path} {cause}. Give a folder of masks, or a submission zip.")
        files: dict[str, list[str]] = {}
        for name in names:
            if name.lower().endswith(".png"):
                files.setdefault(frame_name(name), []).append(name)
        if not files:
            raise LansegError(f"{path} holds no PNG mask. Give a folder of masks, or a submission zip.")
        yield _Masks(files, archive)


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (", …" if len(names) > 3 else "")
