"""Install lanseg with the build of Paddle that fits this machine's NVIDIA GPUs, or the CPU build if it has none."""

from __future__ import annotations

import argparse
import importlib.util
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

if sys.version_info < (3, 10):  # noqa: UP036 - this is the one file that an older Python may be given
    sys.exit("error: lanseg needs Python 3.10 or later.")

from lanseg.system import builds, hardware  # noqa: E402
from lanseg.system.builds import CPU_BUILD, CPU_REQUIREMENT, GPU_BUILD, Build, Gpu  # noqa: E402
from lanseg.system.errors import LansegError, quoted  # noqa: E402

_OR_THE_CPU = "To use only the CPU, give --cpu."
_EXAMPLES = """examples:
  python3 tools/install.py                  install in this Python
  python3 tools/install.py --venv .venv     install in a new virtual environment
  python3 tools/install.py --dry-run        show the choice and the pip commands"""


class Choice(NamedTuple):
    reason: str
    candidates: Sequence[Build | None]
    """The best first. None stands for the CPU build."""
    is_installed: bool


def choose(gpus: list[Gpu], cpu: bool, installed: set[str]) -> Choice:
    present = builds.installed_gpu_build() if installed == {GPU_BUILD} else None
    if cpu:
        return Choice("--cpu was given", [None], installed == {CPU_BUILD})
    if not gpus and (fault := hardware.driver_fault()):
        raise LansegError(f"nvidia-smi fails: {fault}. Restart, or install the NVIDIA driver again. {_OR_THE_CPU}")
    if not gpus and present:
        return Choice("there is no NVIDIA GPU, but this build computes on the CPU too", [present], True)
    if not gpus and installed == {GPU_BUILD}:
        raise LansegError(f"A GPU build of Paddle is installed, and no GPU is visible. {_OR_THE_CPU}")
    if not gpus:
        hidden = "CUDA_VISIBLE_DEVICES" in os.environ
        reason = "no NVIDIA GPU is visible with this CUDA_VISIBLE_DEVICES" if hidden else "there is no NVIDIA GPU"
        return Choice(reason, [None], installed == {CPU_BUILD})
    driver = hardware.driver_cuda()
    reason = f"it has kernels for the {' and the '.join(dict.fromkeys(map(str, gpus)))}"
    if driver:
        reason += f", and the driver runs CUDA up to {driver[0]}.{driver[1]}"
    if present and not present.mismatch(gpus, driver):
        return Choice(reason, [present], True)
    if not (fitting := builds.fitting_builds(gpus, driver)):
        raise LansegError(f"{builds.why_none_fits(gpus, driver)} {_OR_THE_CPU}")
    return Choice(reason, fitting, False)


def install_paddle(build: Build | None, replaces: bool, pip: Callable[..., bool]) -> bool:
    wanted = build.requirement if build else CPU_REQUIREMENT
    index = build.index if build else None
    if not (index or replaces):
        return pip("install", wanted)
    # Only Paddle itself comes from Paddle's index. Both builds own the folder `paddle`, so the old one must go first,
    # but not before the new one is downloaded.
    with tempfile.TemporaryDirectory() as downloads:
        if not pip("download", "--no-deps", "--dest", downloads, wanted, *(["-i", index] if index else [])):
            return False
        if replaces and not pip("uninstall", "-y", CPU_BUILD, GPU_BUILD):
            return False
        if not pip("install", "--no-deps", "--no-index", "--find-links", downloads, wanted):
            return False
    return pip("install", wanted) or bool(index and pip("install", wanted, "--extra-index-url", index))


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
    def pip(*words: str) -> bool:
        return run([python, "-m", "pip", *words], arguments.dry_run)

    gpus = hardware.nvidia_gpus()
    choice = choose(gpus, arguments.cpu, installed)
    for build in choice.candidates:
        name = str(build or "Paddle's CPU build")
        print(f"Choice: {name}{', which is installed' if choice.is_installed else ''}\nReason: {choice.reason}")
        if choice.is_installed or install_paddle(build, bool(installed), pip):
            break
        print(f"{name} could not be installed.")
    else:
        wanted = choice.candidates[0]
        source = f"{wanted.index} can be reached" if wanted and wanted.index else "pip's index has it for this Python"
        raise LansegError(
            f"No fitting build of Paddle could be installed: see pip's messages above. Check that {source}. "
            "Or fetch the wheel on another machine, install it with pip, and run this again. "
            f"{_OR_THE_CPU if wanted else ''}"
        )
    if not pip(*lanseg_command(build, arguments)):
        raise LansegError("Paddle is installed, but pip could not install lanseg: see its messages above.")
    if arguments.dry_run:
        for other in choice.candidates[1:]:
            print(f"If that fails: {other}")
        return
    # A wheel's own list of kernels is more exact than the table.
    importlib.invalidate_caches()
    if build and (found := builds.installed_gpu_build()) and (cause := found.mismatch(gpus, hardware.driver_cuda())):
        raise LansegError(f"The wheel differs from our table: {cause}. Please report that. {_OR_THE_CPU}")
    print(f"Installed. Now check the machine: {quoted(python, '-m', 'lanseg', 'doctor')}")


def why_own_environment(cpu: bool) -> str | None:
    """Why lanseg must not be installed in the Python that runs this, if it must not."""
    if sys.prefix == sys.base_prefix and (Path(sysconfig.get_path("stdlib")) / "EXTERNALLY-MANAGED").exists():
        return "pip may not change this Python"  # PEP 668.
    # As on Colab and Kaggle. Each framework pins its own versions of the same nvidia-* packages.
    others = hardware.installed_versions(("torch", "tensorflow", "jax"))
    if others and not cpu and hardware.nvidia_gpus() and GPU_BUILD not in hardware.paddle_builds():
        return f"Paddle would replace the CUDA libraries that this Python's {next(iter(others))} needs"
    return None


def make_environment(venv: Path, python: Path, dry_run: bool) -> bool:
    if importlib.util.find_spec("ensurepip"):
        return run([sys.executable, "-m", "venv", venv], dry_run)
    # Debian's Python, which Colab uses, has no ensurepip.
    with_pip = [sys.executable, "-m", "pip", "--python", python, "install", "pip"]
    return run([sys.executable, "-m", "venv", "--without-pip", venv], dry_run) and run(with_pip, dry_run)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=_EXAMPLES, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--dry-run", action="store_true", help="print the choice, the reason and the commands")
    parser.add_argument("--cpu", action="store_true", help="install the CPU build, whatever GPUs there are")
    parser.add_argument("--extras", default="", metavar="onnx,tensorboard", help="lanseg's extras to install too")
    parser.add_argument("--pinned", action="store_true", help="use the tested versions in constraints.txt")
    parser.add_argument(
        "--venv",
        type=Path,
        metavar="FOLDER",
        help="a virtual environment to install in (default: this Python, or .venv if lanseg could break it)",
    )
    arguments = parser.parse_args()
    reason = None if arguments.venv else why_own_environment(arguments.cpu)
    venv = ROOT / ".venv" if reason else arguments.venv
    try:
        if venv is None or venv.resolve() == Path(sys.prefix).resolve():
            install(Path(sys.executable), set(hardware.paddle_builds()), arguments)
            return 0
        python = venv.absolute() / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        print(f"Environment: {venv}{f', because {reason}' if reason else ''}", flush=True)
        if not python.exists() and not make_environment(venv, python, arguments.dry_run):
            raise LansegError(f"Cannot make the environment {venv}: see the messages above.")
        if python.exists():
            return subprocess.run([str(python), __file__, *sys.argv[1:], "--venv", str(venv)]).returncode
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
