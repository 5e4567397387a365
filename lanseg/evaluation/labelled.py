"""Opens a data set for scoring, read the way that the model's own training data was."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from lanseg.annotations.apollo import SCHEMES
from lanseg.checkpoint import ModelCard
from lanseg.classes import Classes
from lanseg.config.data import DataConfig
from lanseg.config.load import load_config
from lanseg.config.schema import Config
from lanseg.reader.check.survey import SPLITS, examine_dataset
from lanseg.reader.dataset import Dataset
from lanseg.reader.formats import open_dataset
from lanseg.reader.labels.class_names import numbers_by_name
from lanseg.reader.scenes import generated_folder
from lanseg.system.errors import LansegError


def open_for_model(
    card: ModelCard,
    path: Path | None,
    recipe: str | None = None,
    assignments: Sequence[str] = (),
    *,
    same_classes: bool = True,
) -> Dataset:
    """`path` defaults to the run's data. The user's `recipe` and `assignments` win over the card's settings.

    No validation split is made up: `choose_samples` decides what to score.
    """
    errors = []
    for base in _readings(card, path):
        config = load_config(recipe, {"data.path": path and str(path)}, assignments, Config(data=base)).data
        if config.path is None:  # The run had no data of its own.
            config = config.model_copy(update={"path": str(generated_folder()), "exclude": []})
        elif config.path == base.path and path is None and not Path(config.path).exists():
            raise LansegError(f"The run's data is no longer at {config.path}. Say what to score with --data PATH.")
        try:
            dataset = open_dataset(config, hold_out=False)
            if same_classes:
                dataset = _in_order_of(card.classes, dataset, config)
                _require_same_classes(card.classes, dataset)
        except LansegError as error:
            errors.append(error)
        else:
            return _without_bad_files(dataset) if config.skip_bad else dataset
    raise errors[-1]


def is_own_data(card: ModelCard, path: Path | None) -> bool:
    own = card.config.data.path
    return path is None or (own is not None and path.expanduser().resolve() == Path(own).resolve())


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
    if is_own_data(card, path):
        yield own
        return
    scheme = next((name for name, each in SCHEMES.items() if each.classes.names == card.classes.names), None)
    # Which files to leave out is a choice about one data set.
    moved = own.model_copy(update={"format": None, "skip_bad": False, "exclude": [], "classes": own.classes or scheme})
    yield moved
    if moved.classes or moved.colors or moved.flip_pairs:
        yield DataConfig(val_share=own.val_share)


def _in_order_of(model: Classes, dataset: Dataset, config: DataConfig) -> Dataset:
    """Data that has the model's classes in another order, or only some of them, is numbered as the model is."""
    numbers = numbers_by_name(dataset.classes.names, model.names)
    if config.classes or numbers in (None, list(range(len(model)))):
        return dataset
    return open_dataset(config.model_copy(update={"classes": list(model.names)}), hold_out=False)


def _require_same_classes(model: Classes, dataset: Dataset) -> None:
    ours, theirs = model.names[1:], dataset.classes.names[1:]
    if len(ours) == len(theirs) == 1 or [name.casefold() for name in ours] == [name.casefold() for name in theirs]:
        return
    raise LansegError(
        f"The model's classes ({', '.join(model.names)}) are not those of {dataset.root} "
        f"({', '.join(dataset.classes.names)}). If its labels number the same classes, name them: "
        f"--set 'data.classes=[{', '.join(model.names)}]'."
    )
