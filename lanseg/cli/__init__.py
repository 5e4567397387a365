"""The command line. Each command is a module with `add_arguments(parser)` and `run(arguments) -> exit status`.

Those modules import the rest of lanseg inside `run`, which keeps `--help` quick.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from lanseg.system.errors import LansegError, explain_os_error, warn_no_effect
from lanseg.system.names import hide_password
from lanseg.system.process import Terminated, keep_freed_memory, terminating_quietly
from lanseg.version import __version__

_COMMANDS = {
    "train": "train a model on every visible GPU",
    "infer": "detect lanes in images, videos and streams",
    "eval": "score a model, or a file of predictions",
    "compare": "score several models on the same frames, and say which is better",
    "suggest": "pick the frames to label next, and draft their labels",
    "check": "check a data set, and show how it is read",
    "export": "write a model as ONNX or in Paddle's inference format",
    "doctor": "check the installation and the GPUs",
}
_EXAMPLES = """examples:
  lanseg infer photos/ clip.mp4                 detect lanes with the starter model
  lanseg train --data PATH --out runs/first     train on your own labels
  lanseg infer clip.mp4 --weights runs/first    detect lanes with the trained model"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Hide URL passwords, since argparse quotes the arguments that it did not understand."""
        super().error(" ".join(map(hide_password, message.split(" "))))


class _StoreLast(argparse.Action):
    """Like argparse's "store" action, but warns when a repeated flag replaces an earlier value."""

    earlier: tuple[Any, ...] = ()

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, value: Any, flag: str | None = None
    ) -> None:
        if self.earlier and self.earlier[0] != value:
            warn_no_effect(f"{flag} {self.earlier[0]}", f"the later {flag} {value} replaces it")
        self.earlier = (value,)
        setattr(namespace, self.dest, value)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks is escaped, as it already is on standard error.
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ["MPLBACKEND"] = "agg"  # A notebook sets its own backend, which may not be installed here.
    keep_freed_memory()
    arguments = argparse.Namespace()
    try:
        with terminating_quietly():
            arguments = _parse(list(sys.argv[1:] if argv is None else argv))
            status = arguments.run(arguments)
            _flush_output()
            return status
    except LansegError as error:
        print(f"{error.label}{error}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:
        # The reader, such as `head`, has gone.
        _drop_output()
        return 141
    except OSError as error:
        print(f"error: {explain_os_error(error, getattr(arguments, 'out', None))}", file=sys.stderr)
        return 2
    except Terminated as ending:
        return ending.exit_status
    except KeyboardInterrupt:
        return 130


def _parse(words: list[str]) -> argparse.Namespace:
    return build_parsers(words[:1])[0].parse_args(words)


def build_parsers(wanted: Collection[str] = _COMMANDS) -> list[argparse.ArgumentParser]:
    """The main parser, and then each command's. Only the `wanted` commands are imported, and get their flags."""
    raw = argparse.RawDescriptionHelpFormatter  # A command's examples, in its `epilog`, keep their lines.
    description = "Train lane segmentation models, and detect lanes in images and video."
    parser = _Parser(prog="lanseg", description=description, epilog=_EXAMPLES, formatter_class=raw)
    parser.add_argument("--version", action="version", version=f"lanseg {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        # An abbreviation that works today would break when a later flag shares it.
        sub = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            formatter_class=raw,
            allow_abbrev=False,
        )
        if name in wanted:
            sub.register("action", None, _StoreLast)
            module = importlib.import_module(f"lanseg.cli.{name}")
            module.add_arguments(sub)
            sub.set_defaults(run=module.run)
    return [parser, *commands.choices.values()]


def _flush_output() -> None:
    """Flush now, while a write error can still be reported."""
    try:
        sys.stdout.flush()
    except OSError as error:
        error.filename = "standard output"
        _drop_output()
        raise


def _drop_output() -> None:
    """Discard standard output, so that Python does not report the error again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
