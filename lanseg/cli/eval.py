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

_Result = tuple[dict[str, Any], Sequence[str]]
"""What --json prints, and notes for the user."""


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
    scores, notes = _score_model(arguments) if arguments.weights else _score_files(arguments)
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


def _score_files(arguments: argparse.Namespace) -> _Result:
    from lanseg.evaluation import culane, tusimple

    if arguments.format == "tusimple":
        scores = tusimple.score_files(arguments.truth, arguments.pred)
        return scores.as_json(), scores.notes
    if arguments.format == "culane":
        counts = culane.score_folders(arguments.truth, arguments.pred, arguments.list)
        return _with_scenes(counts, arguments.truth, arguments.list)
    from lanseg.evaluation.id_masks import score_files

    pixels, notes = score_files(arguments.truth, arguments.pred)
    return pixels.as_json(), notes


def _score_model(arguments: argparse.Namespace) -> _Result:
    from lanseg.config.load import load_config
    from lanseg.config.schema import Config
    from lanseg.confusion import PixelScores
    from lanseg.evaluation import official
    from lanseg.evaluation.evaluate import evaluate
    from lanseg.evaluation.labelled import is_own_data, open_for_model
    from lanseg.evaluation.scored_split import Choice, choose_samples, validation_list
    from lanseg.system.progress import counted

    predictor = load_predictor(arguments)
    ensemble = predictor.ensemble
    card = ensemble.backends[0].card
    if arguments.list and arguments.data:
        root = arguments.data
    else:
        dataset = open_for_model(
            card, arguments.data, arguments.config, arguments.set, same_classes=not arguments.format
        )
        for text in dataset.notes:
            note(text)
        root = dataset.root
    if arguments.list:
        choice = Choice(official.listed_samples(root, arguments.list), f"those in {arguments.list}")
    else:
        choice = choose_samples(
            dataset,
            arguments.split,
            other=None if is_own_data(card, arguments.data) else arguments.data.expanduser(),
            run_list=validation_list(arguments.weights[0]),
            val_share=load_config(arguments.config, None, arguments.set, Config(data=card.config.data)).data.val_share,
        )
    samples = choice.samples
    for text in (*choice.notes, f"Scoring {len(samples):,} images of {root} ({choice.description})."):
        note(text)

    if arguments.format == "tusimple":
        lanes = official.score_tusimple(ensemble, samples)
        return lanes.as_json(), lanes.notes
    if arguments.format == "culane":
        return _with_scenes(official.score_culane(ensemble, samples), root, arguments.list)
    if arguments.format == "apollo":
        scores = official.score_apollo(ensemble, samples)
    else:
        scores = PixelScores(evaluate(predictor, dataset, counted(samples, len(samples))), dataset.classes.names)
    blind = "The model predicts only background. Train it for longer, and check that its crop keeps the road."
    return scores.as_json(), [] if any(list(scores.predicted_pixels.values())[1:]) else [blind]


def _with_scenes(scores: Any, root: Path, list_file: Path | None) -> _Result:
    from lanseg.evaluation.official import culane_scenes

    scenes = culane_scenes(scores, [root, list_file.parent] if list_file else [root])
    by_scene = {"scenes": {name: each.as_json() for name, each in scenes.items()}} if scenes else {}
    return scores.as_json() | by_scene, scores.notes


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
