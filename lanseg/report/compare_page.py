"""A comparison's result as tables of text, for the terminal and the page alike, and as compare.html."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanseg.classes import Classes
from lanseg.report import charts, draw, markup, sections
from lanseg.report.history import SCORE_TITLES, smoothed
from lanseg.report.markup import Html, note, score_text, section, table, tag, text
from lanseg.report.panels import LEGEND, Frame, panels

FILE = "compare.html"
CONFIDENCE = 0.95
_TITLES = SCORE_TITLES | {"lane_precision": "lane precision", "lane_recall": "lane recall"}
_COLORS = (charts.BLUE, charts.ORANGE, "#16a34a", "#9333ea", "#db2777", "#0891b2", "#854d0e", charts.GREY)


class Table(NamedTuple):
    head: list[str]
    rows: list[list[str]]


def labels(result: dict[str, Any]) -> list[str]:
    """Short column headings for the models: a letter for each recipe, and a number for each of its runs."""
    named = {}
    for place, recipe in enumerate(result["recipes"]):
        for number, index in enumerate(recipe["models"], 1):
            named[index] = _letter(place) + (str(number) if len(recipe["models"]) > 1 else "")
    return [named[index] for index in sorted(named)]


def shown_models(result: dict[str, Any]) -> list[int]:
    """The models to show: the first run of each recipe, or every run if there is only one recipe."""
    recipes = result["recipes"]
    return [recipe["models"][0] for recipe in recipes] if len(recipes) > 1 else recipes[0]["models"]


def scores(result: dict[str, Any]) -> Table:
    models, first = result["models"], result["models"][0]["scores"]
    titles = {key: title for key, title in _TITLES.items() if key in first}
    rows = [[title, *(score_text(model["scores"][key]) for model in models)] for key, title in titles.items()]
    if len(names := list(first["iou"])[1:]) > 1:
        rows += [[f"IoU of {name}", *(score_text(model["scores"]["iou"][name]) for model in models)] for name in names]
    rows += [
        ["ms per frame", *(f"{model['milliseconds']:,.1f}" for model in models)],
        ["weights, MB", *(f"{model['bytes'] / 1e6:,.2f}" for model in models)],
        ["input size", *("{}×{}".format(*model["size"]) for model in models)],
    ]
    return Table(["", *labels(result)], rows)


def over_seeds(result: dict[str, Any]) -> Table:
    """The table of each recipe's mean over seeds. It is empty unless a recipe has several runs."""
    recipes = result["recipes"]
    rows = [["runs", *(str(len(recipe["models"])) for recipe in recipes)]]
    rows += [[_TITLES[key], *(_mean(recipe["scores"][key]) for recipe in recipes)] for key in _keys(result)]
    head = ["Mean ± standard deviation", *map(_letter, range(len(recipes)))]
    return Table(head, rows if len(recipes) < len(result["models"]) else [])


def differences(result: dict[str, Any]) -> Table:
    by_recipe = len(result["recipes"]) > 1
    first, *others = map(_letter, range(len(result["recipes"]))) if by_recipe else labels(result)
    found, rows = result["recipe_differences" if by_recipe else "differences"], []
    for index, each in enumerate(found):
        label, verdict = others[index * len(others) // len(found)], each["verdict"]
        rows.append(
            [
                f"{label} − {first}, {_TITLES[each['score']]}",
                "n/a" if each["difference"] is None else f"{each['difference']:+.3f}",
                "{:+.3f} to {:+.3f}".format(*each["interval"]) if each["interval"] else "none",
                "unproven" if verdict == "unproven" else f"{label} is {verdict}",
            ]
        )
    return Table(["", "Difference", f"{CONFIDENCE:.0%} interval", "Verdict"], rows)


def settings(result: dict[str, Any]) -> Table:
    def as_text(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    shown = shown_models(result)
    rows = [[key, *(as_text(values[index]) for index in shown)] for key, values in result["settings"].items()]
    return Table(["Setting", *(labels(result)[index] for index in shown)], [row for row in rows if len({*row[1:]}) > 1])


def frames(result: dict[str, Any]) -> Table:
    shown = shown_models(result)
    rows = [[frame["name"], *(score_text(frame["scores"][index]) for index in shown)] for frame in result["frames"]]
    return Table(["Frames that differ most", *(labels(result)[index] for index in shown)], rows)


def render(
    result: dict[str, Any],
    names: Sequence[str],
    pictures: Mapping[int, Sequence[Frame]],
    classes: Classes,
    subject: str,
    notes: Sequence[str],
) -> str:
    """The HTML of compare.html. `pictures` has the result's frames for each of the `shown_models`."""
    seeds, differing = over_seeds(result), settings(result)
    has_seeds = bool(seeds.rows and result["recipe_differences"])
    how = note(
        "A difference is unproven if its interval includes 0.",
        f" The interval comes from resampling the {count:,} sequences." if (count := result["sequences"]) > 1 else "",
        " It also accounts for the seeds."
        if has_seeds
        else " To account for the random seed, compare runs with several --seed.",
    )
    wide = len(result["models"]) > 2
    verdict = [
        markup.definitions(dict(zip(labels(result), names, strict=True))),
        table(*seeds, "words") if seeds.rows else "",
        table(*differences(result), "words"),
        how,
        markup.bullets(notes),
    ]
    parts = [
        section("verdict", "Which is better", *verdict, wide=True),
        section(
            "scores",
            "Scores, speed and size",
            table(*scores(result)),
            note("The time is for the network only."),
            wide=wide,
        ),
        section(
            "settings",
            "Settings that differ",
            table(*differing, "words") if differing.rows else note("None."),
            wide=wide,
        ),
        section("curves", "Curves", _curves(result), wide=True),
        section("frames", "Frames where they differ most", _pictures(result, pictures, classes), wide=True),
    ]
    key = _keys(result)[0]
    headlines = {
        f"{_TITLES[key]} of {_letter(place)}": score_text(recipe["scores"][key]["mean"])
        for place, recipe in enumerate(result["recipes"])
    }
    return markup.page("Comparison", subject, headlines, parts)


def _letter(place: int) -> str:
    return chr(ord("A") + place % 26) * (place // 26 + 1)


def _keys(result: dict[str, Any]) -> list[str]:
    return [key for key in SCORE_TITLES if key in result["recipes"][0]["scores"]]


def _mean(spread: Mapping[str, float | None]) -> str:
    return score_text(spread["mean"]) + ("" if spread["std"] is None else f" ± {score_text(spread['std'])}")


def _curves(result: dict[str, Any]) -> Html:
    curves = [model["curves"] or {} for model in result["models"]]
    if not any(curves):
        return note("No model is in a run folder, so there are no curves.")
    titles = {f"{key}_by_samples": f"Validation {title}" for key, title in SCORE_TITLES.items()}
    titles |= {"foreground_miou_by_seconds": "Validation foreground mIoU, by time", "loss_by_samples": "Loss"}
    titles |= {"train_iou_by_samples": "Training IoU"}
    keys = [key for key in titles if any(key in each for each in curves)]
    keys = [keys[0], *keys[-4:-1]] if len(keys) > 4 else keys
    recipe_of = {index: place for place, recipe in enumerate(result["recipes"]) for index in recipe["models"]}
    sheet = charts.Sheet()
    for chart, key in zip(sheet.charts, keys, strict=True):
        named, end = [], 1.0
        for index, (label, own) in enumerate(zip(labels(result), curves, strict=True)):
            if own.get(key):
                x, y = np.array(own[key]).T
                is_noisy = not titles[key].startswith("Validation")
                color = _COLORS[(recipe_of[index] if len(result["recipes"]) > 1 else index) % len(_COLORS)]
                marker = "" if is_noisy or len(x) > 30 else "o"
                chart.plot(x, smoothed(y) if is_noisy else y, color=color, marker=marker, markersize=3, linewidth=1.6)
                named.append(label)
                end = max(end, x[-1])
        if named:
            charts.name_lines(chart, named)
        charts.style(chart, titles[key], end, along=key.rpartition("_")[2])
    drawn = zip(charts.quarters(sheet.picture()), keys, strict=True)
    return text(
        note("These are from each run's log, so the validation frames and the loss may differ. An export has no log."),
        tag("div", *(markup.image(draw.encode_jpeg(picture), titles[key]) for picture, key in drawn), class_="charts"),
    )


def _pictures(result: dict[str, Any], pictures: Mapping[int, Sequence[Frame]], classes: Classes) -> Html:
    if not result["frames"]:
        return note("The models score the same on every frame.")
    parts, names = [note(sections.SCORE_MEANING), markup.legend(LEGEND)], [labels(result)[at] for at in pictures]
    for frame, *views in zip(result["frames"], *pictures.values(), strict=True):
        drawn = list(zip(names, views, (panels(view, classes) for view in views), strict=True))
        lanes = [(f"{name}, {view.lane_caption}", each["lanes"]) for name, view, each in drawn]
        errors = [
            (f"{name}, pixel errors: score {score_text(view.score)}", each["errors"]) for name, view, each in drawn
        ]
        first = drawn[0][2]
        rows = [("image", first["image"]), *lanes], [("truth", first["truth"]), *errors]
        parts += [tag("h3", frame["name"]), *map(sections.picture_row, rows)]
    return text(*parts)
