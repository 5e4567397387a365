"""lanseg compare"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from lanseg.cli.eval import add_data_arguments, print_table
from lanseg.cli.infer import add_trust_argument
from lanseg.cli.options import add_settings
from lanseg.system.errors import quoted

_FRAMES_PRINTED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        nargs="+",
        type=Path,
        metavar="RUN|CKPT|EXPORT",
        help="two or more, or `starter`; the first is the baseline",
    )
    add_data_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="gets compare.html, with the curves and the frames")
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    parser.add_argument("--device", default="auto", metavar="auto|cpu|gpu|gpu:N", help="default: a GPU if there is one")
    add_trust_argument(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    from lanseg.config.request import Request
    from lanseg.evaluation.comparison import page, tables
    from lanseg.evaluation.comparison.compare import compare
    from lanseg.evaluation.score import as_path, as_paths
    from lanseg.report.draw import printable
    from lanseg.system.allocator import keep_freed_memory

    keep_freed_memory()
    out = as_path(arguments.out)
    result = compare(
        [path.expanduser() for path in arguments.models],
        as_paths(arguments.data),
        split=arguments.split,
        request=Request(arguments.config, assignments=arguments.set),
        out=out,
        note=lambda text: print(f"note: {text}", file=sys.stderr),
        device=arguments.device,
        trust_code=arguments.trust_code,
    )
    if arguments.json:
        print(json.dumps(result))
        return 0
    for letter, model in zip(tables.letters(result), result["models"], strict=True):
        print(f"{letter}: {printable(model['name'])}")
    frames = tables.frames(result | {"frames": result["frames"][:_FRAMES_PRINTED]})
    for head, rows in (tables.settings(result), tables.scores(result), frames, tables.differences(result)):
        if rows:
            print()
            print_table(head, rows)
    print(f"\nOpen {quoted(out / page.FILE)}" if out else "\n--out DIR also writes a page with the curves and frames.")
    return 0
