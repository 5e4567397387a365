"""Opens a data set for scoring, read the way that the model's own training data was."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from lanseg.card import ModelCard
from lanseg.classes import Classes
from lanseg.config import Config, DataConfig
from lanseg.errors import LansegError
from lanseg.metrics.apollo_ids import SCHEMES
from lanseg.reader.check import SPLITS, examine_dataset
from lanseg.reader.dataset import Dataset, Sample
from lanseg.reader.formats import open_dataset
from lanseg.reader.scenes import generated_folder
from lanseg.settings import load_config


def open_for_model(
    card: ModelCard,
    path: Path | None,
    recipe: str | None = None,
    assignments: Sequence[str] = (),
    *,
    same_classes: bool = True,
) -> Dataset:
    """`path` defaults to the run's data. The user's `recipe` and `assignments` win over the card's settings."""
    errors = []
    for base in _readings(card, path):
        config = load_config(recipe, {"data.path": path and str(path)}, assignments, Config(data=base)).data
        if config.path is None:  # The run had no data of its own.
            config = config.model_copy(update={"path": str(generated_folder()), "exclude": []})
        elif config.path == base.path and path is None and not Path(config.path).exists():
            raise LansegError(f"The run's data is no longer at {config.path}. Say what to score with --data PATH.")
        try:
            dataset = open_dataset(config)
            if same_classes:
                _require_same_classes(card.classes, dataset)
        except LansegError as error:
            errors.append(error)
        else:
            return _without_bad_files(dataset) if config.skip_bad else dataset
    raise errors[-1]


def split_of(dataset: Dataset, split: str) -> Sequence[Sample]:
    """`all` is every sample, except those of a test split that has no labels."""
    test = dataset.test if any(sample.label for sample in dataset.test) else ()
    samples = [*dataset.train, *dataset.val, *test] if split == "all" else getattr(dataset, split)
    if not samples:
        others = " or ".join(name for name in SPLITS if getattr(dataset, name)) or "with other data"
        raise LansegError(f"{dataset.root} has no usable image for --split {split}. Try {others}.")
    return samples


def _without_bad_files(dataset: Dataset) -> Dataset:
    findings = examine_dataset(dataset)
    if not len(findings.bad):
        return dataset
    train, val, test = ([findings.samples[index] for index in findings.good[split].tolist()] for split in SPLITS)
    note = f"data.skip_bad leaves out {len(findings.bad):,} bad samples. `lanseg check` lists them."
    return dataclasses.replace(dataset, train=train, val=val, test=test, notes=(*dataset.notes, note))


def _readings(card: ModelCard, path: Path | None) -> Iterator[DataConfig]:
    """The run's settings, and then none of them, in case they do not fit other data."""
    own = card.config.data
    if path is None or (own.path and path.resolve() == Path(own.path).resolve()):
        yield own
        return
    scheme = next((name for name, each in SCHEMES.items() if each.classes.names == card.classes.names), None)
    # Skipping bad files is a choice about one data set.
    moved = own.model_copy(update={"format": None, "skip_bad": False, "classes": own.classes or scheme})
    yield moved
    if moved.classes or moved.colors or moved.flip_pairs or moved.exclude:
        yield DataConfig(val_share=own.val_share)


def _require_same_classes(model: Classes, dataset: Dataset) -> None:
    ours, theirs = model.names[1:], dataset.classes.names[1:]
    if len(ours) == len(theirs) == 1 or [name.casefold() for name in ours] == [name.casefold() for name in theirs]:
        return
    raise LansegError(
        f"The model's classes ({', '.join(model.names)}) are not those of {dataset.root} "
        f"({', '.join(dataset.classes.names)}). If its labels number the same classes, name them: "
        f"--set 'data.classes=[{', '.join(model.names)}]'."
    )
