"""What a drive's events file and report cost, and how the page grows with the drive.

    python benchmarks/drive_report.py --video clip.mp4 --out two-hours.html

It compares their CPU time with that of the rest of the default command, for the video's frames. It then feeds the
report made-up drives of up to eight hours, with an event every 15 s whose thumbnail is a frame of the video.
"""

from __future__ import annotations

import argparse
import itertools
import math
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

from lanseg.lanes import Event, Road
from lanseg.predict.infer import Job
from lanseg.predict.inputs import find_inputs
from lanseg.predict.outputs import OutputFolder
from lanseg.predict.predictor import Predictor
from lanseg.report.drive import DriveReport

FPS, LANE_WIDTH = 25, 3.6


def made_up_drive(seconds: float) -> Iterator[tuple[float, Road]]:
    for moment in (number / FPS for number in range(round(seconds * FPS))):
        turn, since = divmod(moment, 15)
        offset: float | None = 0.15 * math.sin(moment / 1.3) + 0.1 * math.sin(moment / 97)
        sign, phase, event = (-1) ** (turn % 3), min(max((since - 5) / 5, 0), 1), None
        if turn % 4 == 3:
            offset, event = (None, Event("no_lane", 15 * turn + 5, moment)) if 0 < phase < 1 else (offset, None)
        else:
            moved = 1.3 * math.sin(math.pi * phase) ** 2 if turn % 2 else 1.8 * (1 - math.cos(math.pi * phase))
            offset = math.remainder(offset + sign * moved, LANE_WIDTH)
            if 0.33 < phase < 0.67:
                line = ("right", "solid", "white") if sign > 0 else ("left", "dashed", "yellow")
                event = Event("departure" if turn % 2 else "lane_change", 15 * turn + 6.65, moment, *line)
        yield moment, Road(offset=offset and offset / LANE_WIDTH, offset_m=offset, in_metres=True, event=event)


def cpu_seconds(predictor: Predictor, video: Path, *outputs: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        start = time.process_time()
        Job(predictor, OutputFolder(Path(out), outputs)).run(find_inputs([str(video)]))
        return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--video", type=Path, required=True, metavar="FILE")
    parser.add_argument("--out", type=Path, metavar="FILE", help="where to keep the page of two hours")
    arguments = parser.parse_args()

    # The difference of two whole commands is smaller than their noise, so the tracked frames are played again.
    predictor = Predictor()
    rest = cpu_seconds(predictor, arguments.video, "overlays", "lanes")
    frames = list(predictor.track(arguments.video))
    predictor.track = lambda *_, **__: iter(frames)  # type: ignore[method-assign]
    added = cpu_seconds(predictor, arguments.video, "events", "reports") - cpu_seconds(predictor, arguments.video)
    events = len({each.road.event.start for each in frames if each.road.event})
    print(f"{len(frames)} frames, {events} events: {added:.3f} s of CPU, {added / rest:.2%} of the rest's {rest:.1f}")

    pictures = itertools.cycle([each.overlay() for each in frames[:: len(frames) // 10 + 1]])
    for hours in (0.1, 2, 8):
        tracemalloc.start()
        report = DriveReport("made-up.mp4", 1 / FPS)
        for moment, road in made_up_drive(3600 * hours):
            report.add(moment, road, lambda: next(pictures))
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        page = report.page("made-up", None)
        print(f"{hours:>4} h, {round(240 * hours):>5} events: holds {held / 1e6:.2f} MB, page {len(page) / 1e6:.2f} MB")
        if hours == 2 and arguments.out:
            arguments.out.write_text(page, "utf-8")


if __name__ == "__main__":
    main()
