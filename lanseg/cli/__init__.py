"""The command line. Each verb is a module with `add_arguments(parser)` and `run(arguments) -> exit status`.

Those modules import the rest of lanseg inside `run`, which keeps `--help` quick.
"""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from lanseg.system.errors import LansegError
from lanseg.version import __version__

_VERBS = {
    "train": "train a model on every visible device",
    "infer": "mark the lanes in images and videos",
    "eval": "score a model, or a file of predictions",
    "check": "find the problems in a data set before training",
    "export": "write a model as ONNX or in Paddle's inference format",
    "doctor": "prove that this machine computes correctly",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="lanseg", description="Lane-marking segmentation on PaddlePaddle.")
    parser.add_argument("--version", action="version", version=f"lanseg {__version__}")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    for verb, summary in _VERBS.items():
        # An abbreviation that works today would break when a later flag shares it.
        sub = verbs.add_parser(
            verb, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        if words[:1] == [verb]:
            module = importlib.import_module(f"lanseg.cli.{verb}")
            module.add_arguments(sub)
            sub.set_defaults(run=module.run)
    arguments = parser.parse_args(words)
    try:
        return arguments.run(arguments)
    except LansegError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:
        # The reader, such as `head`, has gone. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
