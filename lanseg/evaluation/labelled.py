"""Opens a data set for scoring, read the way that the model's own training data was."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import yaml

from lanseg.annotations.apollo import SCHEMES
from lanseg.annotations.culane import read_lanes
from lanseg.checkpoint import ModelCard
from lanseg.classes import Classes
from lanseg.config.data import DataConfig
from lanseg.config.fields import Size
from lanseg.config.load import load_config
from lanseg.config.request import Request
from lanseg.config.schema import Config
from lanseg.config.unused import warn_unused_in_reading
from lanseg.evaluation.metrics.culane import lanes_file, listed_images
from lanseg.evaluation.scored_split import Choice, choose_samples, validation_list
from lanseg.reader.check.survey import SPLITS, examine_dataset
from lanseg.reader.dataset import Dataset, Sample
from lanseg.reader.formats import open_dataset
from lanseg.reader.labels.class_names import are_made_up, numbers_by_name
from lanseg.reader.labels.slots import DEFAULT_WIDTH, draw_slots
from lanseg.reader.scenes import generated_folder
from lanseg.system.errors import LansegError, quoted


class Selection(NamedTuple):
    dataset: Dataset
    samples: Sequence[Sample]
    folders: Sequence[Path]
    """As `Scope` has them."""
    notes: Sequence[str]
    subject: str
    """How many images, of what, and why those."""


def select(
    card: ModelCard,
    weights: Path,
    path: Path | None,
    split: str | None,
    request: Request,
    list_file: Path | None = None,
    *,
    classes: Literal["same", "any", "own"] = "same",
    verb: str = "eval",
) -> Selection:
    """The frames to score the model at `weights` on.

    The data must have the `same` classes as the model, or has them if it can (`any`), or keeps its `own`.
    """
    recipe, assignments = request.recipe, request.assignments
    if card.geometry.auto_crop:  # The starter has no data of its own, and is for any classes.
        if path is None:
            raise LansegError(f"{weights} has no data of its own. Say what to score with --data PATH.")
        card, classes = card.model_copy(update={"config": Config()}), "any" if classes == "same" else classes
    if list_file and path:
        unused = {"data": "--list names the images"}
        dataset = Dataset(path, "culane", Classes.from_names(["background", "lane"]), _draw_lines, ())
        dataset = dataclasses.replace(dataset, bit_depth=card.config.data.bit_depth, unused_keys=unused)
    else:
        try:
            dataset = open_for_model(card, path, recipe, assignments, same_classes=classes != "own")
        except LansegError:
            if classes != "any":
                raise
            dataset = open_for_model(card, path, recipe, assignments, same_classes=False)
    warn_unused_in_reading(request, verb, also=dataset.unused_keys)
    if list_file:
        dataset = dataclasses.replace(dataset, read_label=_draw_lines)
        samples = [Sample(name, str(dataset.root / name)) for name in listed_images(list_file)]
        choice = Choice(samples, f"those in {list_file}")
    else:
        choice = choose_samples(
            dataset,
            split,
            other=None if is_own_data(card, path) else path,
            run_list=validation_list(weights),
            val_share=load_config(recipe, None, assignments, Config(data=card.config.data)).data.val_share,
        )
    subject = f"{len(choice.samples):,} images of {dataset.root} ({choice.description})"
    folders = [dataset.root, list_file.parent] if list_file else [dataset.root]
    return Selection(dataset, choice.samples, folders, [*dataset.notes, *choice.notes], subject)


def _draw_lines(sample: Sample, frame: Size) -> np.ndarray:
    return draw_slots(read_lanes(lanes_file(sample.image)), frame, DEFAULT_WIDTH, (1, 1))


def open_for_model(
    card: ModelCard,
    path: Path | None,
    recipe: str | Path | None = None,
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
                # A class is traced as a lane on both sides or on neither.
                classes = dataset.classes.model_copy(update={"kinds": card.classes.kinds})
                dataset = dataclasses.replace(dataset, classes=classes)
        except LansegError as error:
            errors.append(error)
        else:
            if config.values and config.values == base.values and not is_own_data(card, path):
                dataset = _with_values_said(dataset)
            return _without_bad_files(dataset) if config.skip_bad else dataset
    raise errors[-1]


def is_own_data(card: ModelCard, path: Path | None) -> bool:
    own = card.config.data.path
    return path is None or (own is not None and path.expanduser().resolve() == Path(own).resolve())


def _with_values_said(dataset: Dataset) -> Dataset:
    """Masks of 0 and 255 fit the run's values even where they mean the opposite."""
    if not (values := dataset.decisions.get("values")):
        return dataset
    note = f"The masks are read by the run's data.values ({values}). --set data.values=null reads them afresh."
    return dataclasses.replace(dataset, notes=(*dataset.notes, note))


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
        if own.classes is None and are_made_up(card.classes.names):
            yield own.replace(classes=list(card.classes.names))
        return
    scheme = next((name for name, each in SCHEMES.items() if each.classes.names == card.classes.names), None)
    # Which files to leave out is a choice about one data set.
    moved = own.model_copy(update={"format": None, "skip_bad": False, "exclude": [], "classes": own.classes or scheme})
    yield moved
    bare = DataConfig(val_share=own.val_share, bit_depth=own.bit_depth)
    if moved.model_copy(update={"path": None}) != bare:
        yield bare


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
    names = yaml.safe_dump(list(model.names), default_flow_style=True, allow_unicode=True, width=10**6)
    assignment = f"data.classes={names.strip()}"
    raise LansegError(
        f"The model's classes ({', '.join(model.names)}) are not those of {dataset.root} "
        f"({', '.join(dataset.classes.names)}). If its labels number the same classes, name them: "
        f"--set {quoted(assignment)}."
    )
