"""A comparison's data as rows of text, for the terminal and the page alike."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from lanseg.evaluation.comparison.interval import CONFIDENCE
from lanseg.report.markup import figure

_TITLES = {
    "foreground_miou": "foreground mIoU",
    "lane_f1": "lane F1",
    "lane_precision": "lane precision",
    "lane_recall": "lane recall",
}


class Table(NamedTuple):
    head: list[str]
    rows: list[list[str]]


def letters(result: dict[str, Any]) -> list[str]:
    """Paths are too long for a column's head."""
    return [chr(ord("A") + index) if index < 26 else str(index + 1) for index in range(len(result["models"]))]


def scores(result: dict[str, Any]) -> Table:
    models = result["models"]
    rows = [[title, *(figure(model["scores"][key]) for model in models)] for key, title in _TITLES.items()]
    if len(names := list(models[0]["scores"]["iou"])[1:]) > 1:
        rows += [[f"IoU of {name}", *(figure(model["scores"]["iou"][name]) for model in models)] for name in names]
    rows += [
        ["ms a frame", *(f"{model['milliseconds']:,.1f}" for model in models)],
        ["weights, MB", *(f"{model['bytes'] / 1e6:,.2f}" for model in models)],
        ["input size", *("{}×{}".format(*model["size"]) for model in models)],
    ]
    return Table(["", *letters(result)], rows)


def differences(result: dict[str, Any]) -> Table:
    first, *others = letters(result)
    each_has = len(result["differences"]) // len(others)
    rows = []
    for index, found in enumerate(result["differences"]):
        letter, verdict = others[index // each_has], found["verdict"]
        rows.append(
            [
                f"{letter} − {first}, {_TITLES[found['score']]}",
                "n/a" if found["difference"] is None else f"{found['difference']:+.3f}",
                "{:+.3f} to {:+.3f}".format(*found["interval"]) if found["interval"] else "none",
                "unproven" if verdict == "unproven" else f"{letter} is {verdict}",
            ]
        )
    return Table(["", "Difference", f"{CONFIDENCE:.0%} interval", "Verdict"], rows)


def settings(result: dict[str, Any]) -> Table:
    def shown(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return Table(["Setting", *letters(result)], [[key, *map(shown, row)] for key, row in result["settings"].items()])


def frames(result: dict[str, Any]) -> Table:
    rows = [[frame["name"], *map(figure, frame["scores"])] for frame in result["frames"]]
    return Table(["Frames that differ most", *letters(result)], rows)
