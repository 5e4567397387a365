"""`lanseg infer`: lanes in images, videos and live streams."""

from __future__ import annotations

import argparse
import contextlib
import json
import re
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lanseg.cli.options import BENCHMARKS, add_model_arguments, load_predictor, local_path, note
from lanseg.system.errors import LansegError, warn_no_effect
from lanseg.system.results import OUTPUTS

if TYPE_CHECKING:
    from lanseg.classes import Classes
    from lanseg.predict.infer import Job
    from lanseg.predict.outputs import OutputFolder

_SEGMENT_MINUTES, _KEEP_GB = 10, 32
_EXAMPLES = """examples:
  lanseg infer photos/ clip.mp4                                  with the starter model
  lanseg infer clip.mp4 --weights runs/first --lane-width 3.7    with your own model, in metres
  lanseg infer rtsp://camera.local/road --outputs none --json    print a live stream's lanes"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage, parser.epilog = "%(prog)s INPUT... [--weights MODEL] [--out DIR] [options]", _EXAMPLES
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="images, videos, folders, patterns, TuSimple and CULane lists; or one camera or stream, "
        "such as /dev/video0 or rtsp://HOST/PATH",
    )
    add_model_arguments(parser)
    parser.add_argument(
        "--out", default=Path("results"), type=local_path, metavar="DIR", help="output directory (default: results)"
    )
    parser.add_argument(
        "--outputs",
        default=OUTPUTS,
        type=_outputs,
        metavar="LIST",
        help=f"what to write: any of {', '.join(OUTPUTS)}, joined by commas, or none (default: all)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON line for each image or frame")
    parser.add_argument("--format", type=str.lower, choices=BENCHMARKS, help="also write a benchmark submission")
    parser.add_argument(
        "--smooth",
        action=argparse.BooleanOptionalAction,
        help="smooth a video's lanes over time, and keep briefly hidden ones (default: on)",
    )
    parser.add_argument(
        "--lane-width", type=float, metavar="METRES", help="the width of the car's lane, for the offset in metres"
    )
    parser.add_argument(
        "--car-width", type=float, metavar="METRES", help="the car's width, for lane departures (default: 1.8)"
    )
    parser.add_argument(
        "--camera", type=local_path, metavar="FILE", help="a file of the camera's calibration, height and pitch"
    )
    parser.add_argument(
        "--segment-minutes",
        type=_positive,
        metavar="MINUTES",
        help=f"the length of each file of a live recording (default: {_SEGMENT_MINUTES})",
    )
    parser.add_argument(
        "--keep-gb",
        type=_positive,
        metavar="GB",
        help="the size at which a live recording deletes its oldest segments; inf keeps all "
        f"(default: {_KEEP_GB}, or half the free space if that is less)",
    )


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
    from lanseg.predict.outputs import IMAGE_FILES, VIDEO_FILES

    job = _start_job(arguments, out)  # Load the model first, so that its errors come before a slow file search.
    if not (inputs := find_inputs(arguments.inputs, skip=out.wrote, note=note)):
        raise LansegError(f"Every input is an earlier result in {out.root}. Give the originals, or another --out.")
    suffixes = {False: IMAGE_FILES, True: VIDEO_FILES}
    wanted = [each for each in inputs if _has_output(arguments, suffixes[each.is_video])]
    if not wanted:
        raise _no_output("a video" if inputs[0].is_video else "an image", suffixes[inputs[0].is_video])
    if len(wanted) < len(inputs):
        others = "images" if wanted[0].is_video else "videos"
        note(f"Skipped the {others} ({len(inputs) - len(wanted):,}), since --outputs has nothing for them.")
    for each in wanted:
        out.plan(each.name, suffixes[each.is_video])
    if not any(each.is_video for each in wanted):
        flags = {
            "--smooth" if arguments.smooth else "--no-smooth": arguments.smooth,
            "--car-width": arguments.car_width,
        }
        _warn_if_given(flags, "it applies to videos, and no input is one")
    flags = {"--segment-minutes": arguments.segment_minutes, "--keep-gb": arguments.keep_gb}
    _warn_if_given(flags, "it applies only to a camera or a stream")

    results = {}
    if arguments.format:
        from lanseg.predict.submissions import open_submission

        submission = open_submission(arguments.format, wanted, job.predictor)
        if written := job.submit(submission):
            results["submission"] = written
        for text in submission.notes if written else ["The submission would lack frames, so it was not written."]:
            note(text)
    else:
        job.run(wanted)

    if job.done:
        kinds = {kind for is_video in {each.is_video for each in job.done} for kind in suffixes[is_video]}
        paths = {kind: out.root / kind for kind in arguments.outputs if kind in kinds}
        headline = f"Ran inference on {len(job.done):,} file{'s' if len(job.done) > 1 else ''}."
        _summarise(arguments, out, headline, paths | results | (job.last_video if len(job.done) == 1 else {}))
    job.raise_failures()


def _record(arguments: argparse.Namespace, out: OutputFolder) -> None:
    from lanseg.media.live import LiveSource
    from lanseg.predict.outputs import VIDEO_FILES

    if len(arguments.inputs) > 1 or arguments.format:
        raise LansegError("A camera or a stream has no end. Give it as the only input, with no --format.")
    if not _has_output(arguments, VIDEO_FILES):
        raise _no_output("a video", VIDEO_FILES)
    free = shutil.disk_usage(next(each for each in (out.root, *out.root.absolute().parents) if each.exists())).free
    limit = 1e9 * arguments.keep_gb if arguments.keep_gb else min(1e9 * _KEEP_GB, free / 2)
    source = LiveSource(arguments.inputs[0], note)
    job = _start_job(arguments, out)
    note(f"Reading {source.name}. Press Ctrl-C to stop.")
    with _stopping_gently(lambda: setattr(source, "stopped", True)):
        job.record(source, 60 * (arguments.segment_minutes or _SEGMENT_MINUTES), limit)
    counts = f"Frames dropped to keep up: {source.dropped:,}. Reconnections: {source.reconnections}."
    _summarise(arguments, out, f"Ran inference on {job.frames:,} frames. {counts}", job.last_video)


def _start_job(arguments: argparse.Namespace, out: OutputFolder) -> Job:
    from lanseg.predict.infer import Job

    predictor = load_predictor(arguments, "camera", "lane_width", "car_width")
    if untraced := _untraced_classes(predictor.classes):
        note(untraced)
    return Job(predictor, out, arguments.smooth is not False, _print_line if arguments.json else None)


def _has_output(arguments: argparse.Namespace, kinds: Iterable[str]) -> bool:
    return bool(arguments.json or arguments.format or set(kinds) & set(arguments.outputs))


def _no_output(what: str, kinds: Iterable[str]) -> LansegError:
    return LansegError(f"--outputs has nothing for {what}. Choose among {', '.join(kinds)}, or add --json.")


def _warn_if_given(flags: Mapping[str, object], reason: str) -> None:
    for flag, value in flags.items():
        if value is not None:
            warn_no_effect(flag, reason)


def _print_line(line: Mapping[str, Any]) -> None:
    print(json.dumps(line), flush=True)


def _summarise(arguments: argparse.Namespace, out: OutputFolder, headline: str, paths: dict[str, Path]) -> None:
    from lanseg.system.names import printable

    paths = paths | ({"index": out.index} if out.index else {})
    lines = [headline, *(f"  {label:<10} {printable(str(path))}" for label, path in paths.items())]
    print("\n".join(lines), file=sys.stderr if arguments.json else sys.stdout)


@contextlib.contextmanager
def _stopping_gently(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on the first Ctrl-C or SIGTERM, so that the current frame is finished in every output."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
    asked = 0

    def handle(*_: object) -> None:
        nonlocal asked
        stop()
        # `timeout` signals both the process and its group, so only a third signal forces an exit.
        if (asked := asked + 1) > 2:
            raise KeyboardInterrupt

    for number in before:
        signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _positive(text: str) -> float:
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"give a number above 0; got {text!r}")


def _outputs(text: str) -> tuple[str, ...]:
    words = {word.removesuffix("s") + "s" for word in re.split(r"[,\s]+", text.lower()) if word}
    if words == {"nones"}:
        return ()
    if not words or not words <= set(OUTPUTS):
        raise argparse.ArgumentTypeError(f"choose among {', '.join(OUTPUTS)}, with commas, or none; got {text!r}")
    return tuple(kind for kind in OUTPUTS if kind in words)


def _untraced_classes(classes: Classes) -> str | None:
    if not (others := [name for name, kind in zip(classes.names, classes.kinds, strict=True) if kind == "other"]):
        return None
    lanes = [name for name in classes.names[1:] if name not in others]
    return (
        f"Lanes are traced from {', '.join(lanes) or 'no class'}. Only the masks show {', '.join(others)}. "
        "To trace another class, train with data.kinds: see docs/data.md."
    )
