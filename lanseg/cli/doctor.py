"""`lanseg doctor`: checks of the installation and the GPUs."""

from __future__ import annotations

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = """examples:
  lanseg doctor                  check every visible GPU, and find the fastest flags
  lanseg doctor --devices 0,1    check only these two GPUs"""
    parser.add_argument(
        "--devices", default="auto", metavar="auto|N|0,2|cpu|cpu:N", help="the devices to check (default: all GPUs)"
    )


def run(arguments: argparse.Namespace) -> int:
    from lanseg.doctor import checks
    from lanseg.system.progress import Terminal

    say = Terminal().say
    say("Paste this block into a bug report.\n```")
    try:
        say("\n".join(checks.describe()))
        say("")
        findings = []
        for finding in checks.check_machine(arguments.devices):
            findings.append(finding)
            say(str(finding), "bold red" if finding.status == "FAILED" else "")
    finally:
        say("```")
    failures = sum(finding.status == "FAILED" for finding in findings)
    say(f"Checks that failed: {failures}." if failures else "Every check passed.")
    return 1 if failures else 0
