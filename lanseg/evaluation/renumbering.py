"""Classes on which labels and models that number theirs differently can all be scored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanseg.classes import IGNORE, Classes
from lanseg.data.dataset import Dataset
from lanseg.data.labels.class_names import numbers_by_name, renumbered
from lanseg.evaluation.evaluator import Renumbering


class Common(NamedTuple):
    classes: Classes
    renumberings: Sequence[Renumbering | None]
    """One for each model."""
    notes: Sequence[str] = ()


def common_classes(data: Classes, models: Sequence[Classes]) -> Common:
    """The data's, if every model has just those. Else all that is a lane becomes one class."""
    places = [[0, 1] if len(each) == len(data) == 2 else numbers_by_name(each.names, data.names) for each in models]
    same = list(range(len(data)))
    if all(each and sorted(each) == same for each in places):
        return Common(
            data, [Renumbering(_table(same), _table(each)) if each and each != same else None for each in places]
        )
    merged = [Renumbering(_lanes_table(data), _lanes_table(each)) for each in models]
    lanes = ", ".join(name for name, is_lane in zip(data.names, _lanes_table(data), strict=False) if is_lane)
    note = (
        f"The classes of the data and the model{'s' if len(models) > 1 else ''} differ, so all lines are scored as "
        f"one class (of the data's: {lanes or 'none'}), and the rest as background."
    )
    return Common(Classes.from_names(["background", "lane"]), merged, [note])


def with_same_classes(sets: Sequence[Dataset]) -> tuple[list[Dataset], list[str]]:
    """Sets that are scored together, with notes. If their classes differ, all that is a lane becomes one class."""
    first = sets[0].classes
    if all(len(each.classes) == len(first) == 2 or each.classes.names[1:] == first.names[1:] for each in sets):
        return [renumbered(each, first, range(len(first))) for each in sets], []
    binary = Classes.from_names(["background", "lane"])
    merged = [renumbered(each, binary, _lanes_table(each.classes)[: len(each.classes)].tolist()) for each in sets]
    return merged, ["The data sets' classes differ, so all lines are scored as one class, and the rest as background."]


def _lanes_table(classes: Classes) -> np.ndarray:
    return _table([int(kind in ("line", "slot")) for kind in classes.kinds])


def _table(numbers: Sequence[int]) -> np.ndarray:
    table = np.full(256, IGNORE, np.uint8)
    table[: len(numbers)] = numbers
    return table
