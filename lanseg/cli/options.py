"""What several commands share: flags, and printing."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lanseg.system.names import hide_password, is_url

if TYPE_CHECKING:
    from lanseg.predict.predictor import Predictor

BENCHMARKS = ("tusimple", "culane", "curvelanes", "apollo")
MODEL_FLAGS = ("tta", "device", "trust_code", "crop_top", "crop_bottom")


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="NAME|FILE", help="a YAML file of settings, or the name of a recipe")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="set a config key, such as data.line_width=8; can be repeated",
    )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights",
        action="append",
        type=local_path,
        metavar="MODEL",
        help="a run folder, a checkpoint, an export, starter (default) or starter-paint; repeat to average models",
    )
    add_trust_argument(parser)
    parser.add_argument("--tta", action="store_true", help="test-time augmentation: average flips and three scales")
    parser.add_argument(
        "--device", default="auto", metavar="auto|cpu|gpu|gpu:N", help="default: a GPU if one is usable"
    )
    for side, what in (("top", "sky"), ("bottom", "bonnet")):
        parser.add_argument(
            f"--crop-{side}",
            metavar="ROWS|auto",
            help=f"rows of {what} to drop, or auto to detect them (default: the model's own crop)",
        )


def add_trust_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trust-code", action="store_true", help="allow a checkpoint to import your own network")


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        action="append",
        metavar="PATH",
        help="labelled data; repeat for several sets (default: the data of the run)",
    )
    parser.add_argument(
        "--split",
        type=str.lower,
        choices=("train", "val", "test", "all"),
        help="the frames to score (default: the validation frames). "
        "Only train and all include frames that the model was trained on",
    )


def local_path(text: str) -> Path:
    if is_url(text):  # As a Path, its password would appear in error messages.
        raise argparse.ArgumentTypeError(f"{hide_password(text)} is a URL. Give a file or a folder")
    return Path(text)


def values(arguments: argparse.Namespace, *flags: str) -> dict[str, Any]:
    return {flag: getattr(arguments, flag) for flag in flags}


def load_predictor(arguments: argparse.Namespace, *more_flags: str) -> Predictor:
    import cv2

    from lanseg.predict.predictor import Predictor

    cv2.setNumThreads(1)  # Frames already go to several threads, and OpenCV's own would compete with them.
    return Predictor(arguments.weights, on_note=note, **values(arguments, *MODEL_FLAGS, *more_flags))


def note(text: str) -> None:
    sys.stderr.write(f"note: {text}\n")  # One write, so that notes from several threads do not mix.


def print_table(heads: Sequence[str], *sections: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from lanseg.system.names import printable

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
