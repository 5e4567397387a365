"""How much of a sample's time holds the GIL, which bounds what any number of reader threads can make.

    python benchmarks/reader_gil.py --data PATH

It needs one core, Linux, a C compiler, and a Python that was built as a shared library.
"""

from __future__ import annotations

import argparse
import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import cv2
from harness import print_table, scratch
from large_frames import LARGE, large_frames

import lanseg
from lanseg.config.schema import AugmentConfig
from lanseg.data.dataset import Dataset
from lanseg.data.loader.batches import Stream
from lanseg.system.process import keep_freed_memory

BATCH, FRAMES, SAMPLES = 4, 12, 120


def measure(frames: Dataset, probe: ctypes.CDLL) -> None:
    releases, released = ctypes.c_long.in_dll(probe, "releases"), ctypes.c_double.in_dll(probe, "seconds_released")
    if not releases.value:
        raise SystemExit("This Python is linked statically, so its calls cannot be counted.")
    cv2.setNumThreads(0)
    keep_freed_memory()
    samples, rows = [*frames.train, *frames.val], []
    stream = Stream(frames, lambda position: samples[position % len(samples)], LARGE, AugmentConfig(), seed=0)
    for pipeline, read in (("host", stream.batches), ("device", stream.compact_batches)):
        for name, count in (("first pass", len(samples)), ("cached", SAMPLES)):
            releases.value, released.value, started = 0, 0, time.thread_time()
            for _ in read(range(first, first + BATCH) for first in range(0, count, BATCH)):
                pass
            total = time.thread_time() - started
            held = total - released.value
            figures = total / count * 1e3, held / count * 1e3, releases.value / count, total / held, count / held
            rows.append((f"`{pipeline}`, {name}", *(f"{figure:.1f}" for figure in figures)))
    print_table(("", "CPU ms", "With the GIL", "Releases", "Threads that fill it", "Most samples/s"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--probe", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.probe:
        frames = large_frames(lanseg.open_dataset(options.data), options.probe.parent, FRAMES)
        measure(frames, ctypes.CDLL(str(options.probe)))
        return
    with scratch() as folder:
        source, probe = Path(__file__).with_name("gil_time.c"), folder / "gil_time.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", probe, source, "-ldl"], check=True)
        environment = {**os.environ, "LD_PRELOAD": str(probe), "LANSEG_CACHE": str(folder / "cache")}
        sys.exit(subprocess.run([sys.executable, *sys.argv, "--probe", probe], env=environment).returncode)


if __name__ == "__main__":
    main()
