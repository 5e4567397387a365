"""Inference: a checkpoint against its ONNX export, video, and growth with the number of images.

    python benchmarks/inference.py --weights runs/first [--images FOLDER] [--video FILE] [--parts speed video ...]

Without --images or --video it uses generated scenes. Run it on idle cores. With --baseline, a checkout of an earlier
version, `outputs` also times that version, and both run the export that it writes.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import psutil

from lanseg.media.images import read_image
from lanseg.predict.ensemble import Ensemble
from lanseg.predict.export.api import export
from lanseg.predict.export.check import compare
from lanseg.predict.infer import Job
from lanseg.predict.inputs import Input, find_inputs
from lanseg.predict.outputs import OutputFolder
from lanseg.predict.predictor import Predictor
from lanseg.predict.video import mark_video
from lanseg.report import draw
from lanseg.scenes import render_scene
from lanseg.system.allocator import keep_freed_memory
from lanseg.system.pool import usable_cores

PARTS = ("speed", "agreement", "video", "outputs", "int8", "growth")
GENERATED_SIZE, SMALL_SIZE = (960, 540), (160, 90)
ROOT = Path(__file__).resolve().parents[1]
TIMED_TWICE = """
import sys, time
times = [time.perf_counter()]
from lanseg.cli import main
for _ in range(2):
    assert main(sys.argv[1:]) == 0
    times.append(time.perf_counter())
print([times[1] - times[0], times[2] - times[1]])
"""


def side_by_side(work: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds of each, taking turns so that a change in the machine's load meets both."""
    seconds: dict[str, list[float]] = {name: [] for name in work}
    for _, (name, function) in itertools.product(range(rounds), work.items()):
        start = time.perf_counter()
        function()
        seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in seconds.items()}


def print_rates(label: str, count: int, seconds: Mapping[str, float]) -> None:
    rates = "   ".join(f"{name} {count / each:7.1f}/s" for name, each in seconds.items())
    print(f"{label:<38}{rates}   ONNX is {seconds['checkpoint'] / seconds['ONNX']:.2f}×")


def speed(models: Mapping[str, Ensemble], images: list[Input], scratch: Path) -> None:
    images = images[:16]
    backends = {name: model.backends[0] for name, model in models.items()}
    frame = backends["ONNX"].card.geometry.to_network(read_image(images[0].path))
    batch = np.stack([frame] * models["ONNX"].batch_size)
    calls = {name: partial(backend, batch) for name, backend in backends.items()}
    side_by_side(calls, 2)
    print_rates(f"Network alone, batch {len(batch)}", len(batch), side_by_side(calls, 15))
    jobs = {name: partial(Job(model, OutputFolder(scratch / name)).mark, images) for name, model in models.items()}
    print_rates("Image files to masks, overlays, lanes", len(images), side_by_side(jobs, 3))


def agreement(models: Mapping[str, Ensemble], images: list[Input]) -> None:
    checkpoint, onnx = (model.backends[0] for model in models.values())
    found = compare(checkpoint, onnx, (read_image(each.path) for each in images))
    print(f"ONNX against checkpoint on {len(images)} images: {found}")


def video(models: Mapping[str, Ensemble], file: Path, scratch: Path) -> None:
    def mark(model: Ensemble) -> int:
        return sum(1 for _ in mark_video(model, file, scratch / "overlay.mp4", scratch / "lanes.jsonl"))

    frames = mark(models["ONNX"])
    seconds = side_by_side({name: partial(mark, model) for name, model in models.items()}, 1)
    print_rates(f"Video, {frames} frames, decode to encode", frames, seconds)


def outputs(onnx: Path, file: Path, baseline: Path | None, device: str, scratch: Path) -> None:
    """The command on a video, with every output and with lanes only. Each version and choice has its own process."""
    choices = {"all outputs": (ROOT, []), "lanes only": (ROOT, ["--outputs", "lanes"])}
    if baseline:
        choices = {"baseline, all outputs": (baseline, []), **choices}
    seconds: dict[str, list[list[float]]] = {name: [] for name in choices}
    for _, (name, (tree, flags)) in itertools.product(range(2), choices.items()):
        words = ["infer", file.resolve(), "--weights", onnx, "--out", scratch / name, "--device", device, *flags]
        seconds[name].append(json.loads(run_in(tree, "-c", TIMED_TWICE, *words).splitlines()[-1]))
    frames = len(next((scratch / "lanes only").rglob("*.jsonl")).read_text().splitlines())
    rates = {name: frames / np.mean(each, axis=0) for name, each in seconds.items()}
    first = next(iter(rates.values()))
    for name, (cold, warm) in rates.items():
        print(
            f"{name:<24}{warm:6.1f} frames/s ({warm / first[1]:.2f}×); "
            f"with start-up, on these {frames} frames, {cold:6.1f} ({cold / first[0]:.2f}×)"
        )


def run_in(tree: Path, *words: object) -> str:
    environment = {**os.environ, "PYTHONPATH": str(tree.resolve())}
    done = subprocess.run([sys.executable, *map(str, words)], cwd=tree, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def int8(weights: Path, data: Path | None, scratch: Path) -> None:
    report = export(weights, out=scratch / "int8.onnx", data=data, int8=True)["int8"]
    print(f"{report['quantised_layers']} of {report['layers']} convolutions in int8, scored on {report['scored_on']}")
    for name in ("float", "int8"):
        row = report[name]
        print(f"{name:<8}lane IoU {row['lane_iou']:.4f}, {row['bytes'] / 1e6:.2f} MB, {row['ms']:.2f} ms a frame")


def growth(onnx: Path, images: list[Input], count: int, device: str, scratch: Path) -> None:
    """Times the whole command, and its start-up on one image so that the rest can be compared."""
    small = [draw.encode_jpeg(cv2.resize(read_image(each.path), SMALL_SIZE)) for each in images[:16]]
    results = []
    for size in (1, count // 10, count):
        (folder := scratch / f"{size} images").mkdir()
        for index, content in zip(range(size), itertools.cycle(small)):
            (folder / f"{index}.jpg").write_bytes(content)
        words = ["infer", str(folder), "--weights", str(onnx), "--out", f"{folder} out", "--device", device]
        results.append(measure([sys.executable, "-m", "lanseg", *words]))
        print(f"{size:>7,} images: {results[-1][0]:6.1f} s, peak memory {results[-1][1]:.0f} MB")
    (start_up, _), (few_seconds, few_memory), (many_seconds, many_memory) = results
    ratio = (many_seconds - start_up) / (few_seconds - start_up)
    print(f"10× the images: {ratio:.1f}× the time after start-up, {many_memory / few_memory:.2f}× the memory")


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds, and the largest resident MB seen."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        watched = psutil.Process(child.pid)
        while child.poll() is None:
            peak = max(peak, watched.memory_info().rss)
            time.sleep(0.02)
    if child.returncode:
        raise SystemExit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, peak / 1e6


def generate_images(folder: Path) -> Path:
    for seed in range(16):
        draw.save_image(folder / f"{seed}.jpg", render_scene(seed, GENERATED_SIZE)[0])
    return folder


def generate_video(file: Path) -> Path:
    """Scenes that slide sideways, since a codec spends nothing on a still."""
    import av

    with av.open(str(file), "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "veryfast"})
        stream.width, stream.height = GENERATED_SIZE
        for seed in range(6):
            scene = render_scene(seed, GENERATED_SIZE)[0]
            for step in range(25):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(scene, 2 * step, axis=1), "rgb24")))
        container.mux(stream.encode())
    return file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weights", type=Path, required=True, metavar="RUN")
    parser.add_argument("--images", type=Path, metavar="FOLDER")
    parser.add_argument("--video", type=Path, metavar="FILE")
    parser.add_argument("--baseline", type=Path, metavar="FOLDER")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--count", type=int, default=10_000, help="images in the larger run of `growth`, 20 or more")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    keep_freed_memory()
    threads = os.environ.get("OMP_NUM_THREADS", usable_cores())

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        folder = arguments.images or generate_images(scratch / "scenes")
        images = [each for each in find_inputs([str(folder)]) if not each.is_video]
        onnx, words = scratch / "model.onnx", ["--weights", arguments.weights.resolve(), "--data", folder.resolve()]
        run_in(arguments.baseline or ROOT, "-m", "lanseg", "export", *words, "--out", onnx)
        paths = {"checkpoint": arguments.weights, "ONNX": onnx}
        models = {name: Predictor(path, device=arguments.device).ensemble for name, path in paths.items()}
        card = models["ONNX"].backends[0].card
        places = ", ".join(f"{name} on the {'GPU' if m.backends[0].on_gpu else 'CPU'}" for name, m in models.items())
        size = "×".join(map(str, card.geometry.size))
        print(f"{card.config.model.name} at {size}; {places}; {threads} threads each on {usable_cores()} cores")

        if "speed" in arguments.parts:
            speed(models, images, scratch)
        if "agreement" in arguments.parts:
            agreement(models, images)
        if "video" in arguments.parts:
            video(models, arguments.video or generate_video(scratch / "scenes.mp4"), scratch)
        if "outputs" in arguments.parts:
            clip = arguments.video or generate_video(scratch / "scenes.mp4")
            outputs(onnx, clip, arguments.baseline, arguments.device, scratch)
        if "int8" in arguments.parts:
            int8(arguments.weights, arguments.images, scratch)
        if "growth" in arguments.parts:
            growth(onnx, images, arguments.count, arguments.device, scratch)


if __name__ == "__main__":
    main()
