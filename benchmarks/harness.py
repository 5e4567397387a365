"""Running lanseg and PaddleSeg as whole processes, for the other benchmarks."""

from __future__ import annotations

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lanseg.system.files import cache_folder
from lanseg.training.launch.supervisor import rank_environments
from lanseg.training.plan.devices import Devices

LANSEG = [sys.executable, "-m", "lanseg"]
_PEER_LIBRARIES = (
    "numpy<2 protobuf<5 opencv-python-headless<4.12 scikit-learn scipy pyyaml visualdl filelock tqdm prettytable"
)


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="lanseg-benchmark-") as folder:
        yield Path(folder)


def start_training(run: Path, *arguments: object, **environment: str) -> subprocess.Popen[str]:
    """With a cache of its own beside the run, so that every run starts cold."""
    return subprocess.Popen(
        [*LANSEG, "train", "--out", str(run), *map(str, arguments)],
        env={**os.environ, "LANSEG_CACHE": f"{run}-cache", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def train(run: Path, *arguments: object, **environment: str) -> float:
    """Returns the seconds that the whole command took."""
    started = time.monotonic()
    process = start_training(run, *arguments, **environment)
    output = process.communicate()[0]
    if process.returncode:
        raise SystemExit(output)
    return time.monotonic() - started


def log_rows(run: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def images_per_second(run: Path, warm_up: int) -> float:
    rows = log_rows(run)[warm_up - 1 :]
    return (rows[-1]["samples"] - rows[0]["samples"]) / (rows[-1]["seconds"] - rows[0]["seconds"])


def peer_python(on_gpu: bool) -> Path:
    """PaddleSeg 2.8.0 needs Paddle 2.6 and NumPy 1, so it gets an environment of its own, made once."""
    build = "paddlepaddle-gpu" if on_gpu else "paddlepaddle"
    folder = cache_folder() / f"paddleseg-on-{build}"
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        venv.create(folder, with_pip=True)
        pip = [str(python), "-m", "pip", "install", "-q"]
        subprocess.run([*pip, f"{build}==2.6.2", "setuptools", *_PEER_LIBRARIES.split()], check=True)
        subprocess.run([*pip, "--no-deps", "paddleseg==2.8.0"], check=True)
        (folder / "ready").touch()
    return python


def run_peer(devices: Devices, *, as_installed: bool = False, **task: Any) -> dict[str, Any]:
    """PaddleSeg gets the environment of our own ranks, with our MKL and allocator settings unless `as_installed`."""
    command = [str(peer_python(devices.on_gpu)), str(Path(__file__).with_name("paddleseg_side.py")), json.dumps(task)]
    environments = [
        {name: value for name, value in each.items() if not (as_installed and name.startswith(("MKL_", "MALLOC_")))}
        for each in rank_environments(devices)
    ]
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as output:
        ranks = [
            subprocess.Popen(command, env=environment, stdout=output, stderr=output) for environment in environments
        ]
        failed = ranks[0].wait()
        for rank in ranks:
            rank.kill()
            rank.wait()
        output.seek(0)
        text = output.read()
    if failed:
        raise SystemExit(text[-4000:])
    return {**json.loads(text.rpartition("RESULT ")[2].splitlines()[0]), "wall": time.monotonic() - started}


def median_seconds(work: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median time of each function. They take turns, so that a change in the machine's load affects all."""
    seconds: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(rounds):
        for name, function in work.items():
            started = time.perf_counter()
            function()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(each) for name, each in seconds.items()}


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), end="\n\n", flush=True)


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Confine this process, and those that it starts, to that many cores."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
