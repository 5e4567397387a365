"""lanseg eval"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lanseg.cli.infer import BENCHMARKS, add_model_arguments, load_predictor, note
from lanseg.cli.options import add_settings
from lanseg.system.errors import LansegError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, required=False)
    parser.add_argument("--data", type=Path, metavar="PATH", help="the labelled data (default: the run's own)")
    parser.add_argument(
        "--split",
        type=str.lower,
        choices=("train", "val", "test", "all"),
        help="default: the list named, else val, else all",
    )
    parser.add_argument("--format", type=str.lower, choices=BENCHMARKS, help="give that benchmark's official score")
    parser.add_argument("--truth", type=Path, metavar="PATH", help="the labels, to score --pred with no model")
    parser.add_argument("--pred", type=Path, metavar="PATH", help="the predictions, in --format's submission form")
    parser.add_argument("--list", type=Path, metavar="FILE", help="the CULane list of images to score")
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    _check_flags(arguments)
    scores, notes = _score(arguments)
    for text in notes:
        note(text)
    if arguments.json:
        print(json.dumps(scores))
    else:
        _print_scores(scores)
    return 0


def _check_flags(arguments: argparse.Namespace) -> None:
    if arguments.weights and (arguments.truth or arguments.pred):
        raise LansegError("Score a model with --weights and --data, or files with --truth and --pred, but not both.")
    if not (arguments.weights or (arguments.format and arguments.truth and arguments.pred)):
        raise LansegError("Give --weights to score a model, or --format, --truth and --pred to score files.")
    if arguments.list and (arguments.format != "culane" or arguments.split):
        raise LansegError("--list chooses the images for --format culane, in place of --split.")
    for flag in ("data", "split", "tta", "config", "set"):
        if getattr(arguments, flag) and not arguments.weights:
            raise LansegError(f"--{flag} applies to a model's score. Leave it out when scoring --pred.")


def _score(arguments: argparse.Namespace) -> tuple[dict[str, Any], Sequence[str]]:
    from lanseg.config.load import load_config
    from lanseg.config.schema import Config
    from lanseg.evaluation.evaluate import score_frames
    from lanseg.evaluation.evaluator import Scope
    from lanseg.evaluation.labelled import is_own_data, open_for_model
    from lanseg.evaluation.metrics import BENCHMARKS, GENERAL
    from lanseg.evaluation.metrics.culane import listed_images
    from lanseg.evaluation.scored_split import Choice, choose_samples, validation_list
    from lanseg.reader.dataset import Sample
    from lanseg.system.progress import counted

    kind, check, score_files = BENCHMARKS.get(arguments.format, (None, None, None))
    if not arguments.weights:
        return score_files(arguments.truth, arguments.pred, arguments.list).result()
    predictor, data, listed = load_predictor(arguments), arguments.data, arguments.list
    card, dataset = predictor.ensemble.backends[0].card, None
    if not (listed and data):
        dataset = open_for_model(card, data, arguments.config, arguments.set, same_classes=not kind)
    root = dataset.root if dataset else data
    if listed:
        choice = Choice([Sample(name, str(root / name)) for name in listed_images(listed)], f"those in {listed}")
    else:
        share = load_config(arguments.config, None, arguments.set, Config(data=card.config.data)).data.val_share
        other, run_list = None if is_own_data(card, data) else data.expanduser(), validation_list(arguments.weights[0])
        choice = choose_samples(dataset, arguments.split, other=other, run_list=run_list, val_share=share)
    samples, what = choice.samples, f"Scoring {len(choice.samples):,} images of {root} ({choice.description})."
    for text in (*(dataset.notes if dataset else ()), *choice.notes, what):
        note(text)
    if check:
        check(samples)
    scope = Scope(predictor.classes if kind else dataset.classes, [root, listed.parent] if listed else [root])
    total = (kind or GENERAL[0])(scope)
    for _, (part,) in counted(score_frames(predictor, dataset, samples, lambda: [type(total)(scope)]), len(samples)):
        total.merge(part)
    return total.result()


def _print_scores(scores: dict[str, Any]) -> None:
    if "iou" in scores:
        rows = [[name, iou, scores["predicted_pixels"][name]] for name, iou in scores["iou"].items()]
        means = [["mIoU", scores["miou"], ""], ["foreground mIoU", scores["foreground_miou"], ""]]
        _print_table(["Class", "IoU", "Predicted pixels"], rows, means)
    else:
        keys = [key for key in scores if key != "scenes"]
        rows = [[name, *each.values()] for name, each in scores.get("scenes", {}).items()]
        _print_table(["Images", *keys], rows, [["all", *(scores[key] for key in keys)]])


def _print_table(heads: Sequence[str], *sections: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(head, justify="right" if index else "left", overflow="fold") for index, head in enumerate(heads))
    table = Table(*columns, box=box.HORIZONTALS, show_edge=False)
    for rows in sections:
        for row in rows:
            table.add_row(*(Text(_cell(value)) for value in row))
        table.add_section()
    Console().print(table)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "n/a" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
