"""Opens a data set for scoring, read the way that the model's own training data was."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from lanseg.annotations.apollo import SCHEMES
from lanseg.checkpoint import Metadata
from lanseg.classes import Classes
from lanseg.config.data import DataConfig
from lanseg.config.load import load_config
from lanseg.config.schema import Config
from lanseg.data.check.survey import examine_dataset
from lanseg.data.dataset import Dataset
from lanseg.data.formats import open_dataset
from lanseg.data.labels.class_names import are_made_up, numbers_by_name
from lanseg.data.sets import reading_of_path
from lanseg.scenes import generated_folder
from lanseg.system.errors import LansegError, quoted


class OtherClasses(LansegError):
    def __init__(self, message: str, dataset: Dataset) -> None:
        super().__init__(message)
        self.dataset = dataset


def metadata_for_set(metadata: Metadata, path: Path | None) -> tuple[Metadata, str]:
    """The metadata as if the run had had only the set at `path`, and how that set's names start in `val.txt`.

    A set that has moved is known by its name. Data that the run never had gets the keys that all its sets share.
    """
    data, prefix = metadata.config.data, ""
    if len(data.paths) < 2 or path is None:
        data = data.of_set(0) if len(data.paths) == 1 else data
    else:
        data, name = reading_of_path(data, path, metadata.classes)
        prefix = name and f"{name}/"
    return metadata.model_copy(update={"config": metadata.config.replace(data=data)}), prefix


def open_for_model(
    metadata: Metadata,
    path: Path | None,
    recipe: str | Path | None = None,
    assignments: Sequence[str] = (),
    *,
    same_classes: bool = True,
) -> Dataset:
    """`path` defaults to the run's data. The user's `recipe` and `assignments` win over the metadata's settings.

    No validation split is made up: `choose_samples` decides what to score.
    """
    errors = []
    for base in _readings(metadata, path):
        config = load_config(recipe, {"data.path": path and str(path)}, assignments, Config(data=base)).data
        if config.path is None:  # The run had no data of its own.
            config = config.model_copy(update={"path": str(generated_folder()), "exclude": []})
        try:
            dataset = open_dataset(config)
            if same_classes:
                dataset = _in_order_of(metadata.classes, dataset, config)
                _require_same_classes(metadata.classes, dataset)
                # A class is traced as a lane on both sides or on neither.
                classes = dataset.classes.model_copy(update={"kinds": metadata.classes.kinds})
                dataset = dataclasses.replace(dataset, classes=classes)
        except LansegError as error:
            errors.append(error)
        else:
            if config.values and config.values == base.values and not is_own_data(metadata, path):
                dataset = _with_values_said(dataset)
            return _without_bad_files(dataset) if config.skip_bad else dataset
    raise errors[-1]


def is_own_data(metadata: Metadata, path: Path | None) -> bool:
    return path is None or any(path.expanduser().resolve() == Path(own).resolve() for own in metadata.config.data.paths)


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
    note = f"data.skip_bad leaves out {len(findings.bad):,} bad samples. `lanseg check` lists them."
    return findings.usable().noting(note)


def _readings(metadata: Metadata, path: Path | None) -> Iterator[DataConfig]:
    """The run's settings, and then none of them, in case they do not fit other data."""
    own = metadata.config.data
    if is_own_data(metadata, path):
        yield own
        if own.classes is None and are_made_up(metadata.classes.names):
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
    """Data that has the model's classes in another order, or only some of them, is numbered as the model is."""
    numbers = numbers_by_name(dataset.classes.names, model.names)
    if config.classes or numbers in (None, list(range(len(model)))):
        return dataset
    return open_dataset(config.model_copy(update={"classes": list(model.names)}))


def _require_same_classes(model: Classes, dataset: Dataset) -> None:
    ours, theirs = model.names[1:], dataset.classes.names[1:]
    if len(ours) == len(theirs) == 1 or [name.casefold() for name in ours] == [name.casefold() for name in theirs]:
        return
    names = yaml.safe_dump(list(model.names), default_flow_style=True, allow_unicode=True, width=10**6)
    assignment = f"data.classes={names.strip()}"
    raise OtherClasses(
        f"The model's classes ({', '.join(model.names)}) are not those of {dataset.root} "
        f"({', '.join(dataset.classes.names)}). If its labels number the same classes, name them: "
        f"--set {quoted(assignment)}.",
        dataset,
    )
