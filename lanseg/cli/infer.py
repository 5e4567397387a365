"""lanseg infer"""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lanseg.system.errors import LansegError, warn_no_effect

if TYPE_CHECKING:
    from lanseg.classes import Classes
    from lanseg.predict.infer import Job
    from lanseg.predict.outputs import OutputFolder
    from lanseg.predict.predictor import Predictor

BENCHMARKS = ("tusimple", "culane", "apollo")
_OUTPUTS = ("overlays", "masks", "lanes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="images, videos, folders, patterns, TuSimple and CULane lists; or one camera or stream, "
        "such as /dev/video0 or rtsp://HOST/PATH",
    )
    add_model_arguments(parser)
    parser.add_argument(
        "--out", default=Path("results"), type=Path, metavar="DIR", help="gets a folder an output (default: results)"
    )
    parser.add_argument(
        "--outputs",
        default=_OUTPUTS,
        type=_outputs,
        metavar="overlays,masks,lanes|none",
        help="what to write (default: all); lanes alone is quickest",
    )
    parser.add_argument("--json", action="store_true", help="print a JSON line an image or frame, and nothing else")
    parser.add_argument("--format", type=str.lower, choices=BENCHMARKS, help="also write that benchmark's submission")
    parser.add_argument("--smooth", action="store_true", help="steady a video's lanes, and bridge short gaps")
    parser.add_argument("--lane-width", type=float, metavar="METRES", help="gives the car's offset in metres")
    parser.add_argument(
        "--camera", type=Path, metavar="FILE", help="height, pitch and OpenCV's intrinsics, for results in metres"
    )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights",
        action="append",
        type=Path,
        metavar="RUN|CKPT|EXPORT",
        help="the model (default: the starter); repeat the flag to average several",
    )
    add_trust_argument(parser)
    parser.add_argument("--tta", action="store_true", help="also average a mirror image and two more scales")
    parser.add_argument("--device", default="auto", metavar="auto|cpu|gpu|gpu:N", help="default: a GPU if there is one")
    for side, what in (("top", "sky"), ("bottom", "bonnet")):
        parser.add_argument(
            f"--crop-{side}",
            metavar="ROWS|auto",
            help=f"rows of {what} in these frames (default: the model's own crop; auto for the starter)",
        )


def add_trust_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trust-code", action="store_true", help="let a checkpoint import the network that it names")


def load_predictor(arguments: argparse.Namespace, **options: Any) -> Predictor:
    import cv2

    from lanseg.predict.crops import parse_rows
    from lanseg.predict.predictor import Predictor
    from lanseg.system.allocator import keep_freed_memory

    keep_freed_memory()
    cv2.setNumThreads(1)  # Frames already go to several threads, and OpenCV's own would compete with them.
    crop = {"--crop-top": arguments.crop_top, "--crop-bottom": arguments.crop_bottom}
    top, bottom = (parse_rows(rows, flag) for flag, rows in crop.items())
    options |= {"tta": arguments.tta, "device": arguments.device, "trust_code": arguments.trust_code}
    predictor = Predictor(arguments.weights, crop_top=top, crop_bottom=bottom, **options)
    for text in predictor.notes:
        note(text)
    predictor.ensemble.cropper.note = note
    for flag, rows in crop.items():
        if rows is not None and all(backend.card.geometry.birds_eye for backend in predictor.ensemble.backends):
            warn_no_effect(flag, "the model has a bird's-eye view, which is not cropped")
    return predictor


def note(text: str) -> None:
    sys.stderr.write(f"note: {text}\n")  # In one piece, since several threads may have one.


def run(arguments: argparse.Namespace) -> int:
    from lanseg.media.live import is_live
    from lanseg.predict.outputs import OutputFolder

    if not (arguments.outputs or arguments.json or arguments.format):
        raise LansegError("--outputs none leaves nothing to write. Add --json, or choose an output.")
    out = OutputFolder(arguments.out, arguments.outputs)
    if any(map(is_live, arguments.inputs)):
        _watch(arguments, out)
    else:
        _mark_files(arguments, out)
    return 0


def _mark_files(arguments: argparse.Namespace, out: OutputFolder) -> None:
    from lanseg.predict.inputs import find_inputs
    from lanseg.predict.submissions import open_submission

    job = _start_job(arguments, out)  # First, so that a model that cannot run is refused before a long search.
    if not (inputs := find_inputs(arguments.inputs, skip=out.wrote, note=note)):
        raise LansegError(f"Every input is an earlier result in {out.root}. Give the originals, or another --out.")
    out.refuse_overwriting(file for each in inputs for file in out.files(each).values())
    if any(each.is_video for each in inputs):
        _require_video_output(arguments)
    elif arguments.smooth:
        warn_no_effect("--smooth", "it acts on videos, and no input is one")

    results = {}
    if arguments.format:
        submission = open_submission(arguments.format, inputs, job.ensemble)
        if written := job.submit(submission):
            results["submission"] = written
        for text in submission.notes if written else ["The submission would lack frames, so it was not written."]:
            note(text)
    else:
        job.mark(inputs)

    if job.done:
        kinds = {kind for each in {each.is_video: each for each in job.done}.values() for kind in out.files(each)}
        folders = {kind: out.root / kind for kind in _OUTPUTS if kind in kinds}
        _summarise(
            arguments, f"Marked {len(job.done):,} {'files' if len(job.done) > 1 else 'file'}.", folders | results
        )
    if job.failed:
        raise LansegError(f"{len(job.failed):,} of {len(job.done) + len(job.failed):,} files failed, as named above.")


def _watch(arguments: argparse.Namespace, out: OutputFolder) -> None:
    from lanseg.media.live import LiveSource

    if len(arguments.inputs) > 1 or arguments.format:
        raise LansegError("A camera or a stream has no end, so it goes with no other input and no --format.")
    _require_video_output(arguments)
    source = LiveSource(arguments.inputs[0], note)
    job = _start_job(arguments, out)
    note(f"Watching {source.name}. Ctrl-C ends it.")
    with _stopping_gently(lambda: setattr(source, "stopped", True)):
        count, files = job.watch(source)
    counts = f"dropped {source.dropped:,} to stay on the newest; reconnections: {source.reconnections}"
    _summarise(arguments, f"Marked {count:,} frames, and {counts}.", files)


def _start_job(arguments: argparse.Namespace, out: OutputFolder) -> Job:
    from lanseg.predict.infer import Job

    ensemble = load_predictor(arguments, camera=arguments.camera, lane_width=arguments.lane_width).ensemble
    ensemble.cropper.checks_own_crop = True
    if traced := _traced_classes(ensemble.classes):
        note(traced)
    return Job(ensemble, out, arguments.smooth, _print_line if arguments.json else None)


def _print_line(line: Mapping[str, Any]) -> None:
    print(json.dumps(line), flush=True)


def _summarise(arguments: argparse.Namespace, headline: str, paths: Mapping[str, Path]) -> None:
    from lanseg.report.draw import printable

    lines = [headline, *(f"  {label:<10} {printable(str(path))}" for label, path in paths.items())]
    print("\n".join(lines), file=sys.stderr if arguments.json else sys.stdout)


@contextlib.contextmanager
def _stopping_gently(stop: Callable[[], None]) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM calls `stop`, so that the frame at hand is finished in every output."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
    asked = 0

    def handle(*_: object) -> None:
        nonlocal asked
        stop()
        # `timeout` signals both the process and its group, so it takes a third to insist.
        if (asked := asked + 1) > 2:
            raise KeyboardInterrupt

    for number in before:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _outputs(text: str) -> tuple[str, ...]:
    words = {word.removesuffix("s") + "s" for word in re.split(r"[,\s]+", text.lower()) if word}
    if words == {"nones"}:
        return ()
    if not words or not words <= set(_OUTPUTS):
        raise argparse.ArgumentTypeError(f"choose among {', '.join(_OUTPUTS)}, with commas, or none; got {text!r}")
    return tuple(kind for kind in _OUTPUTS if kind in words)


def _require_video_output(arguments: argparse.Namespace) -> None:
    if arguments.outputs == ("masks",) and not arguments.json:
        raise LansegError("A video has overlays and lanes, but no masks. Choose one of them with --outputs.")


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
