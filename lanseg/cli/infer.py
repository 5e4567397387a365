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

from lanseg.media.urls import hide_password, is_url
from lanseg.system.errors import LansegError, warn_no_effect

if TYPE_CHECKING:
    from lanseg.classes import Classes
    from lanseg.predict.infer import Job
    from lanseg.predict.outputs import OutputFolder
    from lanseg.predict.predictor import Predictor

BENCHMARKS = ("tusimple", "culane", "apollo")
_OUTPUTS = ("overlays", "masks", "lanes")
_SEGMENT_MINUTES = 10
_EXAMPLES = """examples:
  lanseg infer photos/ clip.mp4
  lanseg infer clip.mp4 --weights runs/first --outputs lanes --lane-width 3.7
  lanseg infer rtsp://camera.local/road --outputs none --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = _EXAMPLES, argparse.RawDescriptionHelpFormatter
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="images, videos, folders, patterns, TuSimple and CULane lists; or one camera or stream, "
        "such as /dev/video0 or rtsp://HOST/PATH",
    )
    add_model_arguments(parser)
    parser.add_argument(
        "--out", default=Path("results"), type=_path, metavar="DIR", help="output directory (default: results)"
    )
    parser.add_argument(
        "--outputs",
        default=_OUTPUTS,
        type=_outputs,
        metavar="overlays,masks,lanes|none",
        help="what to write (default: all); lanes alone is quickest",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON line for each image or frame")
    parser.add_argument("--format", type=str.lower, choices=BENCHMARKS, help="also write that benchmark's submission")
    parser.add_argument(
        "--smooth",
        action=argparse.BooleanOptionalAction,
        help="smooth a video's lanes and bridge short gaps (the default), or give each frame's lanes as traced",
    )
    parser.add_argument("--lane-width", type=float, metavar="METRES", help="gives the car's offset in metres")
    parser.add_argument(
        "--camera", type=_path, metavar="FILE", help="height, pitch and OpenCV's intrinsics, for results in metres"
    )
    parser.add_argument(
        "--segment-minutes",
        type=float,
        metavar="MINUTES",
        help=f"length of each file of a live recording (default: {_SEGMENT_MINUTES})",
    )
    parser.add_argument(
        "--keep-segments", type=int, metavar="N", help="delete all but a live recording's newest N segments"
    )


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights",
        action="append",
        type=_path,
        metavar="MODEL",
        help="a run folder, a checkpoint, an export, starter (the default) or starter-paint; repeat to average",
    )
    add_trust_argument(parser)
    parser.add_argument("--tta", action="store_true", help="also average a mirror image and two more scales")
    parser.add_argument("--device", default="auto", metavar="auto|cpu|gpu|gpu:N", help="default: a GPU if there is one")
    for side, what in (("top", "sky"), ("bottom", "bonnet")):
        parser.add_argument(
            f"--crop-{side}",
            metavar="ROWS|auto",
            help=f"rows of {what} to leave out, or auto to find them (default: chosen for the model)",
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
    predictor = Predictor(arguments.weights, crop_top=top, crop_bottom=bottom, on_note=note, **options)
    for flag, rows in crop.items():
        if rows is not None and all(backend.card.geometry.birds_eye for backend in predictor.backends):
            warn_no_effect(flag, "the model has a bird's-eye view, which is not cropped")
    return predictor


def note(text: str) -> None:
    sys.stderr.write(f"note: {text}\n")  # In one piece, since several threads may have one.


def run(arguments: argparse.Namespace) -> int:
    from lanseg.media.live import is_live
    from lanseg.predict.outputs import OutputFolder

    if not (arguments.outputs or arguments.json or arguments.format):
        raise LansegError("--outputs none leaves nothing to write. Add --json, or choose an output.")
    out = OutputFolder(arguments.out, arguments.outputs, note)
    if any(map(is_live, arguments.inputs)):
        _record(arguments, out)
    else:
        _run_on_files(arguments, out)
    return 0


def _run_on_files(arguments: argparse.Namespace, out: OutputFolder) -> None:
    from lanseg.predict.inputs import find_inputs
    from lanseg.predict.submissions import open_submission

    job = _start_job(arguments, out)  # First, so that a model that cannot run is refused before a long search.
    if not (inputs := find_inputs(arguments.inputs, skip=out.wrote, note=note)):
        raise LansegError(f"Every input is an earlier result in {out.root}. Give the originals, or another --out.")
    out.refuse_overwriting(file for each in inputs for file in out.files(each.name, each.is_video).values())
    if any(each.is_video for each in inputs):
        _require_video_output(arguments)
    elif arguments.smooth is not None:
        warn_no_effect("--smooth" if arguments.smooth else "--no-smooth", "it acts on videos, and no input is one")
    for flag, value in (("--segment-minutes", arguments.segment_minutes), ("--keep-segments", arguments.keep_segments)):
        if value is not None:
            warn_no_effect(flag, "it acts on a camera or a stream")

    results = {}
    if arguments.format:
        submission = open_submission(arguments.format, inputs, job.predictor)
        if written := job.submit(submission):
            results["submission"] = written
        for text in submission.notes if written else ["The submission would lack frames, so it was not written."]:
            note(text)
    else:
        job.run(inputs)

    if job.done:
        kinds = {kind for is_video in {each.is_video for each in job.done} for kind in out.files("", is_video)}
        folders = {kind: out.root / kind for kind in _OUTPUTS if kind in kinds}
        files = "files" if len(job.done) > 1 else "file"
        _summarise(arguments, f"Ran inference on {len(job.done):,} {files}.", folders | results)
    if job.failed:
        raise LansegError(f"{len(job.failed):,} of {len(job.done) + len(job.failed):,} files failed, as named above.")


def _record(arguments: argparse.Namespace, out: OutputFolder) -> None:
    from lanseg.media.live import LiveSource

    if len(arguments.inputs) > 1 or arguments.format:
        raise LansegError("A camera or a stream has no end, so it goes with no other input and no --format.")
    _require_video_output(arguments)
    minutes = _SEGMENT_MINUTES if arguments.segment_minutes is None else arguments.segment_minutes
    if not minutes > 0 or (arguments.keep_segments is not None and arguments.keep_segments < 1):
        raise LansegError("--segment-minutes and --keep-segments must be above 0.")
    source = LiveSource(arguments.inputs[0], note)
    job = _start_job(arguments, out)
    note(f"Reading {source.name}. Press Ctrl-C to stop.")
    with _stopping_gently(lambda: setattr(source, "stopped", True)):
        files = job.record(source, 60 * minutes, arguments.keep_segments)
    counts = f"Frames dropped to keep up: {source.dropped:,}. Reconnections: {source.reconnections}."
    _summarise(arguments, f"Ran inference on {job.frames:,} frames. {counts}", files)


def _start_job(arguments: argparse.Namespace, out: OutputFolder) -> Job:
    from lanseg.predict.infer import Job

    predictor = load_predictor(arguments, camera=arguments.camera, lane_width=arguments.lane_width)
    if untraced := _untraced_classes(predictor.classes):
        note(untraced)
    return Job(predictor, out, arguments.smooth is not False, _print_line if arguments.json else None)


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


def _path(text: str) -> Path:
    if is_url(text):  # As a path, its password would be in every message.
        raise argparse.ArgumentTypeError(f"{hide_password(text)} is a URL. Give a file or a folder")
    return Path(text)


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


def _untraced_classes(classes: Classes) -> str | None:
    if not (others := [name for name, kind in zip(classes.names, classes.kinds, strict=True) if kind == "other"]):
        return None
    lanes = [name for name in classes.names[1:] if name not in others]
    return (
        f"Lanes are traced from {', '.join(lanes) or 'no class'}. Only the masks show {', '.join(others)}. "
        "A class's name decides this: see docs/lanes.md."
    )
