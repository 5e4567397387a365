"""Install lanseg with the build of Paddle that fits this machine's NVIDIA cards, or the CPU build if it has none."""

from __future__ import annotations

import argparse
import importlib
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

if sys.version_info < (3, 10):  # noqa: UP036 - this is the one file that an older Python may be given
    sys.exit("error: lanseg needs Python 3.10 or later.")

from lanseg.system import builds, hardware  # noqa: E402
from lanseg.system.builds import CPU_BUILD, GPU_BUILD, Build, Card  # noqa: E402
from lanseg.system.errors import LansegError, quoted  # noqa: E402

_OR_THE_CPU = "To do without the cards, give --cpu."


class Choice(NamedTuple):
    reason: str
    candidates: Sequence[Build | None]
    """The best first. None is the CPU build."""
    is_installed: bool


def choose(cards: list[Card], cpu: bool, installed: set[str]) -> Choice:
    present = builds.installed_gpu_build() if installed == {GPU_BUILD} else None
    if cpu:
        return Choice("--cpu was given", [None], installed == {CPU_BUILD})
    if not cards and (fault := hardware.driver_fault()):
        raise LansegError(f"nvidia-smi fails: {fault}. Restart, or install the NVIDIA driver again. {_OR_THE_CPU}")
    if not cards and present:
        return Choice("there is no NVIDIA card, but this build computes on the CPU too", [present], True)
    if not cards and installed == {GPU_BUILD}:
        raise LansegError(f"A GPU build of Paddle is installed, and no card is visible. {_OR_THE_CPU}")
    if not cards:
        hidden = "CUDA_VISIBLE_DEVICES" in os.environ
        reason = "no NVIDIA card is visible with this CUDA_VISIBLE_DEVICES" if hidden else "there is no NVIDIA card"
        return Choice(reason, [None], installed == {CPU_BUILD})
    driver = hardware.driver_cuda()
    reason = f"it has kernels for the {' and the '.join(dict.fromkeys(map(str, cards)))}"
    if driver:
        reason += f", and the driver runs CUDA up to {driver[0]}.{driver[1]}"
    if present and not present.misfit(cards, driver):
        return Choice(reason, [present], True)
    if not (fitting := builds.fitting_builds(cards, driver)):
        raise LansegError(f"{builds.why_none_fits(cards, driver)} {_OR_THE_CPU}")
    return Choice(reason, fitting, False)


def paddle_commands(build: Build | None, replaces: bool, downloads: str) -> list[list[str]]:
    """Both builds own the folder `paddle`, so the old one must go first, but not before the new one is at hand."""
    wanted = build.pip_arguments if build else [f"{CPU_BUILD}>=2.6.2"]
    if not replaces:
        return [["install", *wanted]]
    return [
        ["download", "--no-deps", "--dest", downloads, *wanted],
        ["uninstall", "-y", CPU_BUILD, GPU_BUILD],
        ["install", "--no-deps", "--no-index", "--find-links", downloads, wanted[0]],
        ["install", *wanted],
    ]


def lanseg_command(build: Build | None, arguments: argparse.Namespace) -> list[str]:
    # Paddle 3 brings its own CUDA libraries, which those of the `gpu` extra would overwrite.
    is_old = build is not None and build.paddle.startswith("2.") and build.cuda[0] == 11
    extras = ["gpu"] if is_old else [] if build else ["cpu"]
    extras += filter(None, arguments.extras.replace(" ", "").split(","))
    pins = ["-c", str(ROOT / "constraints.txt")] if arguments.pinned else []
    return ["install", *pins, "setuptools", "-e", f"{ROOT}[{','.join(extras)}]" if extras else str(ROOT)]


def run(command: Sequence[object], dry_run: bool) -> bool:
    print(f"  {quoted(*command)}", flush=True)
    return dry_run or subprocess.run([str(word) for word in command]).returncode == 0


def install(python: Path, installed: set[str], arguments: argparse.Namespace) -> None:
    def pip(words: list[str]) -> bool:
        return run([python, "-m", "pip", *words], arguments.dry_run)

    cards = hardware.nvidia_cards()
    choice = choose(cards, arguments.cpu, installed)
    for build in choice.candidates:
        name = str(build or "Paddle's CPU build")
        print(f"Choice: {name}{', which is installed' if choice.is_installed else ''}\nReason: {choice.reason}")
        with tempfile.TemporaryDirectory() as downloads:
            if choice.is_installed or all(map(pip, paddle_commands(build, bool(installed), downloads))):
                break
        print(f"{name} could not be installed.")
    else:
        wanted = choice.candidates[0]
        source = f"{wanted.index} can be reached" if wanted and wanted.index else "pip's index has it for this Python"
        raise LansegError(
            f"No fitting build of Paddle could be had: see pip's messages above. Check that {source}. Or fetch the "
            f"wheel on another machine, install it with pip, and run this again. {_OR_THE_CPU if wanted else ''}"
        )
    if not pip(lanseg_command(build, arguments)):
        raise LansegError("Paddle is installed, but pip could not install lanseg: see its messages above.")
    if arguments.dry_run:
        for other in choice.candidates[1:]:
            print(f"If that cannot be had: {other}")
        return
    # A wheel's own list of kernels outranks the table.
    importlib.invalidate_caches()
    if build and (found := builds.installed_gpu_build()) and (cause := found.misfit(cards, hardware.driver_cuda())):
        raise LansegError(f"The wheel differs from our table: {cause}. Please report that. {_OR_THE_CPU}")
    print(f"Installed. Now prove the machine: {quoted(python, '-m', 'lanseg', 'doctor')}")


def is_externally_managed() -> bool:
    """pip refuses to install into the Python of a system that says so (PEP 668)."""
    return sys.prefix == sys.base_prefix and (Path(sysconfig.get_path("stdlib")) / "EXTERNALLY-MANAGED").exists()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--dry-run", action="store_true", help="print the choice, the reason and the commands")
    parser.add_argument("--cpu", action="store_true", help="install the CPU build, whatever cards there are")
    parser.add_argument("--extras", default="", metavar="onnx,video,...", help="lanseg's extras to install too")
    parser.add_argument("--pinned", action="store_true", help="use the tested versions in constraints.txt")
    parser.add_argument(
        "--venv",
        type=Path,
        metavar="FOLDER",
        help="install there, making it if need be (default: this Python, or .venv if pip may not change this one)",
    )
    arguments = parser.parse_args()
    venv = arguments.venv or (ROOT / ".venv" if is_externally_managed() else None)
    try:
        if venv is None or venv.resolve() == Path(sys.prefix).resolve():
            install(Path(sys.executable), set(hardware.paddle_builds()), arguments)
            return 0
        python = venv.absolute() / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        print(f"Environment: {venv}", flush=True)
        if not python.exists() and not run([sys.executable, "-m", "venv", venv], arguments.dry_run):
            raise LansegError(f"Cannot make the environment {venv}: see the messages above.")
        if python.exists():
            return subprocess.run([str(python), __file__, *sys.argv[1:]]).returncode
        install(python, set(), arguments)
        return 0
    except LansegError as error:
        sys.stdout.flush()
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
