"""How a data set was read, so that a misreading can be seen before it is trained on."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lanseg.config.data import DataConfig
from lanseg.data.dataset import Dataset
from lanseg.data.labels.tables import load_table
from lanseg.system.names import printable

OWN_SPLIT = "the data's own"
_KIND_WORDS = {"line": "traced as lanes", "slot": "one lane each", "other": "not traced"}
_TITLES = {
    "format": "Format",
    "names": "Class names",
    "values": "Mask values",
    "colors": "Mask colors",
    "background": "Background",
    "ignored": "Ignored",
    "shapes": "Shapes",
    "bit_depth": "Bit depth",
    "split": "Split",
}
_ROUTINE = ("format", "names", "background", "ignored", "shapes")


def decisions(dataset: Dataset) -> dict[str, Any]:
    classes = dataset.classes
    return {
        **{topic: dataset.decisions.get(topic) or None for topic in _TITLES},
        "kinds": dict(zip(classes.names[1:], classes.kinds[1:], strict=True)),
        "flip_pairs": [[classes.names[left], classes.names[right]] for left, right in classes.flip_pairs],
        "passed_over": [
            {"reason": reason, "count": len(names), "examples": list(names[:3])}
            for reason, names in dataset.skipped.items()
        ],
    }


def decision_lines(dataset: Dataset, *, brief: bool = False) -> list[str]:
    if not dataset.sets:
        return lines_of(decisions(dataset), brief=brief)
    lines = []
    for number, (name, each) in enumerate(dataset.sets.items(), 1):
        counts = f"{len(each.train):,} training and {len(each.val):,} validation images"
        lines += [
            printable(f"Set {number}, {name}: {counts} in {each.root}"),
            *(f"  {line}" for line in decision_lines(each, brief=brief)),
        ]
    return lines


def other_notes(lines: Sequence[str], notes: Sequence[str], prefixes: Iterable[str] = ()) -> list[str]:
    """The notes that are not already in `lines`, ignoring any of the `prefixes` at a note's start."""
    start = re.compile("|".join(f"^{re.escape(prefix)}" for prefix in prefixes))
    return [note for note in notes if not any(printable(start.sub("", note)) in line for line in lines)]


def lines_of(decided: dict[str, Any], *, brief: bool = False) -> list[str]:
    """The decisions as printable lines, which can also be comments in a YAML file.

    `brief` keeps only those that a user might disagree with.
    """
    kinds = [
        f"{kind} ({words}): {', '.join(names)}"
        for kind, words in _KIND_WORDS.items()
        if (names := [name for name, own in decided["kinds"].items() if own == kind])
    ]
    pairs = ", ".join(f"{left} <-> {right}" for left, right in decided["flip_pairs"])
    skipped = [
        f"Skipped {each['reason']}: {each['count']:,} ({each['examples'][0]}{', ...' * (each['count'] > 1)})"
        for each in decided["passed_over"]
    ]
    lines = {topic: f"{title}: {decided[topic]}" for topic, title in _TITLES.items() if decided[topic]}
    lines["kinds"] = f"Class kinds (data.kinds): {'; '.join(kinds)}"
    lines["pairs"] = f"Mirror pairs (data.flip_pairs): {pairs or 'none'}"
    is_routine = dict.fromkeys(_ROUTINE, True) | {
        "split": str(decided["split"]).startswith(OWN_SPLIT),
        "kinds": "other" not in decided["kinds"].values(),
        "pairs": not pairs,
    }
    shown = [line for topic, line in lines.items() if not (brief and is_routine.get(topic))]
    return list(map(printable, [*shown, *skipped]))


def self_contained(config: DataConfig, dataset: Dataset | None = None) -> DataConfig:
    """The settings to store with a model: a color table in place of its file, and the bit depth that was found."""
    update: dict[str, Any] = {"bit_depth": dataset.bit_depth} if dataset else {}
    sets = {number: each.replace(colors=_table(each.colors)) for number, each in config.sets.items()}
    return config.replace(**update, colors=_table(config.colors), sets=sets)


def _table(given: str | dict[str, str] | None) -> str | dict[str, str] | None:
    if isinstance(given, str) and Path(given).expanduser().is_file():
        return {"{},{},{}".format(*color): name for color, name in load_table(given).items()}
    return given
