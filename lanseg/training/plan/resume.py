"""What a resumed run keeps, and what it may change."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanseg.checkpoint import Metadata, find_checkpoint, is_hidden
from lanseg.config.load import leaves, load_config
from lanseg.config.request import Request
from lanseg.config.schema import LENGTH_KEYS, Config
from lanseg.data.decisions import self_contained
from lanseg.models.starter import resolve_weights
from lanseg.system.errors import LansegError, quoted, warn_no_effect
from lanseg.training.plan.data import Data
from lanseg.training.plan.schedule import Progress
from lanseg.training.plan.start import read_request
from lanseg.training.run_folder import RunFolder

_FREE_TO_CHANGE = {
    *(f"data.{key}" for key in ("path", "cache", "workers", "pipeline")),
    *(f"train.{key}" for key in (*LENGTH_KEYS, "devices", "batch_per_device", "compile", "tensorboard")),
    *(f"train.{key}" for key in ("precision", "layout", "cudnn_search", "cinn", "sync_norm")),
    *(f"train.{key}" for key in ("save_every", "unlabelled", "preview_every", "keep_checkpoints", "patience")),
    *(f"train.{key}" for key in ("stall_seconds", "restarts", "max_skipped_steps")),
}
# These say how the run began, which no longer matters.
_ONLY_AT_THE_START = {"train.weights", "model.pretrained"}
# For these, None or auto is no change: it asks for the automatic choice, which was made when the run began.
_AUTOMATIC = re.compile(
    r"model\.encoder|data\.bit_depth|geometry\.(size|frame)|.*\.(crop_top|crop_bottom|batch_size)|optimizer\..*"
    r"|train\.best_by"
)


@dataclass(frozen=True)
class ResumePoint:
    config: Config
    file: Path | None = None
    """None for a new run, and for one that ended before its first checkpoint."""
    metadata: Metadata | None = None
    progress: Progress | None = None

    def refuse_other_data(self, data: Data, run: Path) -> None:
        advice = (
            f"so it cannot be resumed exactly. Restore them, or start a new run from it with --weights {quoted(run)}."
        )
        if self.progress is None:
            return
        samples, labels, unlabelled = self.progress.data_fingerprint.split(":")
        found = data.fingerprint().split(":")
        where = " with ".join(str(each.root) for each in data.dataset.parts)
        if samples != found[0]:
            raise LansegError(f"{where} no longer holds the samples that {run} was trained on, {advice}")
        if labels not in ("", found[1]):
            raise LansegError(f"The labels in {where} have changed since {run} was trained, {advice}")
        if unlabelled != found[2]:
            raise LansegError(f"The unlabelled frames are not those that {run} was trained with, {advice}")


def find_resume_point(run: RunFolder, request: Request) -> ResumePoint:
    chosen = request().train.weights
    if chosen and _is_in(chosen, run.path):
        file = find_checkpoint(Path(chosen))
    elif run.last.exists():
        file = run.last
    elif run.has_saved():
        raise LansegError(f"{run.last} is missing, so the run cannot continue from it.\n{run.offer_earlier()}")
    else:
        return ResumePoint(_merge(load_config(run.config_file), request, run))
    checkpoint = run.read_resume_point(file)
    stored = checkpoint.metadata.config
    # An earlier resume may have changed the length or the devices, and ended before its first save.
    with contextlib.suppress(LansegError):
        stored = _with_free_keys(stored, load_config(run.config_file))
    config = _merge(stored, request, run)
    # The command that started a fine-tuning may be repeated with --resume. Any other --weights is a mistake.
    if chosen and not _is_in(chosen, run.path) and not _is_in(stored.train.weights, resolve_weights(chosen)):
        warn_no_effect("--weights", "--resume continues from the run's own checkpoint. To fine-tune, give a new --out")
    if any(map(is_hidden, (*config.data.paths, *config.train.unlabelled))):
        flags = "--data and --unlabelled" if config.train.unlabelled else "--data"
        raise LansegError(f"{run.config_file} is missing or damaged, and it said where the data is. Add {flags}.")
    return ResumePoint(config, file, checkpoint.metadata, Progress.model_validate(checkpoint.progress))


def _is_in(path: str | None, folder: Path) -> bool:
    return path is not None and Path(path).resolve().is_relative_to(folder.resolve())


def _merge(stored: Config, request: Request, run: RunFolder) -> Config:
    asked = read_request(request, stored)
    asked, stored = (each.replace(data=self_contained(each.data)) for each in (asked, stored))
    before, after = _by_key(stored), _by_key(asked)
    for key in {**after, **before}:
        value = after.get(key)
        is_automatic = value in (None, "auto") and _AUTOMATIC.fullmatch(key)
        is_free = key in {*_FREE_TO_CHANGE, *_ONLY_AT_THE_START, "callbacks"}
        if value != before.get(key) and not (is_free or is_automatic):
            raise LansegError(
                f"{run.path} was trained with {key} = {before.get(key)}, and a resume cannot change it to {value}. "
                f"Leave that setting out, or start a new run from it with --weights {quoted(run.path)}."
            )
    return _with_free_keys(stored, asked)


def _with_free_keys(stored: Config, asked: Config) -> Config:
    free: dict[str, dict[str, Any]] = {"data": {}, "train": {}}
    for key in _FREE_TO_CHANGE:
        section, name = key.split(".")
        free[section][name] = getattr(getattr(asked, section), name)
    return stored.replace(
        data=stored.data.replace(**free["data"]), train=stored.train.replace(**free["train"]), callbacks=asked.callbacks
    )


def _by_key(config: Config) -> dict[str, Any]:
    return dict(leaf for section in config.model_dump().items() for leaf in leaves(*section))
