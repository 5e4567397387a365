"""`lanseg check`: what a data set holds, and what is wrong with it."""

from __future__ import annotations

import argparse
import json
import sys
from typing import TYPE_CHECKING, Any

from lanseg.cli.options import add_settings
from lanseg.system.errors import LansegError

if TYPE_CHECKING:
    from rich.console import Console

_SHOWN_PAIRS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a data set's folder, or its list, YAML, JSON or XML file")
    parser.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")
    add_settings(parser)


def run(arguments: argparse.Namespace) -> int:
    from lanseg.config.request import Request
    from lanseg.data.audit import audit
    from lanseg.system.progress import progress

    request = Request(arguments.config, {"data": arguments.path}, arguments.set)
    with progress("Checking") as report_progress:
        report = audit(request, report_progress)
    if arguments.json:
        print(json.dumps(report))
    else:
        _print_report(report)
    if report["bad"]:
        sys.stdout.flush()
        counts = f"{len(report['bad']):,} of {sum(report['counts'].values()):,}"
        fix = "" if report["errors"] else ", or train on the rest with --skip-bad"
        raise LansegError(" ".join([f"{counts} samples cannot be used. Correct them{fix}.", *report["errors"]]))
    if report["errors"]:
        raise LansegError(" ".join(report["errors"]))
    return 0


def _print_report(report: dict[str, Any]) -> None:
    from rich.console import Console

    from lanseg.data.check.decisions import lines_of, other_notes
    from lanseg.report.draw import printable

    console = Console(markup=False, emoji=False, highlight=False)

    def say(text: str = "") -> None:
        console.print(printable(text), soft_wrap=True)

    counts = ", ".join(f"{count:,} {split}" for split, count in report["counts"].items() if count)
    frame = ", mostly {}x{}".format(*report["frame"]) if report["frame"] else ""
    say(f"{report['root']}: {report['format']} format, {counts}{frame}")
    lines = lines_of(report["decisions"])
    for line in [*lines, *other_notes(lines, report["notes"])]:
        say(line)
    rows = [
        [printable(each["name"]), f"{each['share']:.3%}", f"{each['train_images']:,}", f"{each['val_images']:,}"]
        for each in report["classes"]
    ]
    _print_table(console, ["Class", "Pixels", "Train images", "Val images"], rows)
    if report["sizes"]:
        rows = [
            ["{}x{}".format(*each["size"]), f"{each['best_iou']:.3f}", ", ".join(each["default_on"]).upper()]
            for each in report["sizes"]
        ]
        _print_table(console, ["--size", "Best possible IoU", "Default on"], rows)
        view = "the bird's-eye view" if report["crop_top"] is None else f"a crop of {report['crop_top']} rows"
        say()
        say(f"Suggested crop: --crop-top {report['suggested_crop_top']}. The sizes above are with {view}.")
    if report["contact_sheet"]:
        say(f"Contact sheet: {report['contact_sheet']}")
    for key, title in (("duplicates", "Also in"), ("near_duplicates", "Nearly the same as an image in")):
        if pairs := report[key]:
            say()
            say(f"{title} the training set, which flatters the score ({len(pairs):,}):")
            for pair in pairs[:_SHOWN_PAIRS]:
                say(f"  {pair['split']} {pair['name']}, train {pair['train']}")
            if len(pairs) > _SHOWN_PAIRS:
                say("  ... --json lists them all.")
    say()
    say(f"Bad samples ({len(report['bad']):,}):" if report["bad"] else "Every file can be read.")
    if report["bad"]:
        console.out("\n".join(f"  {printable(each['problem'])}" for each in report["bad"]))


def _print_table(console: Console, headings: list[str], rows: list[list[str]]) -> None:
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console.print()
    console.print(table)
