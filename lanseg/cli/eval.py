"""lanseg eval"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lanseg.cli.infer import BENCHMARKS, add_model_arguments
from lanseg.cli.options import add_settings
from lanseg.system.errors import quoted

_MODEL_FLAGS = ("tta", "device", "trust_code", "crop_top", "crop_bottom")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_data_arguments(parser)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="gets images.csv and eval.html: the worst frames, and why"
    )
    parser.add_argument("--format", type=str.lower, choices=BENCHMARKS, help="give that benchmark's official score")
    parser.add_argument("--truth", type=Path, metavar="PATH", help="the labels, to score --pred with no model")
    parser.add_argument("--pred", type=Path, metavar="PATH", help="the predictions, in --format's submission form")
    parser.add_argument("--list", type=Path, metavar="FILE", help="the CULane list of images to score")
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    add_settings(parser)


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        action="append",
        metavar="PATH",
        help="labelled data; repeatable (default: the run's)",
    )
    parser.add_argument(
        "--split",
        type=str.lower,
        choices=("train", "val", "test", "all"),
        help="default: the list named, else val, else all",
    )


def run(arguments: argparse.Namespace) -> int:
    from lanseg.evaluation.review.files import CSV_FILE, PAGE_FILE
    from lanseg.evaluation.score import evaluate
    from lanseg.system.allocator import keep_freed_memory

    keep_freed_memory()
    flags = ("weights", "data", "split", "format", "truth", "pred", "out", "config", *_MODEL_FLAGS)
    given = {flag: getattr(arguments, flag) for flag in flags}
    scores = evaluate(**given, list_file=arguments.list, settings=arguments.set, verbose=True)
    del scores["notes"]
    if arguments.json:
        print(json.dumps(scores))
    else:
        _print_scores(scores)
        if arguments.out:
            print(f"\nOpen {quoted(arguments.out / PAGE_FILE)}. {quoted(arguments.out / CSV_FILE)} has every frame.")
    return 0


def _print_scores(scores: dict[str, Any]) -> None:
    if "iou" in scores:
        rows = [[name, iou, scores["predicted_pixels"][name]] for name, iou in scores["iou"].items()]
        means = [["mIoU", scores["miou"], ""], ["foreground mIoU", scores["foreground_miou"], ""]]
        print_table(["Class", "IoU", "Predicted pixels"], rows, means)
        if scores.get("lane_f1") is not None:
            counted = ("precision", "recall", "f1", "tp", "fp", "fn")
            print()
            heads = ["", "Precision", "Recall", "F1", "Found", "Extra", "Missed"]
            print_table(heads, [["Lanes", *(scores[f"lane_{key}"] for key in counted)]])
        if by_data := scores.get("by_data"):
            print()
            rows = [[name, each["foreground_miou"], each["lane_f1"]] for name, each in by_data.items()]
            print_table(["Data set", "foreground mIoU", "Lane F1"], rows)
    else:
        keys = [key for key in scores if key != "scenes"]
        rows = [[name, *each.values()] for name, each in scores.get("scenes", {}).items()]
        print_table(["Images", *keys], rows, [["all", *(scores[key] for key in keys)]])


def print_table(heads: Sequence[str], *sections: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from lanseg.report.draw import printable

    columns = (Column(head, justify="right" if index else "left", overflow="fold") for index, head in enumerate(heads))
    table = Table(*columns, box=box.HORIZONTALS, show_edge=False)
    for rows in sections:
        for row in rows:
            table.add_row(*(Text(printable(_cell(value))) for value in row))
        table.add_section()
    Console().print(table)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "n/a" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
