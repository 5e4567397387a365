"""The speed and memory of `lanseg infer`, as ratios taken side by side. Run it on idle cores.

    python benchmarks/inference.py --video clip.mp4 --against ../release
    python benchmarks/inference.py --weights runs/first --images photos --parts export growth

command  the default command on a video, start-up counted, against that of the checkout in --against
lanes    `--outputs lanes` against a program that only decodes the video and runs the network
memory   the default command on the video, and on ten copies of it joined
export   a checkpoint in Paddle against its ONNX export: the network alone, and image files
growth   1,000 images against 10,000

Without --images or --video it uses generated scenes. The `export` and `growth` parts run only when named.
"""

from __future__ import annotations

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from harness import median_seconds

from lanseg.deploy.check import compare
from lanseg.deploy.export import export
from lanseg.media.encode import to_planes, video_writer
from lanseg.media.images import read_image
from lanseg.media.video import Clip
from lanseg.models.starter import resolve_weights
from lanseg.predict import backends
from lanseg.predict.infer import Job
from lanseg.predict.inputs import Input, find_inputs
from lanseg.predict.outputs import OutputFolder
from lanseg.predict.predictor import Predictor
from lanseg.report import draw
from lanseg.scenes import render_scene
from lanseg.system.pool import usable_cores
from lanseg.system.process import keep_freed_memory

PARTS = ("command", "lanes", "memory", "export", "growth")
GENERATED_SIZE, SMALL_SIZE = (960, 540), (160, 90)
ROOT = Path(__file__).resolve().parents[1]

# The least that any program must do, on every core: no colour conversion, no resizing and no lanes.
DECODE_AND_NETWORK = """
import sys, av, numpy as np
from pathlib import Path
from lanseg.predict.backends import OnnxBackend, load_backend
from lanseg.system.process import keep_freed_memory
from lanseg.system.pool import ordered_map, usable_cores
keep_freed_memory()
network = load_backend(Path(sys.argv[2]))
batch = np.full((1, *network.metadata.geometry.size[::-1], 3), 90, np.uint8)
with av.open(sys.argv[1]) as video:
    video.streams.video[0].codec_context.thread_type = "AUTO"
    workers = usable_cores() if isinstance(network, OnnxBackend) else 0
    for _ in ordered_map(lambda frame: network(batch), video.decode(video=0), workers):
        pass
"""
# A child's own count of its peak memory would start from that of this process, which it is forked from.
MEASURED = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s, {self.cpu_seconds:6.2f} s of CPU, {self.megabytes:4.0f} MB"


def run(words: Sequence[object], checkout: Path = ROOT) -> Cost:
    """Python with these arguments, as a whole process."""
    command, start = [sys.executable, "-c", MEASURED, *map(str, words)], time.perf_counter()
    environment = {**os.environ, "PYTHONPATH": str(checkout)}
    done = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return Cost(time.perf_counter() - start, *map(float, done.stdout.split()[-2:]))


def infer(scratch: Path, *words: object, checkout: Path = ROOT) -> Cost:
    shutil.rmtree(scratch / "out", ignore_errors=True)
    return run(["-m", "lanseg", "infer", *words, "--out", scratch / "out"], checkout)


def compare_costs(work: Mapping[str, Callable[[], Cost]], rounds: int) -> None:
    """Print the median costs and their ratio. Commands take turns, so that a change in load affects all."""
    taken = [[function() for function in work.values()] for _ in range(rounds)]
    costs = [Cost(*each) for each in np.median(taken, axis=0)]
    for name, cost in zip(work, costs, strict=True):
        print(f"  {name:<28}{cost}")
    if len(costs) > 1:
        print(
            "  first over second: {:.2f}× the time, {:.2f}× the CPU time, {:.2f}× the memory".format(*np.divide(*costs))
        )


def repeated(video: Path, file: Path, copies: int) -> Path:
    with av.open(str(file), "w") as out:
        offset, stream = 0, None
        for _ in range(copies):
            with av.open(str(video)) as source:
                stream = stream or out.add_stream_from_template(source.streams.video[0])
                packets = [packet for packet in source.demux(video=0) if packet.size]
                length = sum(packet.duration for packet in packets)
                for packet in packets:
                    packet.pts, packet.dts, packet.stream = packet.pts + offset, packet.dts + offset, stream
                    out.mux(packet)
                offset += length
    return file


def print_speeds(label: str, count: int, seconds: Mapping[str, float]) -> None:
    speeds = "   ".join(f"{name} {count / each:7.1f}/s" for name, each in seconds.items())
    print(f"{label:<38}{speeds}   ONNX is {seconds['checkpoint'] / seconds['ONNX']:.2f}×")


def against_export(weights: Path, images: list[Input], scratch: Path) -> None:
    onnx = Path(export(weights, out=scratch / "model.onnx", data=Path(images[0].path).parent)["path"])
    networks = {
        "checkpoint": backends.build_backend(backends.read_trusted(weights, trust_code=False)),
        "ONNX": backends.load_backend(onnx),
    }
    images = images[:16]
    print(f"  {compare(*networks.values(), (read_image(each.path) for each in images))}")
    batch = networks["ONNX"].metadata.geometry.to_network(read_image(images[0].path))[None]
    calls = {name: partial(network, batch) for name, network in networks.items()}
    print_speeds("  Network alone", 1, median_seconds(calls, 15))
    jobs = {name: Job(Predictor([each]), OutputFolder(scratch / name)) for name, each in networks.items()}
    seconds = median_seconds({name: partial(job.run, images) for name, job in jobs.items()}, 3)
    print_speeds("  Images to masks, overlays, lanes", len(images), seconds)


def growth(weights: Path, images: list[Input], count: int, scratch: Path) -> None:
    """Times the whole command, and its start-up on one image so that the rest can be compared."""
    small = [draw.encode_jpeg(cv2.resize(read_image(each.path), SMALL_SIZE)) for each in images[:16]]
    costs = []
    for size in (1, count // 10, count):
        (folder := scratch / f"{size} images").mkdir()
        for index, content in zip(range(size), itertools.cycle(small)):
            (folder / f"{index}.jpg").write_bytes(content)
        costs.append(infer(scratch, folder, "--weights", weights))
        print(f"  {size:>7,} images: {costs[-1]}")
    start_up, few, many = costs
    ratio = (many.seconds - start_up.seconds) / (few.seconds - start_up.seconds)
    print(f"  10× the images: {ratio:.1f}× the time after start-up, {many.megabytes / few.megabytes:.2f}× the memory")


def generate_images(folder: Path) -> Path:
    for seed in range(16):
        draw.save_image(folder / f"{seed}.jpg", render_scene(seed, GENERATED_SIZE)[0])
    return folder


def generate_video(file: Path) -> Path:
    """Scenes that slide sideways, since a codec spends nothing on a still."""
    with video_writer(file, Clip(file.name)) as write:
        for seed in range(9):
            scene = render_scene(seed, GENERATED_SIZE)[0]
            for step in range(25):
                write(to_planes(np.roll(scene, 2 * step, axis=1), GENERATED_SIZE), seed + step / 25)
    return file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weights", metavar="MODEL", help="default: each checkout's own starter")
    parser.add_argument("--images", type=Path, metavar="FOLDER")
    parser.add_argument("--video", type=Path, metavar="FILE")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:3])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--count", type=int, default=10_000, help="images in the larger run of `growth`, 20 or more")
    arguments = parser.parse_args()
    keep_freed_memory()
    weights = resolve_weights(arguments.weights).resolve()
    model = ["--weights", weights] if arguments.weights else []
    print(f"{weights.name} on {usable_cores()} cores")

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        video = arguments.video.resolve() if arguments.video else generate_video(scratch / "scenes.mp4")
        default = partial(infer, scratch, video, *model)
        for part in arguments.parts:
            print(part)
            if part == "command":
                other = arguments.against and {"other checkout": partial(default, checkout=arguments.against.resolve())}
                compare_costs({**(other or {}), "this checkout": default}, arguments.rounds)
            elif part == "lanes":
                least = partial(run, ["-c", DECODE_AND_NETWORK, video, weights])
                work = {"--outputs lanes": partial(default, "--outputs", "lanes"), "decoding and the network": least}
                compare_costs(work, arguments.rounds)
            elif part == "memory":
                long = partial(infer, scratch, repeated(video, scratch / "long.mp4", 10), *model)
                compare_costs({"ten copies": long, "one copy": default}, 1)
            else:
                folder = arguments.images or generate_images(scratch / "scenes")
                images = [each for each in find_inputs([str(folder)]) if not each.is_video]
                if part == "export":
                    against_export(weights, images, scratch)
                else:
                    growth(weights, images, arguments.count, scratch)


if __name__ == "__main__":
    main()
