"""How the trainer scales with devices, with the length of the list, and with the length of the run.

    python benchmarks/scaling.py [--data PATH] [--parts devices list memory help]

Without --data it uses generated scenes. Run it on idle cores. It uses the GPUs if Paddle sees any.
"""

from __future__ import annotations

import argparse
import contextlib
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import psutil
from harness import LANSEG, images_per_second, median_seconds, on_cores, print_table, scratch, start_training, train

from lanseg.scenes import generated_folder
from lanseg.training.plan.devices import choose_devices

PARTS = ("devices", "list", "memory", "help")


def devices(data: Path, folder: Path) -> None:
    """The same batch on each device, and on the CPU one thread on one core for each rank."""
    found = choose_devices("auto", [], print)
    work = ["--steps", 300] if found.on_gpu else ["--model", "lanelite", "--batch-per-device", 4, "--steps", 150]
    speeds = {}
    for ranks in range(1, found.ranks + 1):
        run, request = folder / f"ranks-{ranks}", ranks if found.on_gpu else f"cpu:{ranks}"
        flags = ["--data", data, "--no-pretrained", "--devices", request, "--save-every", 10**6, *work]
        with contextlib.nullcontext() if found.on_gpu else on_cores(ranks):
            train(run, *flags, OMP_NUM_THREADS="1")
        speeds[ranks] = images_per_second(run, warm_up=100)
    print_table(("Ranks", "images/s", "Ratio"), [(n, f"{v:.1f}", f"{v / speeds[1]:.2f}×") for n, v in speeds.items()])


def resident_megabytes(process: subprocess.Popen[str]) -> float:
    parent = psutil.Process(process.pid)
    return sum(each.memory_info().rss for each in (parent, *parent.children())) / 1e6


def wait_for_step(process: subprocess.Popen[str], run: Path, step: int) -> None:
    log = run / "metrics.jsonl"
    while not (log.exists() and log.read_bytes().count(b"\n") >= step):
        if process.poll() is not None:
            raise SystemExit(process.communicate()[0])
        time.sleep(0.1)


def long_list(folder: Path) -> None:
    """Every row is a file of its own, and tiny, so that what is measured is the cost of a row."""
    counts, rows = (20_000, 200_000), []
    mask = np.eye(32, 64, dtype=np.uint8)
    contents = {"png": cv2.imencode(".png", mask)[1].tobytes(), "jpg": cv2.imencode(".jpg", mask * 200)[1].tobytes()}
    for index in range(counts[-1]):
        clip = folder / "frames" / f"{index // 500}"
        clip.mkdir(parents=True, exist_ok=True)
        for suffix, content in contents.items():
            (clip / f"{index}.{suffix}").write_bytes(content)
        rows.append(f"{clip}/{index}.jpg {clip}/{index}.png\n")
    table = []
    for count in counts:
        (listed := folder / f"list-{count}" / "train.txt").parent.mkdir()
        listed.write_text("".join(rows[:count]))
        for state in ("first", "again"):
            run, started = folder / f"{count}-{state}", time.monotonic()
            flags = ["--model", "lanelite", "--data", listed, "--steps", 10**6]
            process = start_training(run, *flags, LANSEG_CACHE=str(folder / f"cache-{count}"))
            wait_for_step(process, run, 1)
            table.append(
                (f"{count:,}", state, f"{time.monotonic() - started:.1f}", f"{resident_megabytes(process):.0f}")
            )
            process.kill()
            process.communicate()
    print_table(("Samples", "Start", "Seconds to the first step", "Resident MB, all processes"), table)


def memory(data: Path, folder: Path) -> None:
    run = folder / "memory"
    flags = ["--model", "lanelite", "--data", data, "--size", "128x64", "--steps", 2400, "--save-every", 200]
    process, table = start_training(run, *flags), []
    for step in range(300, 2301, 400):
        wait_for_step(process, run, step)
        table.append((step, f"{resident_megabytes(process):.0f}"))
    process.communicate()
    print_table(("Step", "Resident MB, all processes"), table)


def help_time() -> None:
    commands = {"python -c pass": [sys.executable, "-c", "pass"], "lanseg --help": [*LANSEG, "--help"]}
    commands["lanseg train --help"] = [*LANSEG, "train", "--help"]
    medians = median_seconds({name: partial(subprocess.check_output, command) for name, command in commands.items()}, 9)
    print_table(("Command", "Seconds"), [(f"`{name}`", f"{value:.3f}") for name, value in medians.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    data = options.data or generated_folder()
    with scratch() as folder:
        parts = (lambda: devices(data, folder), lambda: long_list(folder), lambda: memory(data, folder), help_time)
        for name in options.parts:
            parts[PARTS.index(name)]()


if __name__ == "__main__":
    main()
