"""Choosing which samples of a data set to score, so that training frames are never scored unannounced."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lanseg.checkpoint import CHECKPOINT_FILE, find_checkpoint
from lanseg.data.check.survey import SPLITS, examine_and_split
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.discovery.source import some_of, split_of
from lanseg.system.errors import LansegError, unknown_name

_REPEAT = re.compile(r"#\d+$")


class Choice(NamedTuple):
    samples: Sequence[Sample]
    description: str
    notes: Sequence[str] = ()


def validation_list(weights: Path) -> Path | None:
    """The `val.txt` of the run that a checkpoint is in. An export has none."""
    try:
        file = find_checkpoint(weights.expanduser()).absolute()
    except LansegError:
        return None
    run = file.parent.parent
    if run.name == "checkpoints" and not (run / "config.yaml").is_file():
        run = run.parent
    is_in_run = file.name == CHECKPOINT_FILE and (run / "config.yaml").is_file() and (run / "val.txt").is_file()
    return run / "val.txt" if is_in_run else None


def validation_names(run_list: Path, prefix: str = "") -> list[str]:
    """`prefix` picks one of several data sets."""
    rows = filter(None, run_list.read_text("utf-8-sig", "replace").split("\n"))
    start = as_line(prefix)
    return [_REPEAT.sub("", row.removeprefix(start)) for row in rows if row.startswith(start)]


def choose_samples(
    dataset: Dataset,
    split: str | None,
    *,
    other: Path | None,
    run_list: Path | None,
    prefixes: Sequence[str],
) -> Choice:
    """`dataset` has only the splits that its files give. `other` is its path, unless it is the run's own data.

    `prefixes` are those in `run_list` of the run's sets that this one may be.
    """
    if split not in (None, *SPLITS, "all"):
        raise unknown_name("split", str(split), (*SPLITS, "all"))
    present = {listed_name(sample) for sample in (*dataset.train, *dataset.val)}
    lists = [validation_names(run_list, prefix) for prefix in prefixes] if run_list else [[]]
    names = min(lists, key=lambda each: len(set(each) - present))
    absent = sorted(set(names) - present)
    # Other data may number its frames alike, so matching names are a reason to warn and not to leave frames out.
    may_be_moved = bool(other and names and not absent)
    if other and not split:
        named = split_of(other.name) if other.is_file() and dataset.format != "yolo" else None
        if named and getattr(dataset, named):
            return Choice(_samples(dataset, named), f"those in {other.name}")
        if not dataset.val:
            warning = (
                f"{other} has every image that {run_list} names. If it is the run's data in a new place, this score "
                "includes training images: add --split val."
            )
            whole = "all of it, as it has no validation split"
            return Choice(_samples(dataset, "all"), whole, [warning] if may_be_moved else [])

    chosen = split or "val"
    if chosen in ("test", "all") or (dataset.val and (split or other or not names)):
        return Choice(_samples(dataset, chosen), f"--split {chosen}")
    if names and (may_be_moved or not other):
        return _as_the_run_did(dataset, chosen, set(names), absent, run_list)
    notes = []
    if dataset.train:
        [findings] = examine_and_split([dataset])
        train, val = (findings.at(findings.splits[name]) for name in ("train", "val"))
        notes = list(findings.dataset.notes[len(dataset.notes) :])
        dataset = dataclasses.replace(dataset, train=train, val=val)
        if not other:
            notes.append("The run's val.txt is not at hand. If files were added since, some may be training images.")
    return Choice(_samples(dataset, chosen), f"--split {chosen}", notes)


def _as_the_run_did(dataset: Dataset, split: str, names: set[str], absent: list[str], run_list: Path | None) -> Choice:
    if len(absent) == len(names):
        raise LansegError(
            f"{dataset.root} has none of the images that {run_list} names, such as {absent[0]}. "
            "Restore them, or score what is there with --split all."
        )
    notes = [f"Images in {run_list} that are gone or left out are not scored: {some_of(absent)}."] if absent else []
    if added := [sample.name for sample in dataset.val if listed_name(sample) not in names]:
        notes.append(f"The validation split also has {some_of(added)}. --split val scores it as it is now.")
    elsewhere = names - set(map(listed_name, dataset.val))
    val = [each for each in dataset.val if listed_name(each) in names]
    val += [each for each in dataset.train if listed_name(each) in elsewhere]
    train = [each for each in dataset.train if listed_name(each) not in names]
    samples = _samples(dataclasses.replace(dataset, train=train, val=val), split)
    return Choice(samples, f"those {'in' if split == 'val' else 'not in'} {run_list}", notes)


def _samples(dataset: Dataset, split: str) -> Sequence[Sample]:
    """`all` is every sample, except those of a test split that has no labels."""
    if not any(sample.label for sample in dataset.test):
        if dataset.test and (split == "test" or not (dataset.train or dataset.val)):
            raise LansegError(
                f"The test images of {dataset.root} have no labels, so they cannot be scored. `lanseg infer` marks "
                "them, and `lanseg eval --format NAME --truth LABELS --pred FILE` scores its submission."
            )
        dataset = dataclasses.replace(dataset, test=())
    samples = [*dataset.train, *dataset.val, *dataset.test] if split == "all" else getattr(dataset, split)
    if not samples:
        others = " or ".join(f"--split {name}" for name in SPLITS if getattr(dataset, name)) or "other data"
        raise LansegError(f"{dataset.root} has no usable image with a label for --split {split}. Try {others}.")
    return samples


def listed_name(sample: Sample) -> str:
    return as_line(_REPEAT.sub("", sample.name))


def as_line(name: str) -> str:
    """As val.txt has it: line breaks, and bytes that are not UTF-8, are escaped."""
    return name.replace("\n", r"\n").replace("\r", r"\r").encode("utf-8", "backslashreplace").decode()
