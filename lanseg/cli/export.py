"""`lanseg export`: a model as ONNX, or in Paddle's inference format."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from lanseg.cli.options import add_trust_argument, note, print_table, values

_EXAMPLES = """examples:
  lanseg export --weights runs/first --out lanes.onnx               for ONNX Runtime or TensorRT
  lanseg export --weights runs/first --int8 --out lanes-int8.onnx   smaller, calibrated on the run's data
  lanseg export --weights runs/first --format paddle --out lanes    for Paddle Inference"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument(
        "--weights",
        type=Path,
        metavar="MODEL",
        help="a run folder, a checkpoint, starter (the default) or starter-paint",
    )
    add_trust_argument(parser)
    parser.add_argument("--format", type=str.lower, choices=("onnx", "paddle"), default="onnx", help="default: onnx")
    parser.add_argument("--out", required=True, type=Path, metavar="PATH", help="a .onnx file, or a folder for Paddle")
    parser.add_argument("--int8", action="store_true", help="quantise the ONNX model, and print the IoU that it loses")
    parser.add_argument(
        "--data",
        type=Path,
        metavar="PATH",
        help="a data set, images or video to check and calibrate on (default: the run's data, else generated frames)",
    )


def run(arguments: argparse.Namespace) -> int:
    from lanseg.deploy.check import Agreement
    from lanseg.deploy.export import export

    result = export(**values(arguments, "weights", "out", "format", "data", "int8", "trust_code"))
    agreement = Agreement(result["max_difference"], result["lane_iou"])
    subject = "The float export" if result["int8"] else "The export"
    print(f"{subject} agrees with the checkpoint on {result['checked_on']}: {agreement}.")
    if result["int8"]:
        _print_int8(result["int8"])
    for text in result["notes"]:
        note(text)
    print(f"Wrote {result['path']}")
    return 0


def _print_int8(report: dict[str, Any]) -> None:
    against = "their labels" if report["labelled"] else "the float export, for lack of held-out labels of its classes"
    print(f"Calibrated on {report['calibrated_on']}. Scored on {report['scored_on']}, against {against}:")
    forms = {name: report[name] for name in ("float", "int8")}
    rows = [[name, each["lane_iou"], f"{each['bytes'] / 1e6:.2f}", f"{each['ms']:.1f}"] for name, each in forms.items()]
    print_table(["", "Lane IoU", "MB", "ms per frame"], rows)
    print(f"{report['quantised_layers']} of {report['layers']} convolutions are int8.")
