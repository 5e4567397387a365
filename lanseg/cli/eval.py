"""`lanseg eval`: the scores of a model, or of a file of predictions."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from lanseg.cli.options import (
    BENCHMARKS,
    MODEL_FLAGS,
    add_data_arguments,
    add_model_arguments,
    add_settings,
    print_table,
    values,
)
from lanseg.system.errors import quoted

_EXAMPLES = """examples:
  lanseg eval --weights runs/first                             score a run on its validation frames
  lanseg eval --weights runs/first --split all --out review    find bad frames and wrong labels
  lanseg eval --format tusimple --truth test_label.json --pred results/tusimple.json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    add_model_arguments(parser)
    add_data_arguments(parser)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="also write eval.html (the worst frames) and images.csv here"
    )
    parser.add_argument(
        "--format", type=str.lower, choices=BENCHMARKS, help="give only that benchmark's official score"
    )
    parser.add_argument("--truth", type=Path, metavar="PATH", help="the ground truth to score --pred against")
    parser.add_argument("--pred", type=Path, metavar="PATH", help="a submission in the format of --format")
    parser.add_argument("--list", type=Path, metavar="FILE", help="the CULane list of images to score")
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    from lanseg.evaluation.score import evaluate

    given = values(arguments, "weights", "data", "split", "format", "truth", "pred", "out", "config", *MODEL_FLAGS)
    scores = evaluate(**given, list_file=arguments.list, settings=arguments.set, verbose=True)
    del scores["notes"]
    if arguments.json:
        print(json.dumps(scores))
    else:
        _print_scores(scores)
        if arguments.out:
            page, table = (quoted(Path(file)) for file in scores["files"])
            print(f"\nOpen {page}. {table} has every frame.")
    return 0


def _print_scores(scores: dict[str, Any]) -> None:
    from lanseg.report.history import OFFICIAL_SCORES, SCORE_TITLES

    if "iou" in scores:
        rows = [[name, iou, scores["predicted_pixels"][name]] for name, iou in scores["iou"].items()]
        means = [["mIoU", scores["miou"], ""], ["foreground mIoU", scores["foreground_miou"], ""]]
        print_table(["Class", "IoU", "Predicted pixels"], rows, means)
        counted = {"Lanes": "lane", "CULane (official)": "culane", "CurveLanes (official)": "curvelanes"}
        keys = ["precision", "recall", "f1", "tp", "fp", "fn"]
        kinds = {title: kind for title, kind in counted.items() if scores.get(f"{kind}_f1") is not None}
        if rows := [[title, *(scores[f"{kind}_{key}"] for key in keys)] for title, kind in kinds.items()]:
            print()
            print_table(["", "Precision", "Recall", "F1", "Found", "False", "Missed"], rows)
        if OFFICIAL_SCORES["tusimple"] in scores:
            print()
            rows = [["TuSimple (official)", *(scores[f"tusimple_{key}"] for key in ("accuracy", "fp", "fn"))]]
            print_table(["", "Accuracy", "FP", "FN"], rows)
        if by_data := scores.get("by_data"):
            print()
            titles = {key: title for key, title in SCORE_TITLES.items() if key in scores}
            rows = [[name, *(each[key] for key in titles)] for name, each in by_data.items()]
            print_table(["Data set", *titles.values()], rows)
    else:
        keys = [key for key in scores if key != "scenes"]
        rows = [[name, *each.values()] for name, each in scores.get("scenes", {}).items()]
        print_table(["Images", *keys], rows, [["all", *(scores[key] for key in keys)]])
