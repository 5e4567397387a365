"""The NVIDIA GPUs on this machine, and whether the installed Paddle can use them.

Nothing here starts CUDA in this process. tools/install.py imports it with no package installed.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import itertools
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from typing import Any

from lanseg.system.builds import (
    CPU_BUILD,
    CPU_REQUIREMENT,
    GPU_BUILD,
    Gpu,
    Version,
    fitting_builds,
    installed_gpu_build,
    why_none_fits,
)
from lanseg.system.errors import LansegError, quoted
from lanseg.system.process import python_command

LIBRARIES_FIX = "In lanseg's clone, `python tools/install.py` installs the CUDA libraries that Paddle needs."
_NO_DEVICES = 6  # nvidia-smi's exit status when the driver works and there is no GPU.


def _nvidia_smi(*arguments: str) -> subprocess.CompletedProcess[str]:
    if not (program := shutil.which("nvidia-smi")):
        return subprocess.CompletedProcess([], _NO_DEVICES, "", "")
    try:
        return subprocess.run([program, *arguments], capture_output=True, text=True, errors="replace", timeout=30)
    except (OSError, subprocess.SubprocessError) as error:
        return subprocess.CompletedProcess([], 1, "", str(error))


def _query(fields: str) -> list[list[str]]:
    answer = _nvidia_smi(f"--query-gpu={fields}", "--format=csv,noheader")
    rows = [[cell.strip() for cell in row.rsplit(",", fields.count(","))] for row in answer.stdout.splitlines()]
    return [row for row in rows if len(row) == fields.count(",") + 1 and row[0]] if answer.returncode == 0 else []


def nvidia_gpus() -> list[Gpu]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves, as nvidia-smi reports them. CUDA may put them in another order."""
    # A driver that is too old for the last field refuses the whole query.
    fields = "name,memory.total,driver_version"
    rows = _query(f"{fields},compute_cap") or [[*row, ""] for row in _query(fields)]
    gpus = [Gpu(name, int(_number(memory)) << 20, _number(capability)) for name, memory, _, capability in rows]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    if visible.startswith(("GPU-", "MIG-")):
        chosen = [uuid.startswith(tuple(visible.split(","))) for (uuid,) in _query("uuid")]
        return list(itertools.compress(gpus, chosen)) or gpus
    return [gpus[int(each)] for each in visible.split(",") if each.strip().isdecimal() and int(each) < len(gpus)]


def _number(cell: str) -> float:
    match = re.match(r"\d+(\.\d+)?", cell)
    return float(match[0]) if match else 0.0


def driver_version() -> str:
    return next((version for (version,) in _query("driver_version")), "unknown")


def driver_cuda() -> Version | None:
    """The newest CUDA version that the driver runs."""
    match = re.search(r"CUDA (?:UMD )?Version\s*:\s*(\d+)\.(\d+)", _nvidia_smi().stdout)
    return (int(match[1]), int(match[2])) if match else None


def driver_fault() -> str | None:
    """What nvidia-smi says if it is installed and does not work. There may then be GPUs that nothing can see."""
    answer = _nvidia_smi()
    if answer.returncode in (0, _NO_DEVICES):
        return None
    return " ".join(f"{answer.stdout} {answer.stderr}".split()).rstrip(".") or f"exit status {answer.returncode}"


def installed_versions(names: Iterable[str]) -> dict[str, str]:
    versions = {}
    for name in names:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def paddle_builds() -> dict[str, str]:
    """The installed builds and their versions. If there are two, one has overwritten the other's files."""
    return installed_versions((CPU_BUILD, GPU_BUILD))


def install_line(gpus: Sequence[Gpu]) -> str:
    """The command that installs the best build for these GPUs, or why there is none."""
    remove = f"pip uninstall -y {CPU_BUILD} {GPU_BUILD} && " if paddle_builds() else ""
    if not gpus:
        return f"{remove}pip install setuptools {quoted(CPU_REQUIREMENT)}"
    driver = driver_cuda()
    if not (builds := fitting_builds(gpus, driver) or fitting_builds(gpus, None)):
        return why_none_fits(gpus, driver)
    first = f"{why_none_fits(gpus, driver)} Then: " if builds[0].mismatch(gpus, driver) else ""
    wanted = quoted(builds[0].requirement)
    # Only Paddle itself comes from Paddle's index. The last command adds what it needs, from pip's default one.
    from_paddle = f"pip install --no-deps -i {builds[0].index} {wanted} && " if builds[0].index else ""
    return f"{first}{remove}{from_paddle}pip install setuptools {wanted}"


def require_kernels(numbers: Sequence[int] | None = None) -> None:
    """Refuse a GPU build that cannot run on these CUDA devices, or by default on every visible one.

    Paddle would fail at the first operation, long after the data was read, or else compute rubbish.
    """
    if not (build := installed_gpu_build()):
        return
    gpus, driver = nvidia_gpus(), driver_cuda()
    if gpus and not build.mismatch(gpus, driver):
        return
    # Only CUDA knows which GPU a number means. With a driver that is too old it sees none.
    if seen := cuda_gpus():
        gpus = [gpu for index, gpu in enumerate(seen) if numbers is None or index in numbers]
        driver = None
    if cause := build.mismatch(gpus, driver):
        raise LansegError(f"The installed Paddle cannot use this machine: {cause}.\n  {install_line(gpus)}")


def cuda_gpus() -> list[Gpu]:
    """The devices that Paddle can use, by CUDA's numbers."""
    if set(paddle_builds()) == {CPU_BUILD}:
        return []
    return [Gpu(*fields) for fields in _ask_paddle("gpus", os.environ.get("CUDA_VISIBLE_DEVICES"))[0]]


def cuda_library_versions() -> dict[str, int | None]:
    """cuDNN, cuBLAS and NCCL as a GPU build loads them, which needs no GPU. None for one that it cannot load."""
    return dict(_ask_paddle("libraries", os.environ.get("CUDA_VISIBLE_DEVICES")))


@functools.cache
def _ask_paddle(question: str, visible: str | None) -> list[Any]:
    """Query Paddle in a subprocess, so that this one holds no CUDA context. `visible` is part of the cache key."""
    command = python_command("lanseg.system.runtime:answer", question)
    probe = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if not (answers := re.findall(r"^answer (.*)$", probe.stdout, re.MULTILINE)):
        cause = probe.stderr.strip().splitlines()[-1:] or [f"exit status {probe.returncode}"]
        raise LansegError(f"PaddlePaddle does not start: {cause[0]}\n`lanseg doctor` says what to install.")
    return [json.loads(answer) for answer in answers]
