"""The device pipeline against the host's: what each costs the host, and what each learns.

    python benchmarks/pipeline.py --data PATH [--parts costs accuracy jpeg] [--steps 400]

`costs` is timed, so run it on an idle core. The other two train `lanelite` by steps, for some minutes.
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import os
import statistics
from pathlib import Path

import cv2
import numpy as np
from harness import log_rows, median_seconds, on_cores, print_table, scratch, train
from large_frames import LARGE, large_frames

import lanseg
from lanseg.classes import Classes
from lanseg.config.schema import AugmentConfig
from lanseg.confusion import PixelScores, confusion_matrix
from lanseg.data.dataset import Dataset, Sample
from lanseg.data.loader.batches import Stream
from lanseg.data.loader.cache import SampleCache, pack_with_image, unpack_image
from lanseg.data.loader.compact import CompactBatch, encode_runs, pack_frame, unpack_frame
from lanseg.geometry import Geometry, size_of, source_mask
from lanseg.media.images import read_image
from lanseg.predict.backends import load_backend
from lanseg.system.process import keep_freed_memory
from lanseg.system.runtime import import_paddle

PARTS = ("costs", "accuracy", "jpeg")
FRAMES, BATCH, ROUNDS = 12, 4, 5
TINY = Geometry(size=(16, 16), frame=(16, 16))


def costs(frames: Dataset) -> None:
    """The device pipeline is also charged for queueing its operations, timed on pictures too small to take work."""
    paddle = import_paddle()
    from lanseg.models import on_device
    from lanseg.training.engine.feed import PinnedRing

    samples, ring, classes = [*frames.train, *frames.val], PinnedRing(None), len(frames.classes)
    groups = [range(first, first + BATCH) for first in range(0, FRAMES, BATCH)]

    def read(pipeline: str, dataset: Dataset = frames, cache: bool = True) -> int:
        stream = Stream(dataset, samples.__getitem__, LARGE, AugmentConfig(), seed=0, cache=cache)
        method = stream.compact_batches if pipeline == "device" else stream.batches
        return sum(part.nbytes for batch in method(groups) for part in batch)

    tiny = list(Stream(frames, samples.__getitem__, TINY, AugmentConfig(), 0).compact_batches(groups))
    cache = SampleCache(pack_frame, frames, LARGE, True, print)
    scores = {sample: _perfect_scores(frames, sample) for sample in samples}
    tiny_scores, tiny_truth = paddle.ones([1, classes, 16, 16]), encode_runs(np.zeros((16, 16), np.uint8))

    def validate_on_host() -> None:
        for sample in samples:
            image = read_image(sample.image)
            LARGE.to_network(image)
            mask = source_mask([(LARGE, scores[sample])], size_of(image))[0]
            confusion_matrix(frames.read_label(sample, size_of(image)), mask, classes)

    def validate_on_device() -> None:
        for sample in samples:
            unpack_frame(cache.load(sample), LARGE.size).image.copy()
            sampling, starts, steps = map(ring.upload, (on_device.frame_sampling(TINY, TINY.frame), *tiny_truth))
            mask = on_device.source_mask(tiny_scores, sampling, TINY, TINY.frame)
            on_device.confusion_matrix(starts, steps, mask, classes).numpy()

    work = {
        "host": functools.partial(read, "host"),
        "device": functools.partial(read, "device"),
        "queueing": lambda: [on_device.augment(CompactBatch(*map(ring.upload, batch)), classes) for batch in tiny],
        "host validation": validate_on_host,
        "device validation": validate_on_device,
        "host uncached": functools.partial(read, "host", cache=False),
        "device uncached": functools.partial(read, "device", cache=False),
    }
    images = [LARGE.to_network(read_image(sample.image)) for sample in samples]
    work["jpeg"] = lambda: [_through_jpeg(image) for image in images]
    with on_cores(1):
        median_seconds(work, 1)  # It fills the caches.
        times = {name: seconds * 1e3 / FRAMES for name, seconds in median_seconds(work, ROUNDS).items()}
    doubled = dataclasses.replace(
        frames, classes=Classes.from_names([*frames.classes.names, *map(str, range(classes))])
    )
    rows = [
        *(
            (
                f"MB sent a sample, {len(each.classes)} classes",
                *(read(p, each) / FRAMES / 1e6 for p in ("host", "device")),
            )
            for each in (frames, doubled)
        ),
        ("Host ms a sample", times["host"], times["device"] + times["queueing"]),
        ("Host ms a validation frame", times["host validation"], times["device validation"]),
        ("Host ms a sample, uncached", times["host uncached"], times["device uncached"] + times["queueing"]),
    ]
    print_table(("", "`host`", "`device`", "Ratio"), [(n, f"{a:.2f}", f"{b:.2f}", f"{b / a:.2f}") for n, a, b in rows])
    print(f"Queueing is {times['queueing']:.2f} ms of a sample. The JPEG round trip takes {times['jpeg']:.1f} ms.\n")


def _perfect_scores(dataset: Dataset, sample: Sample) -> np.ndarray:
    """A trained network's case, which is the host's quickest: it skips the classes that are absent."""
    scores = np.zeros((len(dataset.classes), *LARGE.size[::-1]), np.float32)
    for index, plane in LARGE.coverage(dataset.read_label(sample, LARGE.frame), len(scores)).items():
        scores[index] = plane / 255
    return scores


def _through_jpeg(image: np.ndarray) -> np.ndarray:
    return unpack_image(memoryview(pack_with_image(image, b"")), size_of(image))[0]


def trained(data: Path, run: Path, steps: int, *arguments: object) -> float:
    train(run, "--model", "lanelite", "--data", data, "--steps", steps, "--batch-size", BATCH, *arguments)
    return log_rows(run)[-1]["val"]["foreground_miou"]


def accuracy(data: Path, folder: Path, steps: int, devices: str) -> None:
    scores = {
        pipeline: trained(data, folder / pipeline, steps, "--devices", devices, "--set", f"data.pipeline={pipeline}")
        for pipeline in ("host", "device")
    }
    print_table(("Pipeline", f"Lane IoU after {steps} steps"), [(name, f"{iou:.3f}") for name, iou in scores.items()])

    on_host = lanseg.evaluate(folder / "device" / "last", data, device="cpu")["foreground_miou"]
    print(f"One checkpoint's lane IoU: {on_host:.6f} on the host, {scores['device']:.6f} on the device\n")


def jpeg(data: Path, folder: Path, steps: int, devices: str) -> None:
    """Train at a size whose frames are cached as JPEG, and score on frames with and without that compression."""
    trained(data, folder / "jpeg", steps, "--devices", devices, "--size", "640x160")
    backend, dataset = load_backend(folder / "jpeg", "cpu"), lanseg.open_dataset(data)
    geometry, confusion, noise = backend.metadata.geometry, {"as they are": 0, "through JPEG": 0}, []
    for sample in dataset.val:
        frame = read_image(sample.image)
        image, truth = geometry.to_network(frame), dataset.read_label(sample, size_of(frame))
        noise.append(cv2.PSNR(image, again := _through_jpeg(image)))
        for name, each in zip(confusion, (image, again), strict=True):
            mask = source_mask([(geometry, backend(each[None])[0])], size_of(frame))[0]
            confusion[name] += confusion_matrix(truth, mask, len(dataset.classes))
    rows = [
        (name, f"{PixelScores(each, dataset.classes.names).foreground_miou:.4f}") for name, each in confusion.items()
    ]
    print_table(("Validation frames", "Lane IoU"), rows)
    print(f"PSNR of the JPEG round trip: {statistics.mean(noise):.1f} dB\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--devices", default="cpu")
    options = parser.parse_args()
    cv2.setNumThreads(0)
    keep_freed_memory()
    with scratch() as folder:
        os.environ["LANSEG_CACHE"] = str(folder / "cache")
        if "costs" in options.parts:
            costs(large_frames(lanseg.open_dataset(options.data), folder / "frames", FRAMES))
        for part in (accuracy, jpeg):
            if part.__name__ in options.parts:
                part(options.data, folder, options.steps, options.devices)


if __name__ == "__main__":
    main()
