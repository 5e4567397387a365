"""Opens a data set for scoring as the model's own data was read, and finds classes that both can be scored on."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lanseg.checkpoint import Metadata
from lanseg.classes import IGNORE, Classes
from lanseg.config.data import DataConfig
from lanseg.config.load import load_config
from lanseg.config.request import as_setting
from lanseg.config.schema import Config
from lanseg.data.dataset import Dataset
from lanseg.data.examine import examine_dataset
from lanseg.data.formats import open_dataset
from lanseg.data.labels.class_names import are_generated, numbers_by_name, renumbered
from lanseg.data.labels.schemes import SCHEMES
from lanseg.data.sets import config_of_path
from lanseg.evaluation.metrics.lanes import Renumbering
from lanseg.scenes import generated_folder
from lanseg.system.errors import LansegError

_BINARY = Classes.from_names(["background", "lane"])


def settings_for_set(metadata: Metadata, path: Path | None) -> tuple[DataConfig, str]:
    """The run's data settings for the set at `path` alone, and that set's name if the run had several.

    A set that has moved is matched by name. Other data gets the settings that all the run's sets share.
    """
    data = metadata.config.data
    if len(data.paths) > 1 and path:
        return config_of_path(data, path, metadata.classes)
    return data.of_set(0) if data.paths else data, ""


def open_for_model(
    metadata: Metadata, path: Path | None, recipe: str | Path | None = None, assignments: Sequence[str] = ()
) -> Dataset:
    """Open a data set with the model's classes if possible, else with its own. No validation split is made.

    The user's `recipe` and `assignments` override the model's settings. No `path` means the generated scenes.
    """
    opened, errors = [], []
    for base in _configs_to_try(metadata, path):
        config = load_config(
            recipe, {"data.path": str(path or generated_folder())}, assignments, Config(data=base)
        ).data
        config = config if path else config.replace(exclude=[])
        try:
            dataset = _in_order_of(metadata.classes, open_dataset(config), config)
        except LansegError as error:
            errors.append(error)
            continue
        # Warn, since masks of 0 and 255 fit the run's data.values even if they mean the opposite.
        is_borrowed = config.values and config.values == base.values and not is_own_data(metadata, path)
        if is_borrowed and (values := dataset.decisions.get("values")):
            dataset = dataset.noting(
                f"The masks are read by the run's data.values ({values}). To detect them, add --set data.values=null."
            )
        if has_classes(dataset, metadata.classes):
            # Truth and prediction must trace the same classes.
            classes = dataset.classes.model_copy(update={"kinds": metadata.classes.kinds})
            return _without_bad_files(dataclasses.replace(dataset, classes=classes), config)
        opened.append((dataset, config))
    if not opened:
        raise errors[-1]
    return _without_bad_files(*opened[0])


def is_own_data(metadata: Metadata, path: Path | None) -> bool:
    own = [Path(each).resolve() for each in metadata.config.data.paths]
    return path.expanduser().resolve() in own if path else not own


def has_classes(dataset: Dataset, model: Classes) -> bool:
    """Whether the data has the model's classes. With one foreground class on each side, its name is ignored."""
    ours, theirs = ([name.casefold() for name in each.names[1:]] for each in (model, dataset.classes))
    return ours == theirs or len(ours) == len(theirs) == 1


def _without_bad_files(dataset: Dataset, config: DataConfig) -> Dataset:
    if not (config.skip_bad and len((checked := examine_dataset(dataset)).bad)):
        return dataset
    return checked.usable().noting(f"Skipped {len(checked.bad):,} bad samples. `lanseg check` lists them.")


def _configs_to_try(metadata: Metadata, path: Path | None) -> Iterator[DataConfig]:
    """The data settings to try in turn: the run's, and then the defaults, in case those do not fit other data."""
    own = settings_for_set(metadata, path)[0]
    if is_own_data(metadata, path):
        yield own
        if own.classes is None and are_generated(metadata.classes.names):
            yield own.replace(classes=list(metadata.classes.names))
        return
    scheme = next((name for name, each in SCHEMES.items() if each.classes.names == metadata.classes.names), None)
    # Which files to leave out is a choice about one data set.
    moved = own.replace(format=None, skip_bad=False, exclude=[], use_drafts=None, classes=own.classes or scheme)
    yield moved
    bare = DataConfig(val_share=own.val_share, bit_depth=own.bit_depth)
    if moved.model_copy(update={"path": None}) != bare:
        yield bare


def _in_order_of(model: Classes, dataset: Dataset, config: DataConfig) -> Dataset:
    """Renumber data that has the model's classes in another order, or only some of them, to match the model."""
    numbers = numbers_by_name(dataset.classes.names, model.names)
    if config.classes or numbers in (None, list(range(len(model)))):
        return dataset
    return open_dataset(config.model_copy(update={"classes": list(model.names)}))


# Scoring labels and models whose classes differ


class Common(NamedTuple):
    classes: Classes
    renumberings: Sequence[Renumbering | None]
    """One for each model."""
    notes: Sequence[str] = ()


def common_classes(data: Classes, models: Sequence[Classes]) -> Common:
    """The classes to score on: the data's if every model has them, else its line types, else one class of lines."""
    places = [[0, 1] if len(each) == len(data) == 2 else numbers_by_name(each.names, data.names) for each in models]
    same = list(range(len(data)))
    if all(each and sorted(each) == same for each in places):
        return Common(
            data, [Renumbering(_table(same), _table(each)) if each and each != same else None for each in places]
        )
    differ = f"The classes of the data and the model{'s' if len(models) > 1 else ''} differ"
    if not (lines := data.traced):
        raise LansegError(
            f"{differ}, and none of the data's is known to be a line: {', '.join(data.names[1:])}. "
            f"Say which are lines, as in {as_setting('data.kinds', {data.names[1]: 'line'})}"
        )
    names = [data.names[index] for index in lines]
    types = [_by_type(each, data, lines) for each in models]
    if len(lines) > 1 and all({*each} == {*range(len(lines) + 1)} for each in types):
        truth = _table([lines.index(index) + 1 if index in lines else 0 for index in same])
        note = f"{differ}, so lines are scored by their type ({', '.join(names)}), and the rest as background."
        classes = Classes.from_names([data.names[0], *names])
        return Common(classes, [Renumbering(truth, _table(each)) for each in types], [note])
    note = (
        f"{differ}, so all lines are scored as one class, and the rest as background. "
        f"The data's lines are: {', '.join(names)}."
    )
    return Common(_BINARY, [Renumbering(_lanes_table(data), _lanes_table(each)) for each in models], [note])


def with_same_classes(sets: Sequence[Dataset]) -> tuple[list[Dataset], list[str]]:
    """Give the sets one list of classes, with notes. If their classes differ, all lanes become one class."""
    first = sets[0].classes
    if all(len(each.classes) == len(first) == 2 or each.classes.names[1:] == first.names[1:] for each in sets):
        return [renumbered(each, first, range(len(first))) for each in sets], []
    merged = [renumbered(each, _BINARY, _lanes_table(each.classes)[: len(each.classes)].tolist()) for each in sets]
    return merged, ["The data sets' classes differ, so all lines are scored as one class, and the rest as background."]


def _by_type(model: Classes, data: Classes, lines: Sequence[int]) -> list[int]:
    """Map each model class to one of the data's `lines`, from 1, by style and color: solid_white matches solid.

    A class that is not a line gets 0. A line that matches none of them, or several, gets IGNORE.
    """

    def fits(own: int, theirs: int) -> bool:
        pairs = (data.style(theirs), model.style(own)), (data.color(theirs), model.color(own))
        stated = [wanted == found for wanted, found in pairs if wanted]
        return bool(stated) and all(stated)

    numbers = [0] * len(model)
    for own in model.traced:
        fitting = [number for number, theirs in enumerate(lines, 1) if fits(own, theirs)]
        numbers[own] = fitting[0] if len(fitting) == 1 else IGNORE
    return numbers


def _lanes_table(classes: Classes) -> np.ndarray:
    return _table([int(index in classes.traced) for index in range(len(classes))])


def _table(numbers: Sequence[int]) -> np.ndarray:
    table = np.full(256, IGNORE, np.uint8)
    table[: len(numbers)] = numbers
    return table
