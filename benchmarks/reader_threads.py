"""How each pipeline's reader scales with threads, and what holds it back. It needs many cores, and no Paddle.

    python benchmarks/reader_threads.py --data PATH [--threads 1 2 4 8 12 16]

Processes do the same work as threads without sharing the GIL, so the gap between the two is the GIL's cost.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import itertools
import multiprocessing
import os
import resource
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from harness import print_table, scratch
from large_frames import LARGE, large_frames

import lanseg
from lanseg.config.schema import AugmentConfig
from lanseg.data.dataset import Dataset
from lanseg.data.loader.batches import Stream
from lanseg.system.process import keep_freed_memory

BATCH, FRAMES = 4, 12


class Speed(NamedTuple):
    samples_per_second: float
    sleeps_per_sample: float


def read(frames: Dataset, pipeline: str, workers: int, seconds: float) -> Speed:
    """Batches are filled in a ring of reused buffers, as they are on a GPU."""
    samples, ahead = [*frames.train, *frames.val], max(2 * BATCH, 2 * workers)
    stream = Stream(frames, lambda position: samples[position % len(samples)], LARGE, AugmentConfig(), seed=0)
    rings: dict[tuple[int, ...], Iterator[np.ndarray]] = {}

    def allocate(shape: tuple[int, ...]) -> np.ndarray:
        if shape not in rings:
            rings[shape] = itertools.cycle([np.ones(shape, np.uint8) for _ in range(ahead // BATCH + 3)])
        return next(rings[shape])

    positions = (range(first, first + BATCH) for first in itertools.count(0, BATCH))
    stream = dataclasses.replace(stream, workers=workers, ahead=ahead, allocate=allocate)
    method = stream.compact_batches if pipeline == "device" else stream.batches
    with contextlib.closing(method(positions)) as batches:
        for _ in range(max(ahead, len(samples)) // BATCH + 1):
            next(batches)
        before, started, count = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            count += len(next(batches).images)
        after = resource.getrusage(resource.RUSAGE_SELF)
    return Speed(count / elapsed, (after.ru_nvcsw - before.ru_nvcsw) / count)


def in_processes(frames: Dataset, pipeline: str, count: int, seconds: float) -> float:
    with multiprocessing.get_context("fork").Pool(count) as pool:
        return sum(
            speed.samples_per_second for speed in pool.starmap(read, [(frames, pipeline, 0, seconds)] * count, 1)
        )


@contextlib.contextmanager
def queueing_operations() -> Iterator[list[float]]:
    """A thread like a trainer's, which releases the GIL in each short call. The list gets the seconds per call."""
    stop, result, block = threading.Event(), [], bytes(16_000)

    def work() -> None:
        started, calls = time.perf_counter(), 0
        while not stop.is_set():
            zlib.crc32(block)
            calls += 1
        result.append((time.perf_counter() - started) / calls)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield result
    finally:
        stop.set()
        thread.join()


def measure(frames: Dataset, counts: list[int], seconds: float) -> None:
    cv2.setNumThreads(0)
    keep_freed_memory()
    with queueing_operations() as idle:
        time.sleep(0.3)
    print(f"With no reader, a trainer's call takes {idle[0] * 1e6:.0f} µs\n")
    for pipeline in ("host", "device"):
        read(frames, pipeline, max(counts), 0.01)
        rows = []
        for count in counts:
            speed, apart = read(frames, pipeline, count, seconds), in_processes(frames, pipeline, count, seconds)
            with queueing_operations() as call:
                shared = read(frames, pipeline, count, seconds).samples_per_second
            figures = speed.samples_per_second, apart, speed.sleeps_per_sample, shared, call[0] * 1e6
            rows.append((count, *(f"{figure:.0f}" for figure in figures)))
        columns = "Samples/s, threads", "Processes", "Sleeps a sample", "Beside a trainer", "Its µs a call"
        print_table((f"`{pipeline}`", *columns), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2, 4, 8, 12, 16])
    parser.add_argument("--seconds", type=float, default=2.0, help="for each figure")
    options = parser.parse_args()
    with scratch() as folder:
        os.environ["LANSEG_CACHE"] = str(folder / "cache")
        measure(large_frames(lanseg.open_dataset(options.data), folder, FRAMES), options.threads, options.seconds)


if __name__ == "__main__":
    main()
