"""Kill two-rank training at random moments, and check that nothing is lost.

    python benchmarks/faults.py [--kills 50] [--seed 0]

Each kill is SIGKILL, of the supervisor, of one rank or of all three. After each, every checkpoint must load and none
may be older than before. Each run is resumed to its end, and must equal an unbroken run bit for bit.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import random
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from harness import log_rows, print_table, scratch, start_training, train

from lanseg.checkpoint import read_checkpoint
from lanseg.scenes import write_competition
from lanseg.system.files import PARTIAL_PREFIX

STEPS = 120
# Frequent saves, so that many kills land in one.
FLAGS = ["--model", "lanelite", "--size", "96x32", "--devices", "cpu:2", "--steps", STEPS, "--save-every", 8]


def require(condition: object, failure: str) -> None:
    if not condition:
        raise SystemExit(f"FAILED: {failure}")


def saved_step(run: Path) -> int:
    steps = {file: read_checkpoint(file, with_state=True).metadata.step for file in run.rglob("model.safetensors")}
    return steps.get(run / "last" / "model.safetensors", 0)


def outcome(run: Path) -> tuple[object, ...]:
    last, best = (read_checkpoint(run / name / "model.safetensors", with_state=True) for name in ("last", "best"))
    tensors = [
        {name: value.tobytes() for name, value in part.items()} for part in (last.weights, last.state, best.weights)
    ]
    log = [[row.get(key) for key in ("step", "samples", "loss", "lr", "val")] for row in log_rows(run)]
    return tensors, log, best.metadata.step, best.metadata.score


def wait_for_moment(process: subprocess.Popen[str], run: Path, moment: str, rng: random.Random) -> None:
    def until(happened: Callable[[], bool]) -> None:
        while process.poll() is None and not happened():
            time.sleep(0.0005)

    if moment == "starting":
        time.sleep(rng.uniform(0, 3))
        return
    log, now = run / "metrics.jsonl", time.time()
    until(lambda: log.exists() and log.stat().st_mtime > now)
    time.sleep(rng.uniform(0, 1.5))
    if moment == "saving":
        until(lambda: any(run.glob(f"*/{PARTIAL_PREFIX}*.safetensors")))


def kill(process: subprocess.Popen[str], rng: random.Random) -> bool:
    """False if the run had ended by itself."""
    if process.poll() is not None:
        return False
    supervisor = psutil.Process(process.pid)
    family = [supervisor, *supervisor.children()]
    for victim in rng.choice([[supervisor], [rng.choice(family[1:] or family)], family]):
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.kill()
    process.wait(timeout=30)
    deadline = time.monotonic() + 10
    for member in family[1:]:
        with contextlib.suppress(psutil.NoSuchProcess):
            while member.status() != psutil.STATUS_ZOMBIE:
                require(time.monotonic() < deadline, "a rank outlived its job")
                time.sleep(0.01)
    return process.returncode != 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, kills, runs, interrupted_saves = random.Random(options.seed), collections.Counter[str](), 0, 0
    with scratch() as folder:
        write_competition(folder / "data", size=(338, 171))
        flags = [*FLAGS, "--data", folder / "data", "--resume"]
        train(folder / "unbroken", *flags)
        while kills.total() < options.kills:
            run, saved = folder / f"run-{runs}", 0
            while saved < STEPS and kills.total() < options.kills:
                process, moment = (
                    start_training(run, *flags),
                    rng.choice(["starting", "running", "running", "saving"]),
                )
                wait_for_moment(process, run, moment, rng)
                killed = kill(process, rng)
                require(killed or process.returncode == 0, process.communicate()[0])
                kills[moment] += killed
                interrupted_saves += any(run.glob(f"*/{PARTIAL_PREFIX}*.safetensors")) and moment != "starting"
                require(saved_step(run) >= saved, f"the checkpoint of step {saved} was lost")
                saved = saved_step(run)
            train(run, *flags)
            require(outcome(run) == outcome(folder / "unbroken"), f"run {runs} differs from the unbroken one")
            runs += 1
    print_table(("Killed while", "Kills"), sorted(kills.items()))
    print(
        f"{kills.total()} kills, {interrupted_saves} of which cut a save short. "
        f"No checkpoint was lost, and all {runs} runs ended bit-identical."
    )


if __name__ == "__main__":
    main()
