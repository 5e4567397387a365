"""CPU time to trace a frame's lanes, against another checkout: python benchmarks/tracing.py VIDEO CHECKOUT"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from harness import print_table

ROOT = Path(__file__).resolve().parents[1]
# It runs in each checkout. Lanes are traced when they are first asked for.
TIMER = """
import sys, time, cv2, lanseg
cv2.setNumThreads(1)
video, predictor = cv2.VideoCapture(sys.argv[1]), lanseg.Predictor(*sys.argv[2:])
frames = [video.read()[1][..., ::-1].copy() for _ in range(int(video.get(cv2.CAP_PROP_FRAME_COUNT)))]
found = [predictor(frame) for frame in frames[::4]]
found.pop().lanes
start = time.thread_time()
lanes = sum(len(each.lanes) for each in found)
print((time.thread_time() - start) * 1000 / len(found), lanes / len(found))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    sides = {"other checkout": (arguments.checkout,), "starter": (ROOT,), "starter-paint": (ROOT, "starter-paint")}
    results: dict[str, list[list[float]]] = {name: [] for name in sides}
    for _ in range(arguments.repeats):
        for name, (folder, *weights) in sides.items():
            command = [sys.executable, "-c", TIMER, str(arguments.video.resolve()), *weights]
            results[name].append([*map(float, subprocess.check_output(command, cwd=folder).split())])
    times = {name: statistics.median(time for time, _ in each) for name, each in results.items()}
    rows = [
        (name, f"{results[name][0][1]:.1f}", f"{time:.2f}", f"{times['other checkout'] / time:.2f}×")
        for name, time in times.items()
    ]
    print_table(("Model and tracer", "Lanes a frame", "ms a frame", "Speed"), rows)


if __name__ == "__main__":
    main()
