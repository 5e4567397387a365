"""The files of a run: who may write them, its checkpoints and its log."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from lanseg.checkpoint import (
    CHECKPOINT_FILE,
    RUN_CONFIG_FILE,
    Checkpoint,
    DamagedCheckpointError,
    read_checkpoint,
    write_checkpoint,
)
from lanseg.config.load import dump_config
from lanseg.config.schema import Config
from lanseg.report.history import log_rows
from lanseg.system.errors import LansegError, command, quoted
from lanseg.system.files import remove_leftovers, replacing, write_whole
from lanseg.system.names import numbered

_LOCK_FILE = ".lock"
_LOG_FILE = "metrics.jsonl"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / RUN_CONFIG_FILE
        self.val_list = path / "val.txt"
        self.failure_log = path / "failure.log"
        self.log_file = path / _LOG_FILE
        self.last = path / "last" / CHECKPOINT_FILE
        self.best = path / "best" / CHECKPOINT_FILE

    @classmethod
    def new(cls, model: str) -> RunFolder:
        """Create a folder under runs/ with a unique name, even among jobs that start in the same second."""
        stem = f"runs/{re.sub(r'[^A-Za-z0-9_]+', '-', model)}-{time.strftime('%Y%m%d-%H%M%S')}"
        Path("runs").mkdir(exist_ok=True)
        for name in numbered(stem, "-"):
            with contextlib.suppress(FileExistsError):
                Path(name).mkdir()
                break
        return cls(Path(name))

    def refuse_if_used(self) -> None:
        if self._never_trained():
            return
        if self.is_run():
            raise LansegError(f"{self.path} holds an earlier run. Add --resume to continue it, or give another --out.")
        if self.path.is_file() or any(not entry.name.startswith(".") for entry in self.path.glob("*")):
            raise LansegError(f"{self.path} is not an empty folder. Give another --out.")

    def _never_trained(self) -> bool:
        """Whether the folder's job ended before its first step, so that a corrected command may reuse it."""
        written = {entry for entry in self.path.glob("[!.]*") if entry.is_dir() or entry.stat().st_size}
        return written - {self.failure_log} == {self.config_file, self.val_list} and self.is_run()

    def is_run(self) -> bool:
        """Whether this is a run folder. A user's config.yaml does not count: a run's has every key, and other files."""
        if self.last.exists():
            return True
        has_others = self.val_list.exists() or (self.path / _LOCK_FILE).exists()
        return has_others and self.config_file.is_file() and b"\n  max_skipped_steps:" in self.config_file.read_bytes()

    def has_saved(self) -> bool:
        """Whether last/ was ever written. It precedes the first validation, so any trace of a validation shows it."""
        was_validated = self.log_file.is_file() and b'"val"' in self.log_file.read_bytes()
        return was_validated or self.best.exists() or bool(self.earlier_checkpoints())

    def write_config(self, config: Config, comments: Sequence[str]) -> None:
        write_whole(self.config_file, "".join(f"# {line}\n" for line in comments) + dump_config(config), durable=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder. The system frees the lock when its holder dies, so a killed job leaves none behind."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / _LOCK_FILE)
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            raise LansegError(f"Another job is writing {self.path}. Stop it, or give another --out.") from None
        try:
            # Clean only where training writes. Other commands may have folders in here, such as predictions/.
            remove_leftovers(self.path, recursive=False)
            for folder in ("last", "best", "checkpoints", "previews"):
                remove_leftovers(self.path / folder)
            yield
        finally:
            lock.release()

    def earlier_checkpoints(self) -> list[Path]:
        """The files in checkpoints/, the highest step first."""
        return sorted(self.path.glob(f"checkpoints/step-{'[0-9]' * 9}*/{CHECKPOINT_FILE}"), reverse=True)

    def save_last(self, checkpoint: Checkpoint, previous_step: int | None, keep: int) -> None:
        """Replace last/, which moves to checkpoints/. At every moment last/ is a whole checkpoint."""
        if keep and previous_step is not None and previous_step < checkpoint.metadata.step and self.last.exists():
            self._copy_last(previous_step)
        write_checkpoint(self.last, checkpoint)
        for old in [file for file in self.earlier_checkpoints() if not _log_beside(file).exists()][keep:]:
            old.unlink()
            with contextlib.suppress(OSError):  # The folder stays if the user has put anything there.
                old.parent.rmdir()

    def _copy_last(self, step: int) -> Path:
        files = (self.path / "checkpoints" / name / CHECKPOINT_FILE for name in numbered(f"step-{step:09d}", "-"))
        file = next(each for each in files if not _log_beside(each).exists())
        with replacing(file) as partial:
            try:
                partial.hardlink_to(self.last)
            except OSError:
                shutil.copyfile(self.last, partial)
        return file

    def best_score(self) -> float | None:
        try:
            return read_checkpoint(self.best).metadata.score
        except LansegError:
            return None

    def last_step(self) -> int | None:
        with contextlib.suppress(LansegError):
            return read_checkpoint(self.last).metadata.step
        return None

    def read_resume_point(self, file: Path) -> Checkpoint:
        try:
            checkpoint = read_checkpoint(file, with_state=True)
        except DamagedCheckpointError as error:
            raise LansegError(f"{error}\n{self.offer_earlier()}") from None
        if checkpoint.state is None:
            raise LansegError(f"{file} holds weights only. Resume from last/ or checkpoints/, or leave out --resume.")
        return checkpoint

    def offer_earlier(self) -> str:
        for file in self.earlier_checkpoints():
            with contextlib.suppress(LansegError):
                step = read_checkpoint(file, with_state=True).metadata.step
                resume = command("train", "--resume", "--out", self.path, "--weights", file.parent)
                return f"The checkpoint of step {step} is valid. Continue with: {resume}"
        start = f", from --weights {quoted(self.best.parent)}" if self.best_score() is not None else ""
        return f"No earlier checkpoint is valid. Start a new run in another --out{start}."

    def rewind_to(self, file: Path, step: int) -> None:
        """Make `file` the checkpoint that the run continues from.

        The later checkpoints, and last/, are set aside: each gets a copy of the log, which the run is about to cut
        short. A checkpoint with its own log is never pruned or overwritten, and can itself be resumed.
        """
        if (last_step := self.last_step()) is not None and last_step > step:
            self._copy_last(last_step)
        elif last_step is not None and _log_beside(file).exists():  # Returning to a branch that was set aside.
            self._set_aside(self._copy_last(last_step))
        for other in self.earlier_checkpoints():
            if int(other.parent.name.split("-")[1][:9]) > step:
                self._set_aside(other)
        for source, target in ((_log_beside(file), self.log_file), (file, self.last)):
            if source.exists():
                with replacing(target, durable=True) as partial:
                    shutil.copyfile(source, partial)

    def _set_aside(self, checkpoint: Path) -> None:
        if not _log_beside(checkpoint).exists():
            write_whole(_log_beside(checkpoint), self.log_file.read_bytes() if self.log_file.exists() else b"")


def _log_beside(checkpoint: Path) -> Path:
    return checkpoint.with_name(_LOG_FILE)


class MetricsLog:
    """metrics.jsonl, with one row for each step. Opening it drops the rows after `step`, which a resume repeats."""

    def __init__(self, file: Path, step: int) -> None:
        kept = [row for row in log_rows(file) if row["step"] <= step]
        lines = [f"{json.dumps(row)}\n" for row in kept]
        write_whole(file, "".join(lines), durable=True)
        self._file = file.open("rb+")
        self._last_start = self._file.seek(0, os.SEEK_END) - (len(lines[-1]) if lines else 0)
        self.last_row: dict[str, Any] = kept[-1] if kept else {"step": step}

    def append(self, rows: Sequence[Mapping[str, Any]]) -> None:
        for row in rows:
            self._last_start, self.last_row = self._file.tell(), dict(row)
            self._file.write(json.dumps(row).encode() + b"\n")
        self._file.flush()

    def add_to_last_row(self, **fields: Any) -> None:
        self._file.seek(self._last_start)
        self.append([{**self.last_row, **fields}])
        self._file.truncate()

    def sync(self) -> None:
        """Call before a checkpoint, so that the log is never behind it."""
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
