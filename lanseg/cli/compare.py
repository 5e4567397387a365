"""`lanseg compare`: several models, scored on the same frames."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from lanseg.cli.options import add_data_arguments, add_settings, add_trust_argument, note, print_table
from lanseg.system.errors import quoted

_FRAMES_PRINTED = 5
_EXAMPLES = """examples:
  lanseg compare runs/first runs/second --out review       is the second run better?
  lanseg compare starter runs/first --data other-roads     on frames that neither was trained on
  lanseg compare runs/small-seed* runs/large-seed*         mean and spread over seeds"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument(
        "models",
        nargs="+",
        type=Path,
        metavar="MODEL",
        help="two or more run folders, checkpoints, exports or `starter`. The first is the baseline. "
        "Runs that differ only in their seed count as one recipe",
    )
    add_data_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write compare.html here, with curves and frames")
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    parser.add_argument("--device", default="auto", metavar="auto|cpu|gpu|gpu:N", help="default: every visible GPU")
    add_trust_argument(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    from lanseg.config.request import Request
    from lanseg.evaluation.compare import compare
    from lanseg.report import compare_page as tables
    from lanseg.system.names import as_path, as_paths, printable

    out = as_path(arguments.out)
    result = compare(
        as_paths(arguments.models),
        as_paths(arguments.data),
        split=arguments.split,
        request=Request(arguments.config, assignments=arguments.set),
        out=out,
        note=note,
        device=arguments.device,
        trust_code=arguments.trust_code,
    )
    if arguments.json:
        print(json.dumps(result))
        return 0
    for letter, model in zip(tables.labels(result), result["models"], strict=True):
        print(f"{letter}: {printable(model['name'])}")
    frames = tables.frames(result | {"frames": result["frames"][:_FRAMES_PRINTED]})
    for head, rows in (
        tables.settings(result),
        tables.scores(result),
        tables.over_seeds(result),
        frames,
        tables.differences(result),
    ):
        if rows:
            print()
            print_table(head, rows)
    hint = "--out DIR also writes a page with the curves and frames."
    print(f"\nOpen {quoted(Path(result['files'][0]))}" if out else f"\n{hint}")
    return 0
