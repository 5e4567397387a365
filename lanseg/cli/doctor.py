"""`lanseg doctor`."""

from __future__ import annotations

import argparse
import itertools


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--devices", default="auto", metavar="auto|N|0,2|cpu|cpu:N", help="as for `lanseg train`")


def run(arguments: argparse.Namespace) -> int:
    from lanseg.doctor import installation, proof
    from lanseg.system import hardware
    from lanseg.trainer.outputs.console import Display

    say = Display().say
    say("Paste this block into a bug report.\n```")
    try:
        say("\n".join(installation.describe()))
        say("")
        findings = []
        proofs = proof.prove(arguments.devices) if hardware.paddle_builds() else ()
        for finding in itertools.chain(installation.check(), proofs):
            findings.append(finding)
            say(str(finding), "bold red" if finding.status == "FAILED" else "")
    finally:
        say("```")
    failures = sum(finding.status == "FAILED" for finding in findings)
    say(f"Checks that failed: {failures}." if failures else "Every check passed.")
    return 1 if failures else 0
