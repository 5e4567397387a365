"""lanseg export"""

from __future__ import annotations

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", required=True, type=Path, metavar="RUN|CKPT", help="the model to export")
    parser.add_argument("--format", type=str.lower, choices=("onnx", "paddle"), default="onnx", help="default: onnx")
    parser.add_argument("--out", required=True, type=Path, metavar="PATH", help="a .onnx file, or a folder")
    parser.add_argument(
        "--data",
        type=Path,
        metavar="PATH",
        help="a data set or images to check the export on (default: the run's data, else generated frames)",
    )


def run(arguments: argparse.Namespace) -> int:
    from lanseg.predict.export.convert import export

    out, agreement, frames = export(arguments.weights, arguments.format, arguments.out, arguments.data)
    print(f"It agrees with the checkpoint on {frames}: {agreement}.")
    print(f"Wrote {out}")
    return 0
