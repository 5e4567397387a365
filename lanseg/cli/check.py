"""`lanseg check`: what a data set holds, and what is wrong with it."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from typing import Any

from lanseg.cli.options import add_settings
from lanseg.system.errors import LansegError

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
    from lanseg.data.check import check
    from lanseg.system.names import printable
    from lanseg.system.progress import progress

    with progress("Checking") as report_progress:
        report = check(arguments.path, config=arguments.config, settings=arguments.set, progress=report_progress)
    if arguments.json:
        print(json.dumps(report))
    else:
        print("\n".join(map(printable, _report_lines(report))))
    if report["bad"]:
        sys.stdout.flush()
        counts = f"{len(report['bad']):,} of {sum(report['counts'].values()):,}"
        fix = "" if report["errors"] else ", or train on the rest with --skip-bad"
        raise LansegError(" ".join([f"{counts} samples cannot be used. Correct them{fix}.", *report["errors"]]))
    if report["errors"]:
        raise LansegError(" ".join(report["errors"]))
    return 0


def _report_lines(report: dict[str, Any]) -> Iterator[str]:
    from lanseg.data.decisions import lines_of, other_notes

    sets = report.get("sets", {"": report})
    for each in sets.values():
        yield from _summary(each)
        yield from (f"Note:     {note}" for note in other_notes(lines_of(each["decisions"]), each["notes"]))
        yield ""
    for name, each in sets.items():
        yield f"How the files of {name} were read" if name else "How the files were read"
        yield from (f"  {line}" for line in lines_of(each["decisions"]))
        yield from _details(each)
        yield ""
    if report["bad"]:
        yield f"Bad samples ({len(report['bad']):,}):"
        yield from (f"  {each['problem']}" for each in report["bad"])


def _summary(report: dict[str, Any]) -> Iterator[str]:
    counts = ", ".join(f"{count:,} {split}" for split, count in report["counts"].items() if count)
    frame = ", mostly {}x{}".format(*report["frame"]) if report["frame"] else ""
    problem = f"{len(report['bad']):,} bad samples, listed at the end." if report["bad"] else "Cannot be trained on."
    yield f"Data:     {report['root']} ({report['format']} format)"
    yield f"Images:   {counts}{frame}"
    yield f"Classes:  {', '.join(each['name'] for each in report['classes'])}"
    yield f"Result:   {'Ready to train. Every file can be read.' if report['ok'] else problem}"


def _details(report: dict[str, Any]) -> Iterator[str]:
    yield from ("", "  Pixels  Train images  Val images  Class")
    for each in report["classes"]:
        yield f"{each['share']:8.3%}{each['train_images']:14,}{each['val_images']:12,}  {each['name']}"
    if report["sizes"]:
        yield from ("", "--size     Best possible IoU  Default on")
        for each in report["sizes"]:
            size = "{}x{}".format(*each["size"])
            yield f"{size:11}{each['best_iou']:17.3f}  {', '.join(each['default_on']).upper()}".rstrip()
        view = "the bird's-eye view" if report["crop_top"] is None else f"a crop of {report['crop_top']} rows"
        yield from ("", f"Suggested crop: --crop-top {report['suggested_crop_top']}. The scores above are for {view}.")
    if report["contact_sheet"]:
        yield f"Contact sheet: {report['contact_sheet']}"
