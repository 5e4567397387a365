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

_EXAMPLES = """examples:
  lanseg check data/lanes                            show the classes, the split and any bad files
  lanseg check data/lanes --set data.line_width=8    try a setting before training with it
  lanseg check data/lanes data/other --json          check two sets that will be trained together"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        nargs="+",
        metavar="PATH",
        help="a data set's folder, or its list, YAML, JSON or XML file; give several to check them together",
    )
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")
    add_settings(parser)
    parser.epilog = _EXAMPLES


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

    console = Console(markup=False, emoji=False, highlight=False)
    sets = report.get("sets", {"": report})
    for number, each in enumerate(sets.values()):
        _print_summary(console, each, is_first=not number)
    for name, each in sets.items():
        _print_details(console, each, f" of {name}" if name else "")
    if report["bad"]:
        _say(console, "", f"Bad samples ({len(report['bad']):,}):", *(f"  {each['problem']}" for each in report["bad"]))


def _print_summary(console: Console, report: dict[str, Any], is_first: bool) -> None:
    from lanseg.data.check.decisions import lines_of, other_notes

    counts = ", ".join(f"{count:,} {split}" for split, count in report["counts"].items() if count)
    frame = ", mostly {}x{}".format(*report["frame"]) if report["frame"] else ""
    problem = f"{len(report['bad']):,} bad samples, listed at the end." if report["bad"] else "Cannot be trained on."
    _say(
        console,
        *([] if is_first else [""]),
        f"Data:     {report['root']} ({report['format']} format)",
        f"Images:   {counts}{frame}",
        f"Classes:  {', '.join(each['name'] for each in report['classes'])}",
        f"Result:   {'Ready to train. Every file can be read.' if report['ok'] else problem}",
        *(f"Note:     {note}" for note in other_notes(lines_of(report["decisions"]), report["notes"])),
    )


def _print_details(console: Console, report: dict[str, Any], of_set: str) -> None:
    from lanseg.data.check.decisions import lines_of
    from lanseg.report.draw import printable

    _say(console, "", f"How the files{of_set} were read", *(f"  {line}" for line in lines_of(report["decisions"])))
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
        _say(
            console, "", f"Suggested crop: --crop-top {report['suggested_crop_top']}. The scores above are for {view}."
        )
    if report["contact_sheet"]:
        _say(console, f"Contact sheet: {report['contact_sheet']}")


def _say(console: Console, *lines: str) -> None:
    from lanseg.report.draw import printable

    console.out("\n".join(map(printable, lines)))


def _print_table(console: Console, headings: list[str], rows: list[list[str]]) -> None:
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console.print()
    console.print(table)
