"""The frames to score a model on, from one data set or several."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from lanseg.annotations.culane import read_lanes
from lanseg.checkpoint import Metadata, is_hidden
from lanseg.classes import Classes
from lanseg.config.fields import Size
from lanseg.config.load import load_config
from lanseg.config.request import Request, as_assignments
from lanseg.config.schema import Config
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.labels.class_names import map_to_write
from lanseg.data.labels.slots import DEFAULT_WIDTH, draw_slots
from lanseg.data.sets import join, refuse_stray_sets, renamed, set_names
from lanseg.evaluation.labelled import OtherClasses, is_own_data, metadata_for_set, open_for_model
from lanseg.evaluation.metrics.culane import lanes_file, listed_images
from lanseg.evaluation.renumbering import with_same_classes
from lanseg.evaluation.scored_split import Choice, choose_samples, validation_list
from lanseg.system.errors import LansegError

ClassRule = Literal["same", "any", "own"]
"""The data must have the `same` classes as the model, or has them if it can (`any`), or keeps its `own`."""


class Selection(NamedTuple):
    dataset: Dataset
    samples: Sequence[Sample]
    folders: Sequence[Path]
    """As `Scope` has them."""
    notes: Sequence[str]
    subject: str
    """How many images, of what, and why those."""


def select(
    metadata: Metadata,
    weights: Path,
    paths: Sequence[Path],
    split: str | None,
    request: Request,
    list_file: Path | None = None,
    *,
    classes: ClassRule = "same",
) -> Selection:
    """With no `paths`, the data is that of the run which holds `weights`."""
    if metadata.geometry.any_camera:  # The starter has no data of its own, and is for any classes.
        if not paths:
            raise LansegError(f"{weights} has no data of its own. Say what to score with --data PATH.")
        metadata, classes = metadata.model_copy(update={"config": Config()}), "any" if classes == "same" else classes
    flags = {"data.path": [str(path) for path in paths] or None}
    asked = load_config(request.recipe, flags, request.assignments).data
    wanted = asked.paths or metadata.config.data.paths
    refuse_stray_sets(asked.with_paths(wanted))
    if len(wanted) > 1 and (list_file or classes == "own"):
        raise LansegError(f"--format scores one data set. Choose with --data: {', '.join(wanted)}.")
    names, parts = set_names(wanted), []
    for index, path in enumerate(wanted or [None]):
        own = {f"data.{key}": value for key, value in asked.own_reading(index).items()}
        own |= {"data.path": path, "data.sets": None} if len(wanted) > 1 else {}
        narrowed = Request(request.recipe, assignments=[*request.assignments, *as_assignments(own)])
        given = Path(path) if path and (paths or len(wanted) > 1) else None
        if path and not asked.paths and is_hidden(path):
            raise LansegError(f"{weights} does not store where its data is. Say what to score with --data PATH.")
        if path and not asked.paths and not Path(path).exists():
            raise LansegError(f"The run's data is no longer at {path}. Say what to score with --data PATH.")
        try:
            parts.append(_of_one_set(metadata, weights, given, split, narrowed, list_file, classes))
        except OtherClasses as error:
            if len(wanted) == 1:
                raise
            key = f"data.sets.{index + 1}.class_map"
            raise LansegError(map_to_write(error.dataset, {}, metadata.classes, key)) from None
    selection = parts[0] if len(parts) == 1 else _joined(parts, names)
    request.warn_unused(selection.dataset.unused_keys, reads=("data",))
    return selection


def _of_one_set(
    metadata: Metadata,
    weights: Path,
    path: Path | None,
    split: str | None,
    request: Request,
    list_file: Path | None,
    classes: ClassRule,
) -> Selection:
    recipe, assignments = request.recipe, request.assignments
    own_paths = metadata.config.data.paths
    metadata, prefix = metadata_for_set(metadata, path)
    if list_file and path:
        unused = {"data": "--list names the images"}
        dataset = Dataset(path, "culane", Classes.from_names(["background", "lane"]), _draw_lines, ())
        dataset = dataclasses.replace(
            dataset, bit_depth=metadata.config.data.bit_depth, unused_keys=unused, path=str(path.resolve())
        )
    else:
        try:
            dataset = open_for_model(metadata, path, recipe, assignments, same_classes=classes != "own")
        except LansegError:
            if classes != "any":
                raise
            dataset = open_for_model(metadata, path, recipe, assignments, same_classes=False)
    if list_file:
        dataset = dataclasses.replace(dataset, read_label=_draw_lines)
        samples = [Sample(name, str(dataset.root / name)) for name in listed_images(list_file)]
        choice = Choice(samples, f"those in {list_file}")
    else:
        choice = choose_samples(
            dataset,
            split,
            other=None if is_own_data(metadata, path) else path,
            run_list=validation_list(weights),
            prefixes=[prefix] if prefix or len(own_paths) < 2 else [f"{name}/" for name in set_names(own_paths)],
        )
    subject = f"{len(choice.samples):,} images of {dataset.root} ({choice.description})"
    folders = [dataset.root, list_file.parent] if list_file else [dataset.root]
    return Selection(dataset, choice.samples, folders, [*dataset.notes, *choice.notes], subject)


def _joined(parts: Sequence[Selection], names: Sequence[str]) -> Selection:
    sets, notes = with_same_classes([part.dataset for part in parts])
    named = list(zip(names, parts, strict=True))
    return Selection(
        join(sets),
        [renamed(sample, name, index) for index, (name, part) in enumerate(named) for sample in part.samples],
        [folder for part in parts for folder in part.folders],
        [*(f"{name}: {note}" for name, part in named for note in part.notes), *notes],
        ", and ".join(part.subject for part in parts),
    )


def _draw_lines(sample: Sample, frame: Size) -> np.ndarray:
    return draw_slots(read_lanes(lanes_file(sample.image)), frame, DEFAULT_WIDTH, (1, 1))
