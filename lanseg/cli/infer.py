"""lanseg infer"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from lanseg.system.errors import LansegError

if TYPE_CHECKING:
    from lanseg.classes import Classes
    from lanseg.predict.predictor import Predictor

BENCHMARKS = ("tusimple", "culane", "apollo")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="images, videos, folders, patterns, or TuSimple and CULane lists"
    )
    add_model_arguments(parser, required=True)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="gets masks/, overlays/ and lanes/")
    parser.add_argument("--format", type=str.lower, choices=BENCHMARKS, help="also write that benchmark's submission")
    parser.add_argument("--smooth", action="store_true", help="steady a video by averaging scores across its frames")


def add_model_arguments(parser: argparse.ArgumentParser, *, required: bool) -> None:
    parser.add_argument(
        "--weights",
        action="append",
        required=required,
        type=Path,
        metavar="RUN|CKPT|EXPORT",
        help="the model; repeat the flag to average several",
    )
    parser.add_argument("--tta", action="store_true", help="also average a mirror image and two more scales")
    parser.add_argument("--device", default="auto", metavar="auto|cpu|gpu|gpu:N", help="default: a GPU if there is one")


def load_predictor(arguments: argparse.Namespace) -> Predictor:
    from lanseg.predict.predictor import Predictor
    from lanseg.system.allocator import keep_freed_memory

    keep_freed_memory()
    predictor = Predictor(arguments.weights, tta=arguments.tta, device=arguments.device)
    for path, backend in zip(arguments.weights, predictor.ensemble.backends, strict=True):
        if arguments.tta and not backend.any_size:
            note(f"{path} is an export, which has one size: --tta mirrors it, with no other scales.")
    return predictor


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def run(arguments: argparse.Namespace) -> int:
    from lanseg.draw import printable
    from lanseg.predict.infer import Job
    from lanseg.predict.sources.files import find_inputs
    from lanseg.predict.writers.folder import OutputFolder
    from lanseg.predict.writers.submissions import open_submission

    out = OutputFolder(arguments.out)
    if not (inputs := find_inputs(arguments.inputs, skip=out.wrote, note=note)):
        raise LansegError(f"Every input is an earlier result in {out.root}. Give the originals, or another --out.")
    out.refuse_overwriting(inputs)
    videos = [each for each in inputs if each.is_video]
    if arguments.smooth and not videos:
        note("--smooth acts on videos, and no input is one.")

    job = Job(load_predictor(arguments).ensemble, out)
    if traced := _traced_classes(job.ensemble.classes):
        note(traced)
    results: dict[str, Path] = {}
    if arguments.format:
        submission = open_submission(arguments.format, inputs, job.ensemble)
        if written := job.submit(submission):
            results["submission"] = written
        for text in submission.notes if written else ["The submission would lack frames, so it was not written."]:
            note(text)
    else:
        job.mark(inputs, smooth=arguments.smooth)

    if job.done:
        print(f"Marked {len(job.done):,} file{'s' * (len(job.done) > 1)}.")
        folders = ["overlays", "lanes"] if all(each.is_video for each in job.done) else ["overlays", "masks", "lanes"]
        for label, path in ({folder: out.root / folder for folder in folders} | results).items():
            print(f"  {label:<10} {printable(str(path))}")
    if job.failed:
        raise LansegError(f"{len(job.failed):,} of {len(job.done) + len(job.failed):,} files failed, as named above.")
    return 0


def _traced_classes(classes: Classes) -> str | None:
    """Kinds are guessed from names, so they are worth saying unless there is one class and it is traced."""
    others = [name for name, kind in zip(classes.names, classes.kinds, strict=True) if kind == "other"]
    lanes = [name for name in classes.names[1:] if name not in others]
    if not others:
        return f"Lanes are traced from {', '.join(lanes)}." if len(lanes) > 1 else None
    return (
        f"Lanes are traced from {', '.join(lanes) or 'no class'}. Only the masks show {', '.join(others)}. "
        "A class's name decides this: see docs/lanes.md."
    )
